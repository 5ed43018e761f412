// Ops that move elements without changing them. Negative axes count from the end.
#ifndef TANDEM_OPS_SHAPE_H_
#define TANDEM_OPS_SHAPE_H_

#include "tandem/ops/builder.h"

namespace tandem {

// One dimension may be -1, to take what is left.
inline Value Reshape(Operand x, const Shape& shape) { return Build("reshape", x, {}, {{"shape", shape}}).result(); }
// Inserts a dimension of size 1. Unlike a reshape, it suits unknown dimensions and uneven shards.
inline Value Unsqueeze(Operand x, int axis) { return Build("unsqueeze", x, {}, {{"axis", axis}}).result(); }
inline Value Squeeze(Operand x, int axis) { return Build("squeeze", x, {}, {{"axis", axis}}).result(); }
// Dimension i of the result is dimension permutation[i] of `x`.
inline Value Transpose(Operand x, const Shape& permutation) {
  return Build("transpose", x, {}, {{"permutation", permutation}}).result();
}
// As in NumPy.
inline Value BroadcastTo(Operand x, const Shape& shape) {
  return Build("broadcast_to", x, {}, {{"shape", shape}}).result();
}
// The indices `start` to `stop` - 1 of one axis.
inline Value Slice(Operand x, int axis, int64_t start, int64_t stop) {
  return Build("slice", x, {}, {{"axis", axis}, {"start", start}, {"stop", stop}}).result();
}
// Adds elements at both ends of one axis.
inline Value Pad(Operand x, int axis, int64_t before, int64_t after, double value = 0) {
  return Build("pad", x, {}, {{"axis", axis}, {"before", before}, {"after", after}, {"value", value}}).result();
}
// One result for each of `sizes`, which add up to the axis's length.
inline Values Split(Operand x, int axis, const Shape& sizes) {
  return Build("split", x, {}, {{"axis", axis}, {"sizes", sizes}}).results();
}
inline Value Concat(const Values& parts, int axis, Location at = Location::Here()) {
  Require(!parts.empty(), "concat needs at least one operand");
  return parts[0].program().Create("concat", parts, {{"axis", axis}}, at).result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_SHAPE_H_
