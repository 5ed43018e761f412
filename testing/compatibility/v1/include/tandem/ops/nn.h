// The layers of neural networks. docs/nn.md has every op's operands and attributes.
#ifndef TANDEM_OPS_NN_H_
#define TANDEM_OPS_NN_H_

#include "tandem/ops/builder.h"

namespace tandem {

// The rows of `table` [V, H...] at the i32 or i64 `ids` [N...], as [N..., H...]. An id outside [0, V) is an error.
inline Value Embedding(Operand table, Value ids) { return Build("embedding", table, {ids}).result(); }
// From each row of `x` [N..., V], the element at that row's id in `ids` [N...]. An id outside [0, V) is an error.
inline Value Pick(Operand x, Value ids) { return Build("pick", x, {ids}).result(); }

inline Value Softmax(Operand x, int axis = -1) { return Build("softmax", x, {}, {{"axis", axis}}).result(); }
// log(sum(exp(x))) over the last axis, which the result lacks.
inline Value LogSumExp(Operand x) { return Build("log_sum_exp", x).result(); }
// The loss [N...] at each position of `logits` [N..., V], for i32 or i64 `labels` [N...]. A label outside [0, V) is an
// error.
inline Value CrossEntropy(Operand logits, Value labels) { return Build("cross_entropy", logits, {labels}).result(); }

// These normalise the last axis, whose length `gain` and `bias` have.
inline Value LayerNorm(Operand x, Value gain, Value bias, double epsilon = 1e-5) {
  return Build("layer_norm", x, {gain, bias}, {{"epsilon", epsilon}}).result();
}
inline Value RmsNorm(Operand x, Value gain, double epsilon = 1e-5) {
  return Build("rms_norm", x, {gain}, {{"epsilon", epsilon}}).result();
}

// softmax(q k' / sqrt(head_dim)) v, on operands of shape [batch, sequence, heads, head_dim]. If `k` and `v` have fewer
// heads, each serves a run of neighbouring heads of `q`. If `causal`, query i sees the keys 0 to i.
inline Value Attention(Operand q, Value k, Value v, bool causal = false) {
  return Build("attention", q, {k, v}, {{"causal", causal}}).result();
}

// Rotary positions for `x` [batch, sequence, heads, head_dim], as in Llama: at position p, the elements i and
// i + head_dim / 2 turn together by the angle p * base^(-2i / head_dim).
inline Value Rotary(Operand x, double base = 10000) { return Build("rotary", x, {}, {{"base", base}}).result(); }

}  // namespace tandem

#endif  // TANDEM_OPS_NN_H_
