// What the reduction kernels of all devices read from an op.
#ifndef OPS_REDUCE_ANALYSIS_H_
#define OPS_REDUCE_ANALYSIS_H_

#include <limits>
#include <vector>

#include "ops/common/scalars.h"
#include "tandem/ir.h"

namespace tandem {

// For each axis of the operand, whether the `axes` attribute names it.
inline std::vector<bool> ReducedAxes(Op op) {
  const int rank = op.operand(0).rank();
  const auto axes = op.get<Shape>("axes");
  std::vector<bool> reduced(rank);
  for (const int64_t given : axes) {
    const int axis = NormalizeAxis(given, rank);
    Require(!reduced[axis], "'axes' is ", axes, ", which names axis ", axis, " twice");
    reduced[axis] = true;
  }
  return reduced;
}

// The result over no elements.
inline Attr Identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kSum) return 0;
  if (dtype == DType::kBool) return reduction == Reduction::kMin;
  // An integer type saturates.
  return std::numeric_limits<double>::infinity() * (reduction == Reduction::kMax ? -1 : 1);
}

}  // namespace tandem

#endif  // OPS_REDUCE_ANALYSIS_H_
