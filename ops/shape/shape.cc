// The plugin's entry point, and the ops that only change strides: transpose and broadcast_to.
#include "ops/shape/shape.h"

#include "ops/common/broadcast.h"
#include "ops/shape/kernels.h"
#include "tandem/ops/shape.h"

namespace tandem {
namespace {

Types TransposeTypes(Op op) {
  RequireOperands(op, 1);
  return {{op.operand(0).dtype(), Permuted(op.operand(0).shape(), op)}};
}

Values TransposeGradient(const GradientRequest& request) {
  const Shape permutation = PermutationAttribute(request.op);
  Shape inverse(permutation.size());
  for (int i = 0; i < std::ssize(permutation); ++i) inverse[permutation[i]] = i;
  return {Transpose(request.result_gradients[0], inverse)};
}

ShardingRule TransposeRule(Op op) {
  ShardingRule rule;
  rule.operands = {rule.AddFactors(op.operand(0).shape())};
  rule.results = {Permuted(rule.operands[0], op)};
  rule.linear = {{0}};
  return rule;
}

Types BroadcastTypes(Op op) {
  RequireOperands(op, 1);
  const Type from = op.operand(0).type();
  const auto given = op.get<Shape>("shape");
  Type to{from.dtype, given};
  const int added = to.rank() - from.rank();
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < to.rank(); ++axis) {
    if (axis < added) {
      fits = given[axis] >= 0;
      continue;
    }
    const int64_t dim = from.shape[axis - added];
    if (given[axis] == kUnknownDim) to.shape[axis] = dim;
    fits = dim == 1 || Compatible(dim, given[axis]);
  }
  Require(fits, "cannot broadcast ", from, " to ", given, ": counted from the end, dimensions must be equal or 1");
  to.Validate();
  return {to};
}

Values BroadcastGradient(const GradientRequest& request) {
  return {SumToShape(request.result_gradients[0], request.op.operand(0).shape())};
}

ShardingRule BroadcastToRule(Op op) {
  ShardingRule rule = BroadcastRule(op);
  rule.linear = {{0}};
  return rule;
}

void AddStrideOps(Registrar& registrar) {
  AddShapeOp(registrar, {"transpose", "Puts the axes in the order of `permutation`.", TransposeTypes, TransposeGradient,
                         TransposeRule});
  AddShapeOp(registrar, {"broadcast_to", "Repeats elements to fill `shape`, in which -1 keeps the operand's dimension.",
                         BroadcastTypes, BroadcastGradient, BroadcastToRule});
}

}  // namespace

void AddShapeOp(Registrar& registrar, const ShapeOp& op) {
  AddOp(registrar, op.name, op.summary, op.types);
  AddGradient(registrar, op.name, op.gradient);
  AddShardingRule(registrar, op.name, op.sharding);
}

}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddStrideOps(registrar);
  tandem::AddReshapes(registrar);
  tandem::AddPieces(registrar);
  tandem::AddShapeKernels<tandem::BlockCopy, tandem::BlockFill>(
      [&](const auto&... kernel) { tandem::AddKernel(registrar, "cpu", kernel...); });
}
