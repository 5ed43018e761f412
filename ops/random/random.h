// The parts of the plugin of random ops. An element takes the number at its position in the whole tensor from a
// RandomSequence (philox.h). That number is a float whatever the element type, so a model draws the same weights and
// masks in every precision.
#ifndef OPS_RANDOM_RANDOM_H_
#define OPS_RANDOM_RANDOM_H_

#include "tandem/kernel.h"

namespace tandem {

// An element is `offset` + `spread` * its random number.
struct Distribution {
  double offset;
  double spread;
};
// These check the attributes that they read.
Distribution UniformAttributes(Op op);
Distribution NormalAttributes(Op op);

// An element is dropped if its random number is below `rate`, and is otherwise multiplied by `factor`.
struct DropoutRate {
  float rate;
  double factor;
};
DropoutRate DropoutAttributes(Op op);

Kernel UniformKernel(const KernelSetup& setup);
Kernel NormalKernel(const KernelSetup& setup);
Kernel DropoutKernel(const KernelSetup& setup);

}  // namespace tandem

#endif  // OPS_RANDOM_RANDOM_H_
