// The layers that have an op of their own. For the fusion passes to find, they can also be spelt out in plain ops, as
// an exporter would.
#ifndef PLUGINS_MODELS_LAYERS_H_
#define PLUGINS_MODELS_LAYERS_H_

#include <cmath>
#include <limits>
#include <numbers>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::zoo {

class Layers {
 public:
  Layers(bool plain_ops, double epsilon) : plain_ops_(plain_ops), epsilon_(epsilon) {}

  Value RmsNorm(Operand x, Value gain) const {
    if (!plain_ops_) return tandem::RmsNorm(x, gain, epsilon_);
    return x * Rsqrt(Mean(x * x, {-1}, true) + epsilon_) * gain;
  }

  Value LayerNorm(Operand x, Value gain, Value bias) const {
    return plain_ops_ ? RmsNorm(x - Mean(x, {-1}, true), gain) + bias : tandem::LayerNorm(x, gain, bias, epsilon_);
  }

  Value Gelu(Operand x) const {
    if (!plain_ops_) return tandem::Gelu(x);
    const Value curve = Tanh((x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi));
    return x * Scale(curve, 0.5, 0.5);
  }

  Value CausalAttention(Operand q, Value k, Value v) const {
    if (!plain_ops_) return Attention(q, k, v, /*causal=*/true);
    const Value queries = ByHead(q, q.dim(2));
    const Value products = MatMul(queries, ByHead(k, q.dim(2)), {.batch_dims = 2, .transpose_b = true});
    const Value scores = products * (1 / std::sqrt(q.dim(3)));
    const Type grid{DType::kI64, {q.dim(1), q.dim(1)}};
    const Value key = Iota(q.program(), grid, 1);
    const Value is_seen = LessEqual(key, Iota(q.program(), grid, 0));
    const Value weights = Softmax(Select(is_seen, scores, Scalar(q, -std::numeric_limits<double>::infinity())));
    return Transpose(MatMul(weights, ByHead(v, q.dim(2)), {.batch_dims = 2}), {0, 2, 1, 3});
  }

 private:
  // As [batch, heads, sequence, head_dim], with each head repeated until there are `heads`.
  static Value ByHead(Value x, int64_t heads) {
    if (x.dim(2) != heads) {
      const Value copies = BroadcastTo(Unsqueeze(x, 3), {-1, -1, -1, heads / x.dim(2), -1});
      x = Reshape(copies, {-1, x.dim(1), heads, x.dim(3)});
    }
    return Transpose(x, {0, 2, 1, 3});
  }

  bool plain_ops_;
  double epsilon_;
};

}  // namespace tandem::zoo

#endif  // PLUGINS_MODELS_LAYERS_H_
