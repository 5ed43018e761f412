// The parts of the elementwise plugin.
#ifndef OPS_ELEMENTWISE_ELEMENTWISE_H_
#define OPS_ELEMENTWISE_ELEMENTWISE_H_

#include "ops/elementwise/analysis.h"
#include "ops/elementwise/loops.h"
#include "tandem/kernel.h"

namespace tandem {

// The kernel of an op that computes on numbers: arithmetic, a function or a comparison.
Kernel NumericKernel(const KernelSetup& setup);
Kernel LogicalKernel(const KernelSetup& setup);
Kernel SelectKernel(const KernelSetup& setup);
Kernel CastKernel(const KernelSetup& setup);
Kernel IdentityKernel(const KernelSetup& setup);

void AddGradientsAndDecompositions(Registrar& registrar);

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_ELEMENTWISE_H_
