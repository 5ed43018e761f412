// Ops that work along one axis by position. Indices are i32 or i64, and have the shape of `x` but for that axis. An
// index outside the axis is an error.
#ifndef TANDEM_OPS_INDEXING_H_
#define TANDEM_OPS_INDEXING_H_

#include <string>

#include "tandem/ops/builder.h"

namespace tandem {

// For axis 1, result[a, j, b] is x[a, indices[a, j, b], b].
inline Value GatherAlong(Operand x, Value indices, int axis) {
  return Build("gather", x, {indices}, {{"axis", axis}}).result();
}
// `x`, with the updates applied in order where GatherAlong would read. `reduction` is replace, sum, mul, max or min.
inline Value ScatterAlong(Operand x, Value indices, Value updates, int axis, const std::string& reduction = "replace") {
  return Build("scatter", x, {indices, updates}, {{"axis", axis}, {"reduction", reduction}}).result();
}
// Running totals, each of which includes its own element.
inline Value CumSum(Operand x, int axis, bool reverse = false) {
  return Build("cumsum", x, {}, {{"axis", axis}, {"reverse", reverse}}).result();
}
// The i64 indices that sort `x`. Equal elements keep their order, and NaN is the greatest.
inline Value ArgSort(Operand x, int axis, bool descending = false) {
  return Build("arg_sort", x, {}, {{"axis", axis}, {"descending", descending}}).result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_INDEXING_H_
