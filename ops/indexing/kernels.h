// The CPU kernels of the indexing ops.
#ifndef OPS_INDEXING_KERNELS_H_
#define OPS_INDEXING_KERNELS_H_

#include "tandem/kernel.h"

namespace tandem {

Kernel GatherKernel(const KernelSetup& setup);
Kernel ScatterKernel(const KernelSetup& setup);
Kernel CumSumKernel(const KernelSetup& setup);
Kernel ArgSortKernel(const KernelSetup& setup);

}  // namespace tandem

#endif  // OPS_INDEXING_KERNELS_H_
