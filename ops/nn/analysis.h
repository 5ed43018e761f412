// What the layers' kernels of all devices read from an op.
#ifndef OPS_NN_ANALYSIS_H_
#define OPS_NN_ANALYSIS_H_

#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/common/checks.h"
#include "tandem/ir.h"

namespace tandem {

// The part of a vocabulary that one rank holds.
struct Window {
  int64_t start;
  int64_t size;
  int64_t vocabulary;
};

// The window along one axis of result 0 of an op with a `positional` rule.
inline Window ResultWindow(Op op, const Shape& shape, size_t axis) {
  const ShardPosition position = PositionAttributes(op, shape);
  return {position.offsets[axis], shape[axis], position.global_shape[axis]};
}

// The ids that operand 0 has along `axis`.
inline Window OperandWindow(Op op, int axis) {
  const int64_t size = op.operand(0).dim(axis);
  const Window window{op.get<int64_t>("start", 0), size, op.get<int64_t>("vocabulary", size)};
  Require(size == kUnknownDim ||
              (window.start >= 0 && window.vocabulary >= size && window.start <= window.vocabulary - size),
          size, " ids from the 'start' ", window.start, " do not lie inside a 'vocabulary' of ", window.vocabulary);
  return window;
}

inline Window LogitsWindow(Op op) { return ResultWindow(op, op.operand(0).shape(), op.operand(0).rank() - 1); }

inline int SoftmaxAxis(Op op) { return NormalizeAxis(op.get<int64_t>("axis", -1), op.operand(0).rank()); }

// Whether a norm subtracts the mean, and has a bias.
inline bool IsCentered(Op op) {
  return op.name().starts_with("fused_") ? op.get<bool>("centered", false) : op.name().starts_with("layer_norm");
}

// A fused norm, or its gradient, gives its main result once in each of these types.
inline std::vector<DType> ResultDTypes(Op op) {
  const std::vector<DType> gains = {op.operand(1).dtype()};
  return op.name().starts_with("fused_") ? op.get<std::vector<DType>>("dtypes", gains) : gains;
}

// The operand that a fused norm adds to x, or that its gradient adds to dx. It is -1 if there is none.
inline int NormAddend(Op op) {
  const int others = IsCentered(op) || op.name().ends_with("_grad") ? 3 : 2;
  return op.operand_count() > others ? others : -1;
}

inline double Epsilon(Op op) { return op.get<double>("epsilon", 1e-5); }

// Of rotary.
inline double Base(Op op) { return op.get<double>("base", 10000); }
inline bool IsInverse(Op op) { return op.get<bool>("inverse", false); }
inline int64_t FirstPosition(Op op) { return PositionAttributes(op, op.operand(0).shape()).offsets[1]; }
// The angle by which a pair turns from one position to the next.
inline double Frequency(Op op, int64_t pair) {
  return (IsInverse(op) ? -1 : 1) * std::pow(Base(op), -2.0 * pair / op.operand(0).dim(3));
}

struct AttentionSizes {
  int64_t batch;
  int64_t queries;
  int64_t keys;
  int64_t key_heads;
  // Query heads for each head of keys.
  int64_t group;
  int64_t key_dim;
  int64_t value_dim;
  bool causal;
  double score_scale;
  // Whether the last operand is added to the scores.
  bool masked;
  // Whether weights that come out as NaN count as 0.
  bool nan_to_zero;
  // Whether a score is minus infinity wherever the mask is, even if the product is NaN or infinite.
  bool mask_hides;
  // Of a gradient: whether the log-sum-exp that it gets has only 16 bits.
  bool has_16_bit_lse;

  double scale() const { return score_scale; }
  // The log-sum-exp loses the sum if a mask is very large, or if it has only 16 bits for a score in the hundreds. The
  // weights can then not be had from it.
  bool weights_follow_from_lse() const { return !masked && !nan_to_zero && !has_16_bit_lse; }
};

inline bool IsCausal(Op op) { return op.get<bool>("causal", false); }

inline bool IsMasked(Op op) { return op.is("attention") ? op.operand_count() == 4 : op.get<bool>("masked", false); }

inline AttentionSizes Sizes(Op op) {
  const Shape q = op.operand(0).shape();
  const Shape v = op.operand(2).shape();
  return {q[0],
          q[1],
          v[1],
          v[2],
          v[2] == 0 ? 1 : q[2] / v[2],
          q[3],
          v[3],
          IsCausal(op),
          op.get<double>("scale", 1 / std::sqrt(std::max<int64_t>(q[3], 1))),
          IsMasked(op),
          op.get<bool>("nan_to_zero", false),
          op.get<bool>("mask_hides", false),
          !op.is("attention") && SizeOf(op.operand(3).dtype()) == 2};
}

// Where the optional operands of attention's gradient are. Each is -1 if it is absent. A mask comes last.
struct AttentionGradOperands {
  explicit AttentionGradOperands(Op op) {
    if (op.get<bool>("has_result", false)) result = count++;
    if (op.operand_count() > count + (IsMasked(op) ? 1 : 0)) dlse = count++;
    if (IsMasked(op)) ++count;
  }

  int result = -1;
  int dlse = -1;
  int count = 5;
};

}  // namespace tandem

#endif  // OPS_NN_ANALYSIS_H_
