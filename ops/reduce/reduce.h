// The parts of the plugin of reductions.
#ifndef OPS_REDUCE_REDUCE_H_
#define OPS_REDUCE_REDUCE_H_

#include "ops/reduce/analysis.h"
#include "ops/reduce/loops.h"
#include "tandem/kernel.h"

namespace tandem {

// The order in which elements are combined depends on the shape and the instruction set, but not on the threads.
Kernel ReductionKernel(const KernelSetup& setup, Reduction reduction);

}  // namespace tandem

#endif  // OPS_REDUCE_REDUCE_H_
