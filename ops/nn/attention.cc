// attention(q, k, v) -> out, lse and attention_grad(q, k, v, lse, dout[, dlse]) -> dq, dk, dv.
#include <limits>

#include "ops/nn/attention_heads.h"
#include "ops/nn/layers.h"
#include "tandem/ops/matmul.h"

namespace tandem {
namespace {

// Checks q, k and v, and gives the types of out and lse.
Types InferOutputs(Op op) {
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
  IsCausal(op);
  return {{q.dtype, {q.shape[0], q.shape[1], heads, v.shape[3]}}, {q.dtype, {q.shape[0], heads, q.shape[1]}}};
}

Types InferAttention(Op op) {
  RequireOperands(op, 3);
  return InferOutputs(op);
}

Types InferAttentionGrad(Op op) {
  if (op.operand_count() != 6) RequireOperands(op, 5);
  const Types outputs = InferOutputs(op);
  RequireType("the log-sum-exp", op.operand(3), outputs[1]);
  RequireType("the result's gradient", op.operand(4), outputs[0]);
  if (op.operand_count() == 6) RequireType("the log-sum-exp's gradient", op.operand(5), outputs[1]);
  return {op.operand(0).type(), op.operand(1).type(), op.operand(2).type()};
}

Values DifferentiateAttention(const GradientRequest& request) {
  const Op op = request.op;
  const Value dout = request.result_gradients[0];
  Values rest = {op.operand(1), op.operand(2), op.result(1), dout ? dout : Zeros(op.program(), op.result().type())};
  if (const Value dlse = request.result_gradients[1]) rest.push_back(dlse);
  return Build("attention_grad", op.operand(0), rest, {{"causal", IsCausal(op)}}).results();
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

Value Scores(Value q, Value k, const AttentionSizes& sizes) {
  const Value scores = MatMul(q, k, kRightTransposed) * sizes.scale();
  if (!sizes.causal) return scores;
  const Type grid{DType::kI64, {sizes.queries, sizes.keys}};
  const Value key = Iota(q.program(), grid, 1);
  const Value is_seen = LessEqual(key, Iota(q.program(), grid, 0));
  return Select(is_seen, scores, Scalar(q, -std::numeric_limits<double>::infinity()));
}

Values DecomposeAttention(Op op, const Values& operands) {
  const AttentionSizes sizes = Sizes(op);
  const Value q = SwapHeadsAndSequence(operands[0]);
  const Value scores = Scores(q, SpreadOverGroup(operands[1], sizes), sizes);
  const Value v = SpreadOverGroup(operands[2], sizes);
  return {SwapHeadsAndSequence(MatMul(Softmax(scores), v, kPlain)), LogSumExp(scores)};
}

Values DecomposeAttentionGrad(Op op, const Values& operands) {
  const AttentionSizes sizes = Sizes(op);
  const Value q = SwapHeadsAndSequence(operands[0]);
  const Value k = SpreadOverGroup(operands[1], sizes);
  const Value v = SpreadOverGroup(operands[2], sizes);
  const Value dout = SwapHeadsAndSequence(operands[4]);
  const Value weights = Exp(Scores(q, k, sizes) - Unsqueeze(operands[3], 3));
  const Value dweights = MatMul(dout, v, kRightTransposed);
  Value common = Sum(weights * dweights, {3}, true);
  if (operands.size() == 6) common = common - Unsqueeze(operands[5], 3);
  const Value dscores = weights * (dweights - common) * sizes.scale();
  return {SwapHeadsAndSequence(MatMul(dscores, k, kPlain)), SumOverGroup(MatMul(dscores, q, kLeftTransposed), sizes),
          SumOverGroup(MatMul(weights, dout, kLeftTransposed), sizes)};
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
  if (!is_gradient) {
    rule.results = {out, lse};
    return rule;
  }
  rule.results = rule.operands;
  rule.operands.insert(rule.operands.end(), {lse, out, lse});
  rule.operands.resize(op.operand_count());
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

template <class T>
Kernel PrepareAttention(const KernelSetup& setup) {
  const AttentionSizes sizes = Sizes(setup.op());
  const AttentionHeads<T> heads(sizes);
  const HeadLayout q(setup.strides(0), sizes, sizes.group);
  const HeadLayout k(setup.strides(1), sizes, 1);
  const HeadLayout v(setup.strides(2), sizes, 1);
  const HeadLayout out(DenseStrides(setup.op().result().shape()), sizes, sizes.group);
  setup.set_workspace_bytes(setup.thread_count() * heads.forward_scratch() * sizeof(T));
  return [=](const Launch& launch) {
    ParallelRanges(launch, sizes.batch * sizes.key_heads, 1, [&](int64_t task, int64_t, int thread) {
      heads.Forward(q(launch.operand<T>(0), task), k(launch.operand<T>(1), task).first,
                    v(launch.operand<T>(2), task).first, out(launch.result<T>(0), task),
                    launch.result<T>(1) + task * sizes.group * sizes.queries,
                    launch.workspace<T>() + thread * heads.forward_scratch());
    });
  };
}

template <class T>
Kernel PrepareAttentionGrad(const KernelSetup& setup) {
  const Op op = setup.op();
  const bool has_dlse = op.operand_count() == 6;
  if (!setup.is_dense(3) || (has_dlse && !setup.is_dense(5))) return nullptr;
  const AttentionSizes sizes = Sizes(op);
  const AttentionHeads<T> heads(sizes);
  const HeadLayout q(setup.strides(0), sizes, sizes.group);
  const HeadLayout k(setup.strides(1), sizes, 1);
  const HeadLayout v(setup.strides(2), sizes, 1);
  const HeadLayout dout(setup.strides(4), sizes, sizes.group);
  const HeadLayout dq(DenseStrides(op.result(0).shape()), sizes, sizes.group);
  const HeadLayout dk(DenseStrides(op.result(1).shape()), sizes, 1);
  const HeadLayout dv(DenseStrides(op.result(2).shape()), sizes, 1);
  setup.set_workspace_bytes(setup.thread_count() * heads.backward_scratch() * sizeof(T));
  return [=](const Launch& launch) {
    ParallelRanges(launch, sizes.batch * sizes.key_heads, 1, [&](int64_t task, int64_t, int thread) {
      const int64_t first_query = task * sizes.group * sizes.queries;
      heads.Backward(
          q(launch.operand<T>(0), task), k(launch.operand<T>(1), task).first, v(launch.operand<T>(2), task).first,
          launch.operand<T>(3) + first_query, dout(launch.operand<T>(4), task),
          has_dlse ? launch.operand<T>(5) + first_query : nullptr,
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
