// top_k, one_hot and route, which decide where tokens go. Their tensors are small, so they run as their decompositions.
#include "ops/experts/experts.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/experts.h"
#include "tandem/ops/indexing.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/sharding_rule.h"

namespace tandem::experts {
namespace {

void RequireIds(const char* role, Value ids) {
  Require(ids.dtype() == DType::kI32 || ids.dtype() == DType::kI64, role, " must be i32 or i64, not ", ids.type(),
          "; cast them");
}

// The first `count` dimensions of all the op's tensors go together, and the others stay whole.
ShardingRule SplitLeading(Op op, int count) {
  const Shape shape = op.operand(0).shape();
  ShardingRule rule;
  const auto leading = rule.AddFactors(Shape(shape.begin(), shape.begin() + count));
  rule.operands.emplace_back(leading).resize(shape.size());
  for (const Value result : op.results()) rule.results.emplace_back(leading).resize(result.rank());
  return rule;
}

Types InferTopK(Op op) {
  RequireOperands(op, 1);
  Type type = op.operand(0).type();
  Require(type.rank() > 0, "expected at least one dimension, but got ", type);
  const auto k = op.get<int64_t>("k");
  Require(k >= 0 && (type.shape.back() == kUnknownDim || k <= type.shape.back()),
          "'k' must be from 0 to the length of the last axis of ", type, ", not ", k);
  type.shape.back() = k;
  return {type, {DType::kI64, type.shape}};
}

Values DecomposeTopK(Op op) {
  const Value x = op.operand(0);
  const Value indices = Slice(ArgSort(x, -1, /*descending=*/true), -1, 0, op.get<int64_t>("k"));
  return {GatherAlong(x, indices, -1), indices};
}

Values DifferentiateTopK(const GradientRequest& request) {
  const Op op = request.op;
  return {ScatterAlong(Zeros(op.program(), op.operand(0).type()), op.result(1), request.result_gradients[0], -1)};
}

ShardingRule DescribeTopK(Op op) { return SplitLeading(op, op.operand(0).rank() - 1); }

Types InferOneHot(Op op) {
  RequireOperands(op, 1);
  RequireIds("the ids", op.operand(0));
  const auto depth = op.get<int64_t>("depth");
  Require(depth >= 0, "'depth' must be at least 0, not ", depth);
  Type type{op.get<DType>("dtype", DType::kF32), op.operand(0).shape()};
  type.shape.push_back(depth);
  return {type};
}

// Unlike a comparison with each place, a scatter refuses an id that is out of range.
Values DecomposeOneHot(Op op) {
  const Type type = op.result().type();
  const Value ids = Unsqueeze(op.operand(0), -1);
  const Value zeros = Zeros(op.program(), type);
  return {ScatterAlong(zeros, ids, Ones(op.program(), {type.dtype, ids.shape()}), -1)};
}

ShardingRule DescribeOneHot(Op op) { return SplitLeading(op, op.operand(0).rank()); }

Types InferRoute(Op op) {
  RequireOperands(op, 1);
  const Value choices = op.operand(0);
  RequireIds("the choices", choices);
  Require(choices.rank() >= 2, "the choices must be [batch, tokens..., k], not ", choices.type());
  const auto experts = op.get<int64_t>("experts");
  Require(experts >= 1 && experts % GroupsOf(op) == 0, "'experts' must be a positive multiple of the ", GroupsOf(op),
          " 'groups', not ", experts);
  Type{DType::kI64, {GroupsOf(op), CapacityOf(op, choices)}}.Validate();
  return {{DType::kI64, choices.shape()}, {DType::kI64, {choices.dim(0), experts}}};
}

Values DecomposeRoute(Op op) {
  const int64_t batch = op.operand(0).dim(0);
  const auto experts = op.get<int64_t>("experts");
  const int64_t groups = GroupsOf(op);
  const int64_t per_group = experts / groups;
  const Value ids = Reshape(Cast(op.operand(0), DType::kI64), {batch, ElementsPerRow(op.operand(0))});
  const auto number = [&](int64_t value) { return Scalar(ids, static_cast<double>(value)); };
  const Value capacity = number(CapacityOf(op, op.operand(0)));

  // Where each expert's rows would start and end in its group's buffer, if that had no end.
  const Value chosen = OneHot(ids, experts, DType::kI64);
  const Value wanted = Sum(chosen, {1});
  const Value ends = Reshape(CumSum(Reshape(wanted, {batch, groups, per_group}), 2), {batch, experts});
  const Value starts = ends - wanted;

  // An expert's rows keep the order of the choices.
  const Value ordinals = Squeeze(GatherAlong(CumSum(chosen, 1), Unsqueeze(ids, 2), 2), 2);
  const Value places = GatherAlong(starts, ids, 1) + ordinals - number(1);
  const Value slots = Select(Less(places, capacity), ids / number(per_group) * capacity + places, number(-1));
  return {Reshape(slots, op.operand(0).shape()), Minimum(ends, capacity) - Minimum(starts, capacity)};
}

ShardingRule DescribeRoute(Op op) { return SplitLeading(op, 1); }

}  // namespace

void AddRoutingOps(Registrar& registrar) {
  AddOp(registrar, "top_k", "The `k` greatest elements along the last axis, and their indices.", InferTopK);
  AddDecomposition(registrar, "top_k", DecomposeTopK);
  AddGradient(registrar, "top_k", DifferentiateTopK);
  AddShardingRule(registrar, "top_k", DescribeTopK);

  AddOp(registrar, "one_hot", "For each id, `depth` elements of which that one is 1 and the rest are 0.", InferOneHot);
  AddDecomposition(registrar, "one_hot", DecomposeOneHot);
  AddShardingRule(registrar, "one_hot", DescribeOneHot);

  AddOp(registrar, "route", "A slot in the experts' buffers for each choice, and each expert's count.", InferRoute);
  AddDecomposition(registrar, "route", DecomposeRoute);
  AddShardingRule(registrar, "route", DescribeRoute);
}

}  // namespace tandem::experts
