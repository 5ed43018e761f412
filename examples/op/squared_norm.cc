// An op with all that training on many ranks needs: example.squared_norm sums the squares along the last axis.
#include "tandem/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/sharding_rule.h"

namespace {

using namespace tandem;

constexpr const char* kName = "example.squared_norm";

Types InferTypes(Op op) {
  RequireOperands(op, 1);
  Type type = op.operand(0).type();
  Require(IsFloat(type.dtype) && type.rank() > 0, "expected floats with at least one dimension, but got ", type);
  type.shape.pop_back();
  return {type};
}

// Called once for an op's types. What it returns runs every step.
Kernel PrepareKernel(const KernelSetup& setup) {
  const Op op = setup.op();
  if (op.result().dtype() != DType::kF32) return nullptr;  // Other types are left to the decomposition.
  const int64_t rows = op.result().type().elements();
  const int64_t length = op.operand(0).dim(-1);
  return [rows, length](const Launch& launch) {
    launch.ParallelFor(rows, [&](int64_t row, int /*thread*/) {
      const float* x = launch.operand<float>(0) + row * length;
      double sum = 0;
      for (int64_t i = 0; i < length; ++i) sum += static_cast<double>(x[i]) * x[i];
      launch.result<float>()[row] = static_cast<float>(sum);
    });
  };
}

// The op's meaning: its float64 reference in a check, and how it runs where no kernel takes it.
Values Decompose(Op op) {
  const Value x = op.operand(0);
  return {Sum(x * x, {x.rank() - 1})};
}

Values Differentiate(const GradientRequest& request) {
  return {2 * request.op.operand(0) * Unsqueeze(request.result_gradients[0], -1)};
}

// [rows..., k] -> [rows...]. Rows split freely, and splitting k leaves each rank with a partial sum.
ShardingRule DescribeSharding(Op op) {
  ShardingRule rule;
  const ShardingRule::TensorFactors rows = rule.AddFactors(op.result().shape());
  rule.results = {rows};
  rule.operands = {rows};
  rule.operands[0].push_back({rule.AddFactor(op.operand(0).dim(-1), FactorKind::kReduction)});
  return rule;
}

}  // namespace

TANDEM_PLUGIN(registrar) {
  AddOp(registrar, kName, "Sums the squares along the last axis.", InferTypes);
  AddKernel(registrar, "cpu", kName, PrepareKernel);
  AddDecomposition(registrar, kName, Decompose);
  AddGradient(registrar, kName, Differentiate);
  AddShardingRule(registrar, kName, DescribeSharding);
}
