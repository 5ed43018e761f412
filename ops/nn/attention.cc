// attention(q, k, v[, mask]) -> out, lse and attention_grad(q, k, v, lse, dout[, out][, dlse][, mask]) -> dq, dk, dv.
#include <limits>
#include <optional>

#include "ops/common/broadcast.h"
#include "ops/nn/attention_heads.h"
#include "ops/nn/layers.h"
#include "ops/nn/whole_weight.h"
#include "tandem/ops/matmul.h"

namespace tandem {
namespace {

Value MaskOf(Op op) { return op.operand(op.operand_count() - 1); }

Shape ScoreShape(const AttentionSizes& sizes, int64_t heads) { return {sizes.batch, heads, sizes.queries, sizes.keys}; }

void CheckMask(Value mask, const Type& scores) {
  SameOrWider("the mask", mask.dtype(), scores.dtype);
  bool fits = mask.rank() == 4;
  for (int axis = 0; fits && axis < 4; ++axis) {
    fits = mask.dim(axis) == 1 || Compatible(mask.dim(axis), scores.shape[axis]);
  }
  Require(fits, "the mask must be like the scores, ", scores, ", apart from dimensions of 1, but is ", mask.type());
}

// Checks q, k, v and the mask, and gives the types of out and lse.
Types InferOutputs(Op op, DType lse) {
  const Type q = op.operand(0).type();
  const Type k = op.operand(1).type();
  const Type v = op.operand(2).type();
  RequireFloat(q.dtype);
  Require(q.rank() == 4 && k.rank() == 4 && v.rank() == 4,
          "q, k and v must be [batch, sequence, heads, head_dim], not ", q, ", ", k, " and ", v);
  RequireType("k", op.operand(1), {q.dtype, {q.shape[0], k.shape[1], k.shape[2], q.shape[3]}});
  RequireType("v", op.operand(2), {q.dtype, {q.shape[0], k.shape[1], k.shape[2], v.shape[3]}});
  const int64_t heads = q.shape[2];
  const int64_t key_heads = k.shape[2];
  Require(Compatible(heads, key_heads) || (key_heads > 0 && heads % key_heads == 0), "the ", heads,
          " heads of q must be a multiple of the ", key_heads, " heads of k and v");
  const AttentionSizes sizes = Sizes(op);
  Require(std::isfinite(sizes.scale()) && sizes.scale() > 0, "'scale' must be finite and positive, but is ",
          sizes.scale());
  if (sizes.masked) CheckMask(MaskOf(op), {q.dtype, ScoreShape(sizes, heads)});
  SameOrWider("the log-sum-exp", lse, q.dtype);
  return {{q.dtype, {q.shape[0], q.shape[1], heads, v.shape[3]}}, {lse, {q.shape[0], heads, q.shape[1]}}};
}

Types InferAttention(Op op) {
  if (!IsMasked(op)) RequireOperands(op, 3);
  return InferOutputs(op, op.get<DType>("lse_dtype", op.operand(0).dtype()));
}

Types InferAttentionGrad(Op op) {
  const AttentionGradOperands at(op);
  RequireOperands(op, at.count);
  const Types outputs = InferOutputs(op, op.operand(3).dtype());
  RequireType("the log-sum-exp", op.operand(3), outputs[1]);
  RequireType("the result's gradient", op.operand(4), outputs[0]);
  if (at.result >= 0) RequireType("the result", op.operand(at.result), outputs[0]);
  if (at.dlse >= 0) RequireType("the log-sum-exp's gradient", op.operand(at.dlse), outputs[1]);
  return {op.operand(0).type(), op.operand(1).type(), op.operand(2).type()};
}

// The decompositions work on [batch, heads, sequence, head_dim].
Value SwapHeadsAndSequence(Value x) { return Transpose(x, {0, 2, 1, 3}); }

// Gives each query head its own copy of k or v.
Value SpreadOverGroup(Value x, const AttentionSizes& sizes) {
  x = SwapHeadsAndSequence(x);
  if (sizes.group == 1) return x;
  const Value copies = BroadcastTo(Unsqueeze(x, 2), {sizes.batch, sizes.key_heads, sizes.group, sizes.keys, x.dim(3)});
  return Reshape(copies, {sizes.batch, sizes.key_heads * sizes.group, sizes.keys, x.dim(3)});
}

Value SumOverGroup(Value x, const AttentionSizes& sizes) {
  if (sizes.group != 1) x = Sum(Reshape(x, {sizes.batch, sizes.key_heads, sizes.group, sizes.keys, x.dim(3)}), {2});
  return SwapHeadsAndSequence(x);
}

constexpr MatMulDims kPlain{.batch_dims = 2};
constexpr MatMulDims kLeftTransposed{.batch_dims = 2, .transpose_a = true};
constexpr MatMulDims kRightTransposed{.batch_dims = 2, .transpose_b = true};

// `mask` is read only if there is one.
Value Scores(Value q, Value k, Value mask, const AttentionSizes& sizes) {
  Value scores = MatMul(q, k, kRightTransposed) * sizes.scale();
  if (sizes.masked) scores = scores + mask;
  if (sizes.masked && sizes.mask_hides) {
    const Value hidden = Scalar(q, -std::numeric_limits<double>::infinity());
    scores = Select(Equal(mask, hidden), hidden, scores);
  }
  if (!sizes.causal) return scores;
  const Type grid{DType::kI64, {sizes.queries, sizes.keys}};
  const Value key = Iota(q.program(), grid, 1);
  const Value is_seen = LessEqual(key, Iota(q.program(), grid, 0));
  return Select(is_seen, scores, Scalar(q, -std::numeric_limits<double>::infinity()));
}

Value Weights(Value scores, const AttentionSizes& sizes) {
  const Value weights = Softmax(scores);
  if (!sizes.nan_to_zero) return weights;
  const Value is_number = Equal(weights, weights);
  return Select(is_number, weights, Scalar(weights, 0));
}

Values DecomposeAttention(Op op, const Values& operands) {
  const AttentionSizes sizes = Sizes(op);
  const Value q = SwapHeadsAndSequence(operands[0]);
  const Value scores = Scores(q, SpreadOverGroup(operands[1], sizes), operands.back(), sizes);
  const Value v = SpreadOverGroup(operands[2], sizes);
  return {SwapHeadsAndSequence(MatMul(Weights(scores, sizes), v, kPlain)), LogSumExp(scores)};
}

// The way back to the scores, from the operands of an attention_grad.
struct ScoreGradient {
  ScoreGradient(Op op, const Values& operands)
      : sizes(Sizes(op)),
        q(SwapHeadsAndSequence(operands[0])),
        k(SpreadOverGroup(operands[1], sizes)),
        dout(SwapHeadsAndSequence(operands[4])) {
    const Value scores = Scores(q, k, operands.back(), sizes);
    weights = sizes.weights_follow_from_lse() ? Exp(scores - Unsqueeze(operands[3], 3)) : Weights(scores, sizes);
    const Value dweights = MatMul(dout, SpreadOverGroup(operands[2], sizes), kRightTransposed);
    const AttentionGradOperands at(op);
    Value common = Sum(weights * dweights, {3}, true);
    if (sizes.weights_follow_from_lse())
      common = common / WholeWeight(Sum(weights, {3}, true), Unsqueeze(operands[3], 3));
    if (at.dlse >= 0) common = common - Unsqueeze(operands[at.dlse], 3);
    dscores = weights * (dweights - common);
  }

  AttentionSizes sizes;
  Value q;
  Value k;
  Value dout;
  Value weights;
  Value dscores;
};

Values DecomposeAttentionGrad(Op op, const Values& operands) {
  const ScoreGradient back(op, operands);
  const Value dproducts = back.dscores * back.sizes.scale();
  return {SwapHeadsAndSequence(MatMul(dproducts, back.k, kPlain)),
          SumOverGroup(MatMul(dproducts, back.q, kLeftTransposed), back.sizes),
          SumOverGroup(MatMul(back.weights, back.dout, kLeftTransposed), back.sizes)};
}

Values DifferentiateAttention(const GradientRequest& request) {
  const Op op = request.op;
  const Value dout = request.result_gradients[0];
  Values operands = {op.operand(0), op.operand(1), op.operand(2), op.result(1),
                     dout ? dout : Zeros(op.program(), op.result().type())};
  Attrs attrs{{"causal", IsCausal(op)}, {"scale", op.attr("scale")}, {"nan_to_zero", op.attr("nan_to_zero")}};
  // With a precise log-sum-exp and the result, a 16-bit kernel can mostly save a sweep over the keys.
  if (op.result(1).dtype() != op.result(0).dtype()) {
    operands.push_back(op.result(0));
    attrs.set("has_result", true);
  }
  if (const Value dlse = request.result_gradients[1]) operands.push_back(dlse);
  if (IsMasked(op)) {
    operands.push_back(MaskOf(op));
    attrs.set("masked", true);
    attrs.set("mask_hides", op.attr("mask_hides"));
  }
  const Op backward = op.program().Create("attention_grad", operands, attrs);
  Values gradients = backward.results();
  if (IsMasked(op) && request.needed[3]) {
    for (Value& operand : operands) operand = Widen(operand);
    const Value dmask = SumToShape(ScoreGradient(backward, operands).dscores, MaskOf(op).shape());
    gradients.push_back(CastIfNeeded(dmask, MaskOf(op).dtype()));
  }
  return gradients;
}

ShardingRule Describe(Op op) {
  const AttentionSizes sizes = Sizes(op);
  const bool is_gradient = op.is("attention_grad");
  // The gradients of k and v are sums over the queries that use them.
  const FactorKind over_queries = is_gradient ? FactorKind::kReduction : FactorKind::kPassThrough;
  ShardingRule rule;
  const int batch = rule.AddFactor(sizes.batch);
  const int key_heads = rule.AddFactor(sizes.key_heads);
  const int queries = rule.AddFactor(sizes.queries, sizes.causal ? FactorKind::kWhole : over_queries);
  const int keys = rule.AddFactor(sizes.keys, FactorKind::kWhole);
  const int key_dim = rule.AddFactor(sizes.key_dim, FactorKind::kWhole);
  const int value_dim = rule.AddFactor(sizes.value_dim, FactorKind::kWhole);
  std::vector<int> heads = {key_heads};
  if (sizes.group != 1) heads.push_back(rule.AddFactor(sizes.group, over_queries));

  rule.operands = {{{batch}, {queries}, heads, {key_dim}},
                   {{batch}, {keys}, {key_heads}, {key_dim}},
                   {{batch}, {keys}, {key_heads}, {value_dim}}};
  const ShardingRule::TensorFactors out = {{batch}, {queries}, heads, {value_dim}};
  const ShardingRule::TensorFactors lse = {{batch}, heads, {queries}};
  rule.results = is_gradient ? rule.operands : std::vector{out, lse};
  if (is_gradient) {
    const AttentionGradOperands at(op);
    rule.operands.insert(rule.operands.end(), {lse, out});
    if (at.result >= 0) rule.operands.push_back(out);
    if (at.dlse >= 0) rule.operands.push_back(lse);
  }
  if (sizes.masked) {
    rule.operands.push_back(BroadcastFactors(MaskOf(op).shape(), ScoreShape(sizes, op.operand(0).dim(2)),
                                             {{batch}, heads, {queries}, {keys}}));
  }
  return rule;
}

// Finds a task's heads in a tensor [batch, sequence, heads, head_dim]. A task is one sequence and one head of keys.
class HeadLayout {
 public:
  HeadLayout(Shape strides, const AttentionSizes& sizes, int64_t heads_per_task)
      : strides_(std::move(strides)), key_heads_(sizes.key_heads), heads_per_task_(heads_per_task) {}

  template <class T>
  Heads<T> operator()(T* data, int64_t task) const {
    data += task / key_heads_ * strides_[0] + task % key_heads_ * heads_per_task_ * strides_[2];
    return {{data, strides_[1], strides_[3]}, strides_[2]};
  }

 private:
  Shape strides_;
  int64_t key_heads_;
  int64_t heads_per_task_;
};

// The mask as [batch, queries, heads, keys]. None unless its elements for one query are neighbours.
std::optional<HeadLayout> MaskLayout(const KernelSetup& setup, const AttentionSizes& sizes) {
  if (!sizes.masked) return HeadLayout(Shape(4, 0), sizes, sizes.group);
  const Op op = setup.op();
  const Shape strides = BroadcastStrides(MaskOf(op).shape(), setup.strides(op.operand_count() - 1), Shape(4));
  if (strides[3] != 1 && sizes.keys > 1) return std::nullopt;
  return HeadLayout({strides[0], strides[2], strides[1], 1}, sizes, sizes.group);
}

template <class T>
const T* LastOperand(const Launch& launch) {
  return launch.operand<T>(launch.c().operand_count - 1);
}

template <class T>
Kernel PrepareAttention(const KernelSetup& setup) {
  const AttentionSizes sizes = Sizes(setup.op());
  const std::optional<HeadLayout> mask = MaskLayout(setup, sizes);
  if (!mask) return nullptr;
  const AttentionHeads<T> heads(sizes);
  const HeadLayout q(setup.strides(0), sizes, sizes.group);
  const HeadLayout k(setup.strides(1), sizes, 1);
  const HeadLayout v(setup.strides(2), sizes, 1);
  const HeadLayout out(DenseStrides(setup.op().result().shape()), sizes, sizes.group);
  setup.set_workspace_bytes(setup.thread_count() * heads.forward_scratch() * sizeof(T));
  return [=, mask = *mask](const Launch& launch) {
    ParallelRanges(launch, sizes.batch * sizes.key_heads, 1, [&](int64_t task, int64_t, int thread) {
      heads.Forward(q(launch.operand<T>(0), task), k(launch.operand<T>(1), task).first,
                    v(launch.operand<T>(2), task).first, mask(LastOperand<T>(launch), task),
                    out(launch.result<T>(0), task), launch.result<T>(1) + task * sizes.group * sizes.queries,
                    launch.workspace<T>() + thread * heads.forward_scratch());
    });
  };
}

template <class T>
Kernel PrepareAttentionGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  const AttentionGradOperands at(op);
  const bool has_dlse = at.dlse >= 0;
  if (!setup.is_dense(3) || (has_dlse && !setup.is_dense(at.dlse))) return nullptr;
  const AttentionSizes sizes = Sizes(op);
  const std::optional<HeadLayout> mask = MaskLayout(setup, sizes);
  if (!mask) return nullptr;
  const AttentionHeads<T> heads(sizes);
  const HeadLayout q(setup.strides(0), sizes, sizes.group);
  const HeadLayout k(setup.strides(1), sizes, 1);
  const HeadLayout v(setup.strides(2), sizes, 1);
  const HeadLayout dout(setup.strides(4), sizes, sizes.group);
  const HeadLayout dq(DenseStrides(op.result(0).shape()), sizes, sizes.group);
  const HeadLayout dk(DenseStrides(op.result(1).shape()), sizes, 1);
  const HeadLayout dv(DenseStrides(op.result(2).shape()), sizes, 1);
  setup.set_workspace_bytes(setup.thread_count() * heads.backward_scratch() * sizeof(T));
  return [=, mask = *mask](const Launch& launch) {
    ParallelRanges(launch, sizes.batch * sizes.key_heads, 1, [&](int64_t task, int64_t, int thread) {
      const int64_t first_query = task * sizes.group * sizes.queries;
      heads.Backward(
          q(launch.operand<T>(0), task), k(launch.operand<T>(1), task).first, v(launch.operand<T>(2), task).first,
          mask(LastOperand<T>(launch), task), launch.operand<T>(3) + first_query, dout(launch.operand<T>(4), task),
          has_dlse ? launch.operand<T>(at.dlse) + first_query : nullptr,
          {dq(launch.result<T>(0), task), dk(launch.result<T>(1), task).first, dv(launch.result<T>(2), task).first},
          launch.workspace<T>() + thread * heads.backward_scratch());
    });
  };
}

}  // namespace

void AddAttentionOps(Registrar& registrar) {
  AddComposite(registrar, {"attention", "Scaled dot-product attention, and the log-sum-exp of each query's scores.",
                           InferAttention, DecomposeAttention, Describe, PrepareAttention<float>,
                           PrepareAttention<double>, DifferentiateAttention, 0, TDM_KERNEL_ACCEPTS_STRIDES});
  AddComposite(registrar,
               {"attention_grad", "The gradients of attention.", InferAttentionGrad, DecomposeAttentionGrad, Describe,
                PrepareAttentionGrad<float>, PrepareAttentionGrad<double>, nullptr, 0, TDM_KERNEL_ACCEPTS_STRIDES});
}

}  // namespace tandem
