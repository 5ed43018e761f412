// Computing a part of a matrix product, or of a sum of them, from parts of the operands.
#ifndef PLUGINS_PASSES_OVERLAP_MATMUL_PRODUCTS_H_
#define PLUGINS_PASSES_OVERLAP_MATMUL_PRODUCTS_H_

#include <algorithm>
#include <string>
#include <vector>

#include "tandem/ops/shape.h"

namespace tandem {

// The indices `start` to `stop` - 1 of one axis.
struct Span {
  int axis;
  int64_t start;
  int64_t stop;

  int64_t length() const { return stop - start; }
};

inline Value Cut(Value value, const Span& span) {
  return span.length() == value.dim(span.axis) ? value : Slice(value, span.axis, span.start, span.stop);
}

// The axis of a matmul's result that comes from this axis of an operand, or -1 if that is contracted.
inline int ResultAxis(Op product, int operand, int axis) {
  const int batch = product.get("batch_dims", 0);
  const int contracted = product.get("contract_dims", 1);
  if (axis < batch) return axis;
  const auto free_count = [&](int which) { return product.operand(which).rank() - batch - contracted; };
  const bool contracts_first = operand == 0 ? product.get("transpose_a", false) : !product.get("transpose_b", false);
  const int among_free = axis - batch - (contracts_first ? contracted : 0);
  if (among_free < 0 || among_free >= free_count(operand)) return -1;
  return batch + (operand == 0 ? 0 : free_count(0)) + among_free;
}

// Builds a span of a matmul's result. `chunk` is the part of the operand `given` that it takes, if that is at hand.
inline Value ChunkOfProduct(Op product, const Span& span, int given = -1, Value chunk = {}) {
  Values operands = product.operands();
  for (int i = 0; i < 2; ++i) {
    for (int axis = 0; axis < operands[i].rank(); ++axis) {
      if (ResultAxis(product, i, axis) != span.axis) continue;
      operands[i] = i == given ? chunk : Cut(operands[i], {axis, span.start, span.stop});
    }
  }
  return product.program().Create("matmul", operands, product.attrs()).result();
}

// How many additions and casts may lie between a product and its sum over ranks.
inline constexpr int kMostOpsAfterAProduct = 6;

// Whether a span of the op's result comes from the same span of each operand. The partitioner's sum over micro-batches
// does not count: to put their products off would keep all their activations alive.
inline bool AddsOrCasts(Op op) {
  return (op.is("add") || op.is("cast")) && op.get<std::string>("impl_type", "") != "reshard" &&
         std::ranges::all_of(op.operands(), [&](Value operand) { return operand.shape() == op.result().shape(); });
}

// The matmuls that the value is the result of, or a sum of, perhaps with other terms.
inline std::vector<Op> ProductsIn(Value value, int depth = 0) {
  const Op op = value.producer();
  if (op.is("matmul")) return {op};
  std::vector<Op> products;
  if (depth == kMostOpsAfterAProduct || !AddsOrCasts(op)) return products;
  for (const Value term : op.operands()) std::ranges::copy(ProductsIn(term, depth + 1), std::back_inserter(products));
  return products;
}

// Builds a span of such a value. A term that something else needs whole is sliced, and not computed again.
inline Value ChunkOf(Value value, const Span& span, int depth = 0) {
  const Op op = value.producer();
  if (value.use_count() > 1 || ProductsIn(value, depth).empty()) return Cut(value, span);
  if (op.is("matmul")) return ChunkOfProduct(op, span);
  Values terms = op.operands();
  for (Value& term : terms) term = ChunkOf(term, span, depth + 1);
  return op.program().Create(op.name(), terms, op.attrs()).result();
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_OVERLAP_MATMUL_PRODUCTS_H_
