// grouped_matmul, in which each row of the buffers meets its own expert's matrix, and its gradient by the matrices.
#include "ops/common/checks.h"
#include "ops/experts/experts.h"
#include "ops/nn/composite.h"
#include "tandem/ops/experts.h"
#include "tandem/ops/indexing.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::experts {
namespace {

bool IsTransposed(Op op) { return op.get<bool>("transpose_b", false); }

// A rank may hold no group at all.
int64_t ExpertsPerGroup(Op op) {
  const int64_t groups = op.operand(0).dim(1);
  return groups == 0 ? 1 : op.operand(2).dim(1) / groups;
}

// Checks the buffers and the counts, which are the first and the last operand, and gives the shape of the counts.
Shape CountsShape(Op op) {
  RequireOperands(op, 3);
  const Value buffers = op.operand(0);
  RequireFloat(buffers.dtype());
  Require(buffers.rank() == 4, "the buffers must be [batch, groups, capacity, width], not ", buffers.type());
  const Shape counts = RequireFits("the counts", op.operand(2), {DType::kI64, {buffers.dim(0), kUnknownDim}});
  const int64_t groups = buffers.dim(1);
  Require(!IsKnown({groups, counts[1]}) || groups * ExpertsPerGroup(op) == counts[1], "the ", counts[1],
          " experts of the counts do not part evenly among the ", groups, " groups of the buffers ", buffers.type());
  return counts;
}

Types InferGroupedMatMul(Op op) {
  const Shape counts = CountsShape(op);
  const Value x = op.operand(0);
  const int columns_axis = IsTransposed(op) ? 1 : 2;
  Shape wanted = {counts[1], x.dim(3), x.dim(3)};
  wanted[columns_axis] = kUnknownDim;
  const Shape w = RequireFits("the experts' matrices", op.operand(1), {x.dtype(), wanted});
  return {{x.dtype(), {counts[0], x.dim(1), x.dim(2), w[columns_axis]}}};
}

Types InferGroupedMatMulGrad(Op op) {
  const Shape counts = CountsShape(op);
  const Value a = op.operand(0);
  const Shape b =
      RequireFits("the second buffers", op.operand(1), {a.dtype(), {a.dim(0), a.dim(1), a.dim(2), kUnknownDim}});
  return {{a.dtype(), {counts[1], a.dim(3), b[3]}}};
}

// Gives bool[groups, experts of a group, B, capacity, 1]: whether a row of the buffers is that expert's.
Value Ownership(Op op) {
  const Shape shape = op.operand(0).shape();
  const Value by_group = Reshape(op.operand(2), {shape[0], shape[1], ExpertsPerGroup(op), 1, 1});
  const Value counts = Transpose(by_group, {1, 2, 0, 3, 4});
  const Value ends = CumSum(counts, 1);
  const Value places = Iota(op.program(), {DType::kI64, {shape[2], 1}}, 0);
  return And(LessEqual(ends - counts, places), Less(places, ends));
}

// [B, groups, capacity, H] -> [groups, 1, B, capacity, H].
Value ByGroup(Value buffers) { return Unsqueeze(Transpose(buffers, {1, 0, 2, 3}), 1); }

// Every expert multiplies its group's whole buffer, and keeps its own rows.
Values DecomposeGroupedMatMul(Op op, const Values& operands) {
  const Shape x = operands[0].shape();
  const int64_t per_group = ExpertsPerGroup(op);
  const Value copies = BroadcastTo(ByGroup(operands[0]), {x[1], per_group, x[0], x[2], x[3]});
  const Value w = Reshape(operands[1], {x[1], per_group, operands[1].dim(1), operands[1].dim(2)});
  const Value products = MatMul(copies, w, {.batch_dims = 2, .transpose_b = IsTransposed(op)});
  const Value is_own = Ownership(op);
  return {Transpose(Sum(Select(is_own, products, Scalar(products, 0)), {1}), {1, 0, 2, 3})};
}

// Both factors are masked, since zero times another expert's NaN would be NaN.
Values DecomposeGroupedMatMulGrad(Op op, const Values& operands) {
  const Value is_own = Ownership(op);
  const Value zero = Scalar(operands[0], 0);
  const Value a = Select(is_own, ByGroup(operands[0]), zero);
  const Value b = Select(is_own, ByGroup(operands[1]), zero);
  return {Reshape(MatMul(a, b, {.batch_dims = 2, .contract_dims = 2, .transpose_a = true}), op.result().shape())};
}

Values DifferentiateGroupedMatMul(const GradientRequest& request) {
  const Op op = request.op;
  const Value x = op.operand(0);
  const Value counts = op.operand(2);
  const Value dy = request.result_gradients[0];
  const bool is_transposed = IsTransposed(op);
  Values gradients(2);
  if (request.needed[0]) gradients[0] = GroupedMatMul(dy, op.operand(1), counts, !is_transposed);
  if (request.needed[1]) {
    gradients[1] = Build("grouped_matmul_grad", is_transposed ? dy : x, {is_transposed ? x : dy, counts}).result();
  }
  return gradients;
}

Values DifferentiateGroupedMatMulGrad(const GradientRequest& request) {
  const Op op = request.op;
  const Value dw = request.result_gradients[0];
  Values gradients(2);
  if (request.needed[0]) gradients[0] = GroupedMatMul(op.operand(1), dw, op.operand(2), /*transpose_b=*/true);
  if (request.needed[1]) gradients[1] = GroupedMatMul(op.operand(0), dw, op.operand(2));
  return gradients;
}

// The experts split only between groups, so that a rank has the matrices for the buffers that it has.
ShardingRule DescribeGrouped(Op op) {
  const bool is_grad = op.is("grouped_matmul_grad");
  const Shape x = op.operand(0).shape();
  ShardingRule rule;
  const int group = rule.AddFactor(x[1]);
  const std::vector<int> expert = {group, rule.AddFactor(ExpertsPerGroup(op), FactorKind::kWhole)};
  const int batch = rule.AddFactor(x[0], is_grad ? FactorKind::kReduction : FactorKind::kPassThrough);
  const int k = rule.AddFactor(x[3], is_grad ? FactorKind::kPassThrough : FactorKind::kReduction);
  const int n = rule.AddFactor(op.result().dim(-1));
  const ShardingRule::TensorFactors before = {{batch}, {group}, {}, {k}};
  const ShardingRule::TensorFactors after = {{batch}, {group}, {}, {n}};
  ShardingRule::TensorFactors matrices = {expert, {k}, {n}};
  if (!is_grad && IsTransposed(op)) std::swap(matrices[1], matrices[2]);
  rule.operands = {before, is_grad ? after : matrices, {{batch}, expert}};
  rule.results = {is_grad ? matrices : after};
  rule.linear = {{0}, {1}};
  return rule;
}

}  // namespace

void AddGroupedMatMulOps(Registrar& registrar) {
  AddComposite(registrar, {"grouped_matmul", "Multiplies each row of the experts' buffers by its own expert's matrix.",
                           InferGroupedMatMul, DecomposeGroupedMatMul, DescribeGrouped, PrepareGroupedMatMul<float>,
                           PrepareGroupedMatMul<double>, DifferentiateGroupedMatMul});
  AddComposite(registrar,
               {"grouped_matmul_grad", "The gradient of grouped_matmul by the experts' matrices.",
                InferGroupedMatMulGrad, DecomposeGroupedMatMulGrad, DescribeGrouped, PrepareGroupedMatMulGrad<float>,
                PrepareGroupedMatMulGrad<double>, DifferentiateGroupedMatMulGrad});
}

}  // namespace tandem::experts
