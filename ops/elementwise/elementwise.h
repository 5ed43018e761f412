// The parts of the elementwise plugin.
#ifndef OPS_ELEMENTWISE_ELEMENTWISE_H_
#define OPS_ELEMENTWISE_ELEMENTWISE_H_

#include "ops/elementwise/analysis.h"
#include "ops/elementwise/loops.h"
#include "tandem/kernel.h"

namespace tandem {

// The kernel of an op that has a loop: all but the casts and identities.
Kernel LoopKernel(const KernelSetup& setup);
Kernel CastKernel(const KernelSetup& setup);
Kernel IdentityKernel(const KernelSetup& setup);

void AddGradientsAndDecompositions(Registrar& registrar);

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_ELEMENTWISE_H_
