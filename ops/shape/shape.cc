// The plugin's entry point, and the ops that only change strides: transpose and broadcast_to.
#include "ops/shape/shape.h"

#include <algorithm>
#include <vector>

#include "ops/common/broadcast.h"
#include "ops/common/copy.h"
#include "tandem/ops/shape.h"

namespace tandem {
namespace {

// Counted from the start.
Shape PermutationAttribute(Op op) {
  const auto given = op.get<Shape>("permutation");
  const int rank = op.operand(0).rank();
  Shape permutation;
  for (const int64_t axis : given) permutation.push_back(NormalizeAxis(axis, rank));
  for (int axis = 0; axis < rank; ++axis) {
    Require(std::ranges::count(permutation, axis) == 1, "the permutation ", given, " must name each of the ", rank,
            " axes once");
  }
  return permutation;
}

template <class Item>
std::vector<Item> Permuted(const std::vector<Item>& items, Op transpose) {
  std::vector<Item> permuted;
  for (const int64_t axis : PermutationAttribute(transpose)) permuted.push_back(items[axis]);
  return permuted;
}

Types TransposeTypes(Op op) {
  RequireOperands(op, 1);
  return {{op.operand(0).dtype(), Permuted(op.operand(0).shape(), op)}};
}

Kernel TransposeKernel(const KernelSetup& setup) {
  return ViewKernel(setup, {{0, Permuted(setup.strides(0), setup.op())}});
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

Kernel BroadcastKernel(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const Layout from{0, BroadcastStrides(setup.op().operand(0).shape(), setup.strides(0), type.shape)};
  // A shard often has nothing to stretch.
  if (setup.op().operand(0).type().elements() == type.elements()) return ViewKernel(setup, {from});
  return [copy = BlockCopy(type, from, {0, DenseStrides(type.shape)})](const Launch& launch) {
    copy(launch, launch.operand(0), launch.result());
  };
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
  AddShapeOp(registrar, {"transpose", "Puts the axes in the order of `permutation`.", TransposeTypes, TransposeKernel,
                         TransposeGradient, TransposeRule});
  AddShapeOp(registrar, {"broadcast_to", "Repeats elements to fill `shape`, in which -1 keeps the operand's dimension.",
                         BroadcastTypes, BroadcastKernel, BroadcastGradient, BroadcastToRule});
}

}  // namespace

void AddShapeOp(Registrar& registrar, const ShapeOp& op) {
  AddOp(registrar, op.name, op.summary, op.types);
  AddKernel(registrar, "cpu", op.name, op.kernel, TDM_KERNEL_ACCEPTS_STRIDES);
  AddGradient(registrar, op.name, op.gradient);
  AddShardingRule(registrar, op.name, op.sharding);
}

int AxisAttribute(Op op, int rank) { return NormalizeAxis(op.get<int64_t>("axis"), rank); }

}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddStrideOps(registrar);
  tandem::AddReshapes(registrar);
  tandem::AddPieces(registrar);
}
