// The ops of a mixture of experts. docs/experts.md has their operands and attributes, and how they are sharded.
//
//   const auto [scores, choices] = TopK(MatMul(x, router), 2);
//   const Routing routing = Route(choices, /*experts=*/8);
//   const Value rows = GroupedMatMul(Dispatch(x, routing), w, routing.counts);
//   const Value y = Combine(rows, routing, Softmax(scores));
#ifndef TANDEM_OPS_EXPERTS_H_
#define TANDEM_OPS_EXPERTS_H_

#include <optional>

#include "tandem/ops/builder.h"

namespace tandem {

struct TopKResult {
  Value values;
  Value indices;
};

// The `k` greatest elements along the last axis, in descending order, and their i64 indices. Of equal elements the
// earlier comes first, and NaN is the greatest.
inline TopKResult TopK(Operand x, int64_t k) {
  const Op op = Build("top_k", x, {}, {{"k", k}});
  return {op.result(0), op.result(1)};
}

// [N...] -> [N..., depth], with 1 at each id and 0 elsewhere. An id outside [0, depth) is an error.
inline Value OneHot(Operand ids, int64_t depth, DType dtype = DType::kF32) {
  return Build("one_hot", ids, {}, {{"depth", depth}, {"dtype", dtype}}).result();
}

// Where tokens go. The experts are divided into `groups` equal runs. For each row of the batch, each group has a buffer
// of `capacity` rows, which holds its experts' tokens sorted by expert, and then zeros.
struct Routing {
  // For each choice, group * capacity + its place in that group's buffer, or -1 if the buffer was full.
  Value slots;
  // [B, experts]: how many rows of its buffer each expert has.
  Value counts;
  int64_t groups;
  std::optional<int64_t> capacity;

  // The attributes that `route` and `dispatch` share.
  Attrs attrs() const {
    Attrs attrs{{"groups", groups}};
    if (capacity) attrs.set("capacity", *capacity);
    return attrs;
  }
};

// `choices` [B, N..., K] names K experts for each token. Without a `capacity`, every buffer has room for all choices.
inline Routing Route(Operand choices, int64_t experts, int64_t groups = 1, std::optional<int64_t> capacity = {}) {
  Attrs attrs = Routing{{}, {}, groups, capacity}.attrs();
  attrs.set("experts", experts);
  const Op op = Build("route", choices, {}, attrs);
  return {op.result(0), op.result(1), groups, capacity};
}

// Copies `tokens` [B, N..., H] to their slots in the buffers [B, groups, capacity, H].
inline Value Dispatch(Operand tokens, const Routing& routing) {
  return Build("dispatch", tokens, {routing.slots}, routing.attrs()).result();
}

// Gives each token the sum of the rows in its slots, each times its entry of `weights` [B, N..., K].
inline Value Combine(Operand buffers, const Routing& routing, Value weights) {
  return Build("combine", buffers, {routing.slots, weights}).result();
}

// Multiplies each row of `buffers` [B, groups, capacity, K] by its own expert's matrix in `w` [experts, K, N], or
// [experts, N, K] with `transpose_b`. Rows that no expert has give zeros.
inline Value GroupedMatMul(Operand buffers, Value w, Value counts, bool transpose_b = false) {
  return Build("grouped_matmul", buffers, {w, counts}, {{"transpose_b", transpose_b}}).result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_EXPERTS_H_
