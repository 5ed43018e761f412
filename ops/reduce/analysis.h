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

// From the major end, where rows are longest. Neighbouring reduced axes go together. A Pass takes
// [outer, length, inner] to [outer, chunks(), inner].
template <class Pass>
std::vector<Pass> PlanPasses(const Shape& shape, const std::vector<bool>& reduced) {
  std::vector<Pass> passes;
  Pass pass{1, 1, ElementCount(shape)};
  const auto finish = [&] {
    for (; pass.length > 1; pass.length = pass.chunks()) passes.push_back(pass);
  };
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!reduced[axis]) finish();
    (reduced[axis] ? pass.length : pass.outer) *= shape[axis];
    pass.inner /= shape[axis];
  }
  finish();
  return passes;
}

}  // namespace tandem

#endif  // OPS_REDUCE_ANALYSIS_H_
