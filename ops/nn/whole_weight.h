// Undoing the rounding of a log-sum-exp, for attention's gradient and for its ring.
#ifndef OPS_NN_WHOLE_WEIGHT_H_
#define OPS_NN_WHOLE_WEIGHT_H_

#include <limits>

#include "ops/nn/row_loops.h"
#include "tandem/ops/elementwise.h"

namespace tandem {

// What to divide by, to average with weights exp(score - lse) whose sum is `sum`. The rounding of a large `lse` moves
// all weights alike, and where one has nearly the whole sum, that would outweigh the others' part of the gradient. So
// this is `sum` as far as that rounding explains how it differs from 1.
inline Value WholeWeight(Value sum, Value lse) {
  const double epsilon =
      lse.dtype() == DType::kF64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  const Value rounding = Minimum(Abs(lse) * (kLseRoundings * epsilon), Scalar(lse, kMostLseRounding));
  return StopGradient(Minimum(Maximum(sum, Scale(rounding, -1, 1)), rounding + 1.0));
}

}  // namespace tandem

#endif  // OPS_NN_WHOLE_WEIGHT_H_
