// The op matmul, as tandem/ops/matmul.h describes it.
#include "ops/matmul/dims.h"
#include "ops/matmul/kernel.h"
#include "tandem/op_definition.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

Types Infer(Op op) {
  RequireOperands(op, 2);
  return {ProductType(op)};
}

Values Differentiate(const GradientRequest& request) {
  const auto [batch, contracted, transpose_a, transpose_b] = MatMulAttributes(request.op);
  const Value a = request.op.operand(0);
  const Value b = request.op.operand(1);
  const Value dc = request.result_gradients[0];
  const int m = a.rank() - batch - contracted;
  const int n = b.rank() - batch - contracted;
  Values gradients(2);
  if (request.needed[0]) {
    gradients[0] =
        transpose_a ? MatMul(b, dc, {batch, n, transpose_b, true}) : MatMul(dc, b, {batch, n, false, !transpose_b});
  }
  if (request.needed[1]) {
    gradients[1] =
        transpose_b ? MatMul(dc, a, {batch, m, true, transpose_a}) : MatMul(a, dc, {batch, m, !transpose_a, false});
  }
  return gradients;
}

ShardingRule Describe(Op op) {
  const MatMulDims dims = MatMulAttributes(op);
  const DimGroups left = GroupDims(op.operand(0).shape(), dims, 0);
  ShardingRule rule;
  const auto batch = rule.AddFactors(left.batch);
  const auto m = rule.AddFactors(left.free);
  const auto n = rule.AddFactors(GroupDims(op.operand(1).shape(), dims, 1).free);
  const auto k = rule.AddFactors(left.contracted, FactorKind::kReduction);
  rule.operands = {dims.transpose_a ? Joined(batch, k, m) : Joined(batch, m, k),
                   dims.transpose_b ? Joined(batch, n, k) : Joined(batch, k, n)};
  rule.results = {Joined(batch, m, n)};
  rule.linear = {{0}, {1}};
  return rule;
}

Kernel PrepareMatMul(const KernelSetup& setup) {
  const std::optional<Product> product = PlanProduct(setup);
  if (!product) return nullptr;
  setup.set_workspace_bytes(product->workspace_bytes);
  return [run = product->run](const Launch& launch) { run(launch, launch.result(), launch.workspace(), nullptr); };
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddOp(registrar, "matmul", "Matrix products, over any number of batch and contracted dimensions.",
                tandem::Infer);
  tandem::AddGradient(registrar, "matmul", tandem::Differentiate);
  tandem::AddShardingRule(registrar, "matmul", tandem::Describe);
  tandem::AddKernel(registrar, "cpu", "matmul", tandem::PrepareMatMul, TDM_KERNEL_ACCEPTS_STRIDES);
}
