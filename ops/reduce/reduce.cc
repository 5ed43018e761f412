// The reductions, with their type rules, gradients and sharding rules.
#include "ops/reduce/reduce.h"

#include <string>

#include "ops/common/checks.h"
#include "ops/common/convert.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

bool KeepsDims(Op op) { return op.get<bool>("keep_dims", false); }

Types ReductionTypes(Op op) {
  RequireOperands(op, 1);
  const Type operand = op.operand(0).type();
  if (op.is("reduce_mean")) RequireFloat(operand.dtype);
  Require(!op.is("reduce_sum") || operand.dtype != DType::kBool, "cannot sum bool; cast it to an integer type first");
  const std::vector<bool> reduced = ReducedAxes(op);
  const bool keep_dims = KeepsDims(op);
  Type result{operand.dtype, {}};
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (!reduced[axis] || keep_dims) result.shape.push_back(reduced[axis] ? 1 : operand.shape[axis]);
  }
  return {result};
}

// Makes a value of the result's shape broadcast against the operand.
Value AlignToOperand(Op op, Value value) {
  if (KeepsDims(op)) return value;
  const std::vector<bool> reduced = ReducedAxes(op);
  // Broadcasting supplies the leading axes.
  int leading = 0;
  while (leading < std::ssize(reduced) && reduced[leading]) ++leading;
  for (int axis = leading; axis < std::ssize(reduced); ++axis) {
    if (reduced[axis]) value = Unsqueeze(value, axis - leading);
  }
  return value;
}

Values SumGradient(const GradientRequest& request) {
  return {BroadcastTo(AlignToOperand(request.op, request.result_gradients[0]), request.op.operand(0).shape())};
}

// Equal extremes share the gradient evenly.
Values ExtremumGradient(const GradientRequest& request) {
  const Op op = request.op;
  const Value chosen = Cast(Equal(op.operand(0), AlignToOperand(op, op.result())), op.result().dtype());
  const Value share = request.result_gradients[0] / Sum(chosen, op.get<Shape>("axes"), KeepsDims(op));
  return {chosen * AlignToOperand(op, share)};
}

// A mean has no sharding rule, so this runs before partitioning, and `count` is that of the whole tensor.
Values DecomposeMean(Op op) {
  const Value x = op.operand(0);
  const std::vector<bool> reduced = ReducedAxes(op);
  double count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) count *= reduced[axis] ? static_cast<double>(x.dim(axis)) : 1;
  // A 16-bit type could hold neither the sum nor the count.
  const DType wide = ComputeType(x.dtype());
  const Value mean = Sum(wide == x.dtype() ? x : Cast(x, wide), op.get<Shape>("axes"), KeepsDims(op)) / count;
  return {wide == x.dtype() ? mean : Cast(mean, x.dtype())};
}

ShardingRule ReductionRule(Op op, const std::string& reduction) {
  ShardingRule rule;
  rule.reduction = reduction;
  if (reduction == "sum") rule.linear = {{0}};
  rule.operands.resize(1);
  rule.results.resize(1);
  const std::vector<bool> reduced = ReducedAxes(op);
  for (int axis = 0; axis < std::ssize(reduced); ++axis) {
    const int factor =
        rule.AddFactor(op.operand(0).dim(axis), reduced[axis] ? FactorKind::kReduction : FactorKind::kPassThrough);
    rule.operands[0].push_back({factor});
    if (!reduced[axis]) {
      rule.results[0].push_back({factor});
    } else if (KeepsDims(op)) {
      rule.results[0].emplace_back();
    }
  }
  return rule;
}

void AddReduction(Registrar& registrar, const std::string& word, Reduction reduction, const char* summary) {
  const std::string name = "reduce_" + word;
  AddOp(registrar, name, summary, ReductionTypes);
  AddKernel(registrar, "cpu", name,
            [reduction](const KernelSetup& setup) { return ReductionKernel(setup, reduction); });
  AddGradient(registrar, name, reduction == Reduction::kSum ? SumGradient : ExtremumGradient);
  AddShardingRule(registrar, name, [word](Op op) { return ReductionRule(op, word); });
}

void AddReductions(Registrar& registrar) {
  AddReduction(registrar, "sum", Reduction::kSum, "The sum over `axes`, which stay with size 1 if `keep_dims`.");
  AddReduction(registrar, "max", Reduction::kMax, "The maximum over `axes`; NaN if any element is.");
  AddReduction(registrar, "min", Reduction::kMin, "The minimum over `axes`; NaN if any element is.");
  AddOp(registrar, "reduce_mean", "The mean over `axes`; NaN if there are no elements.", ReductionTypes);
  AddDecomposition(registrar, "reduce_mean", DecomposeMean);
}

}  // namespace

}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddReductions(registrar); }
