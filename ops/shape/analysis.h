// The attributes of the ops that move elements.
#ifndef OPS_SHAPE_ANALYSIS_H_
#define OPS_SHAPE_ANALYSIS_H_

#include <algorithm>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// The `axis` attribute, counted from the start.
inline int AxisAttribute(Op op, int rank) { return NormalizeAxis(op.get<int64_t>("axis"), rank); }

inline int Axis(Op op) { return AxisAttribute(op, op.operand(0).rank()); }

// The type of operand 0, with another length along the op's axis.
inline Type WithLength(Op op, int64_t length) {
  Type type = op.operand(0).type();
  type.shape[Axis(op)] = length;
  return type;
}

inline Attr PadValue(Op op) { return op.get<Attr>("value", 0.0); }

// Counted from the start.
inline Shape PermutationAttribute(Op op) {
  const auto given = op.get<Shape>("permutation");
  const int rank = op.operand(0).rank();
  Shape permutation;
  for (const int64_t axis : given) permutation.push_back(NormalizeAxis(axis, rank));
  for (int axis = 0; axis < rank; ++axis) {
    Require(std::ranges::count(permutation, axis) == 1, "the permutation ", given, " must name each of the ", rank,
            " axes once");
  }
  return permutation;
}

template <class Item>
std::vector<Item> Permuted(const std::vector<Item>& items, Op transpose) {
  std::vector<Item> permuted;
  for (const int64_t axis : PermutationAttribute(transpose)) permuted.push_back(items[axis]);
  return permuted;
}

}  // namespace tandem

#endif  // OPS_SHAPE_ANALYSIS_H_
