// The random ops, with their type rules, gradients and sharding rules. The last operand of each is the random state.
#include "ops/random/random.h"

#include "ops/common/checks.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

Types RandomTypes(Op op, const Type& result) {
  const Type state = op.operand(op.operand_count() - 1).type();
  Require(state == Type{DType::kI64, {2}}, "the random state, a seed and a step, must be i64[2], not ", state);
  RequireFloat(result.dtype);
  op.get<uint32_t>("key");
  if (IsKnown(result.shape)) PositionAttributes(op, result.shape);
  return {result};
}

template <Distribution (*kCheckAttributes)(Op)>
Types DistributionTypes(Op op) {
  RequireOperands(op, 1);
  kCheckAttributes(op);
  return RandomTypes(op, TypeAttributes(op));
}

Types DropoutTypes(Op op) {
  RequireOperands(op, 2);
  DropoutAttributes(op);
  return RandomTypes(op, op.operand(0).type());
}

// `attrs`, and whatever makes another op draw the same numbers as `op`.
Attrs WithDrawsOf(Op op, Attrs attrs) {
  for (const char* name : {"key", "global_shape", "offsets"}) attrs.set(name, op.attr(name));
  return attrs;
}

Values DropoutGradient(const GradientRequest& request) {
  const Op op = request.op;
  const Attrs attrs = WithDrawsOf(op, {{"rate", op.attr("rate")}});
  return {Build("dropout", request.result_gradients[0], {op.operand(1)}, attrs).result()};
}

Values DecomposeDropout(Op op) {
  const Value x = op.operand(0);
  const DropoutRate dropout = DropoutAttributes(op);
  const Attrs attrs = WithDrawsOf(op, {{"shape", x.shape()}, {"dtype", DType::kF32}});
  const Value numbers = Build("random_uniform", op.operand(1), {}, attrs).result();
  const Value dropped = Less(numbers, Scalar(numbers, dropout.rate));
  const Value kept = x * dropout.factor;
  return {Select(dropped, Scalar(x, 0), kept)};
}

ShardingRule RandomRule(Op op) {
  ShardingRule rule;
  rule.positional = true;
  rule.results = {rule.AddFactors(op.result().shape())};
  if (op.is("dropout")) {
    rule.operands = rule.results;
    rule.linear = {{0}};
  }
  // The state is never split.
  rule.operands.emplace_back(1);
  return rule;
}

void AddRandomOp(Registrar& registrar, const char* name, const char* summary, Types (*types)(Op),
                 Kernel (*kernel)(const KernelSetup&)) {
  AddOp(registrar, name, summary, types);
  AddKernel(registrar, "cpu", name, kernel);
  AddShardingRule(registrar, name, RandomRule);
}

void AddRandomOps(Registrar& registrar) {
  AddRandomOp(registrar, "random_uniform", "Numbers drawn evenly from [`low`, `high`).",
              DistributionTypes<UniformAttributes>, UniformKernel);
  AddRandomOp(registrar, "random_normal", "Normally distributed numbers with a `mean` and a `stddev`.",
              DistributionTypes<NormalAttributes>, NormalKernel);
  AddRandomOp(registrar, "dropout", "Zeroes each element with probability `rate`, and scales the others up to match.",
              DropoutTypes, DropoutKernel);
  AddGradient(registrar, "dropout", DropoutGradient);
  AddDecomposition(registrar, "dropout", DecomposeDropout);
}

}  // namespace

}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddRandomOps(registrar); }
