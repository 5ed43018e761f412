// The inner loops of the reductions.
#ifndef OPS_REDUCE_LOOPS_H_
#define OPS_REDUCE_LOOPS_H_

#include <cstdint>

#include "ops/common/scalars.h"

namespace tandem {

// Neither reduces over nothing. Strides are in elements.
struct ReductionLoops {
  // out[0] is the reduction of x[0] to x[count - 1].
  void (*along_row)(const void* x, int64_t count, void* out);
  // out[j] is the reduction of x[i * stride + j] over i < rows, for j < width.
  void (*across_rows)(const void* x, int64_t rows, int64_t stride, int64_t width, void* out);
};

// For the best instruction set of this machine. A maximum or minimum is NaN if any element is.
ReductionLoops FloatReductionLoops(Reduction reduction, bool is_double);
// On 64-bit integers. Sums wrap round.
ReductionLoops IntegerReductionLoops(Reduction reduction, bool is_signed);

}  // namespace tandem

#endif  // OPS_REDUCE_LOOPS_H_
