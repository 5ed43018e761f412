// The parts of the plugin of random ops. An element takes the number at its position in the whole tensor from a
// RandomSequence (sequence.h). That number is a float whatever the element type, so a model draws the same weights and
// masks in every precision.
#ifndef OPS_RANDOM_RANDOM_H_
#define OPS_RANDOM_RANDOM_H_

#include "ops/random/analysis.h"
#include "tandem/kernel.h"

namespace tandem {

Kernel UniformKernel(const KernelSetup& setup);
Kernel NormalKernel(const KernelSetup& setup);
Kernel DropoutKernel(const KernelSetup& setup);

}  // namespace tandem

#endif  // OPS_RANDOM_RANDOM_H_
