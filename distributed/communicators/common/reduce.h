// The arithmetic of reductions.
#ifndef DISTRIBUTED_COMMUNICATORS_COMMON_REDUCE_H_
#define DISTRIBUTED_COMMUNICATORS_COMMON_REDUCE_H_

#include <span>

#include "tandem/type.h"

namespace tandem::communicators {

// `reduction` is one of TDM_SUM to TDM_MEAN.
void RequireReducible(DType dtype, int reduction);

// Folds two or more inputs, first to last, so that the bits of an element depend on that element of the inputs alone.
// `output` may be one of them. The 16-bit floats are folded as float32 and rounded once.
void ReduceElements(DType dtype, int reduction, std::span<const char* const> inputs, char* output, int64_t count);

}  // namespace tandem::communicators

#endif  // DISTRIBUTED_COMMUNICATORS_COMMON_REDUCE_H_
