// softmax, log_sum_exp, and cross_entropy with its gradient.
#include <limits>

#include "ops/nn/ids.h"

namespace tandem {
namespace {

// What to subtract before exp so that it neither overflows nor vanishes: the largest element, if that is finite.
Value SafeShift(Value x, int axis) {
  const Value largest = Max(StopGradient(x), {axis}, true);
  const Value is_finite = Less(Abs(largest), Scalar(x, std::numeric_limits<double>::infinity()));
  return Select(is_finite, largest, Scalar(x, 0));
}

// The gradient of `x`, given log_sum_exp(x) and its gradient.
Value LogSumExpGradient(Value x, Value lse, Value dlse) {
  const Value weights = Exp(CastIfNeeded(x, lse.dtype()) - Unsqueeze(lse, lse.rank()));
  return CastIfNeeded(weights * Unsqueeze(dlse, lse.rank()), x.dtype());
}

// The type of what is found for each row of operand 0.
DType RowTotalDType(Op op) {
  const DType own = op.operand(0).dtype();
  RequireFloat(own);
  return SameOrWider("'dtype'", op.get<DType>("dtype", own), own);
}

// For an op whose first operand has rows, and whose other operands and results have one element for each row.
ShardingRule PerRowRule(Op op, FactorKind last) {
  ShardingRule rule;
  const auto x = AddRowFactors(rule, op.operand(0), last);
  const ShardingRule::TensorFactors rows(x.begin(), x.end() - 1);
  rule.operands.assign(op.operand_count(), rows);
  rule.operands[0] = x;
  rule.results.assign(op.result_count(), rows);
  return rule;
}

ShardingRule DescribeRowReduction(Op op) { return PerRowRule(op, FactorKind::kWhole); }

Types InferSoftmax(Op op) {
  RequireOperands(op, 1);
  RequireFloat(op.operand(0).dtype());
  SoftmaxAxis(op);
  return {op.operand(0).type()};
}

Values DecomposeSoftmax(Op op, const Values& operands) {
  const int axis = SoftmaxAxis(op);
  const Value terms = Exp(operands[0] - SafeShift(operands[0], axis));
  return {terms / Sum(terms, {axis}, true)};
}

Values DifferentiateSoftmax(const GradientRequest& request) {
  const Value y = request.op.result();
  const Value dy = request.result_gradients[0];
  return {y * (dy - Sum(y * dy, {SoftmaxAxis(request.op)}, true))};
}

ShardingRule DescribeSoftmax(Op op) {
  ShardingRule rule;
  rule.operands = rule.results = {rule.AddFactors(op.result().shape())};
  rule.factor_kinds[SoftmaxAxis(op)] = FactorKind::kWhole;
  return rule;
}

template <class T>
Kernel PrepareSoftmax(const KernelSetup& setup) {
  const Value x = setup.op().operand(0);
  if (SoftmaxAxis(setup.op()) != x.rank() - 1) return nullptr;
  setup.MayOverwrite(0, 0);
  return [rows = Rows(x), loops = &RowLoops<T>::Get()](const Launch& launch) {
    rows.ForEach(launch, [&](int64_t, int64_t at) {
      loops->softmax(rows.length, launch.operand<T>(0) + at, 1, launch.result<T>() + at);
    });
  };
}

Types InferLogSumExp(Op op) {
  RequireOperands(op, 1);
  return {{RowTotalDType(op), RowShape(op.operand(0))}};
}

Values DecomposeLogSumExp(Op op, const Values& operands) {
  if (Has16Bits(op.operand(0))) return {LogSumExp(operands[0])};
  const int axis = operands[0].rank() - 1;
  const Value shift = SafeShift(operands[0], axis);
  return {Log(Sum(Exp(operands[0] - shift), {axis})) + Squeeze(shift, axis)};
}

Values DifferentiateLogSumExp(const GradientRequest& request) {
  return {LogSumExpGradient(request.op.operand(0), request.op.result(), request.result_gradients[0])};
}

template <class T>
Kernel PrepareLogSumExp(const KernelSetup& setup) {
  return [rows = Rows(setup.op().operand(0)), loops = &RowLoops<T>::Get()](const Launch& launch) {
    rows.ForEach(launch, [&](int64_t row, int64_t at) {
      launch.result<T>()[row] = loops->log_sum_exp(rows.length, launch.operand<T>(0) + at);
    });
  };
}

Types InferCrossEntropy(Op op) {
  RequireOperands(op, 2);
  return Types(2, {RowTotalDType(op), InferPerRow("label", op).shape});
}

Values DecomposeCrossEntropy(Op, const Values& operands) {
  const Value lse = LogSumExp(operands[0]);
  return {lse - Pick(operands[0], operands[1]), lse};
}

Values DifferentiateCrossEntropy(const GradientRequest& request) {
  const Value logits = request.op.operand(0);
  const Value lse = request.op.result(1);
  const Value dloss = request.result_gradients[0];
  const Value dlse = request.result_gradients[1];
  if (!dloss) return {LogSumExpGradient(logits, lse, dlse)};
  const Value dlogits = Build("cross_entropy_grad", logits, {request.op.operand(1), lse, dloss}).result();
  return {dlse ? dlogits + LogSumExpGradient(logits, lse, dlse) : dlogits};
}

template <class T>
Kernel PrepareCrossEntropy(const KernelSetup& setup) {
  const Rows rows(setup.op().operand(0));
  const IdReader labels("label", setup.op(), {0, rows.length, rows.length});
  return [=, loops = &RowLoops<T>::Get()](const Launch& launch) {
    labels.Check(launch);
    rows.ForEach(launch, [&](int64_t row, int64_t at) {
      const T* logits = launch.operand<T>(0) + at;
      const T lse = loops->log_sum_exp(rows.length, logits);
      launch.result<T>(0)[row] = lse - logits[labels.Place(launch, row)];
      launch.result<T>(1)[row] = lse;
    });
  };
}

Types InferCrossEntropyGrad(Op op) {
  RequireOperands(op, 4);
  RequireFloat(op.operand(0).dtype());
  const Type per_row{SameOrWider("the log-sum-exp", op.operand(2).dtype(), op.operand(0).dtype()),
                     InferPerRow("label", op).shape};
  RequireType("the log-sum-exp", op.operand(2), per_row);
  RequireType("the loss's gradient", op.operand(3), per_row);
  return {op.operand(0).type()};
}

Values DecomposeCrossEntropyGrad(Op op, const Values& operands) {
  // The widened op has a kernel on more devices.
  if (Has16Bits(op.operand(0))) return op.program().Create(op.name(), operands, op.attrs()).results();
  const Value dloss = operands[3];
  return {LogSumExpGradient(operands[0], operands[2], dloss) - Scatter(dloss, operands[1], LogitsWindow(op))};
}

// Given the log-sum-exp, each logit's gradient stands alone, so the vocabulary can be split.
ShardingRule DescribeCrossEntropyGrad(Op op) {
  ShardingRule rule = PerRowRule(op, FactorKind::kPassThrough);
  rule.results = {rule.operands[0]};
  rule.positional = true;
  return rule;
}

template <class T>
Kernel PrepareCrossEntropyGrad(const KernelSetup& setup) {
  const Rows rows(setup.op().operand(0));
  const IdReader labels("label", setup.op(), LogitsWindow(setup.op()));
  setup.MayOverwrite(0, 0);
  return [=, loops = &RowLoops<T>::Get()](const Launch& launch) {
    labels.Check(launch);
    rows.ForEach(launch, [&](int64_t row, int64_t at) {
      const T dloss = launch.operand<T>(3)[row];
      T* dlogits = launch.result<T>() + at;
      loops->scaled_exp(rows.length, launch.operand<T>(0) + at, 1, launch.operand<T>(2)[row], dloss, dlogits);
      if (const int64_t place = labels.Place(launch, row); place >= 0) dlogits[place] -= dloss;
    });
  };
}

}  // namespace

void AddSoftmaxOps(Registrar& registrar) {
  AddComposite(registrar, {"softmax", "exp(x), scaled to a sum of 1 along one axis.", InferSoftmax, DecomposeSoftmax,
                           DescribeSoftmax, PrepareSoftmax<float>, PrepareSoftmax<double>, DifferentiateSoftmax});
  AddComposite(registrar,
               {"log_sum_exp", "log(sum(exp(x))) over the last axis.", InferLogSumExp, DecomposeLogSumExp,
                DescribeRowReduction, PrepareLogSumExp<float>, PrepareLogSumExp<double>, DifferentiateLogSumExp});
  AddComposite(registrar, {"cross_entropy", "The loss and the log-sum-exp of each row of logits, given its label.",
                           InferCrossEntropy, DecomposeCrossEntropy, DescribeRowReduction, PrepareCrossEntropy<float>,
                           PrepareCrossEntropy<double>, DifferentiateCrossEntropy});
  AddComposite(registrar, {"cross_entropy_grad", "The gradient of cross_entropy.", InferCrossEntropyGrad,
                           DecomposeCrossEntropyGrad, DescribeCrossEntropyGrad, PrepareCrossEntropyGrad<float>,
                           PrepareCrossEntropyGrad<double>});
}

}  // namespace tandem
