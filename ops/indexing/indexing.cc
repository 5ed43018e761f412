// gather, scatter, cumsum and arg_sort, with their type rules, gradients and sharding rules.
#include "tandem/ops/indexing.h"

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/indexing/analysis.h"
#include "ops/indexing/kernels.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

// Checks the first two operands, and gives the type of the elements that the indices point to.
Type IndexedType(Op op) {
  const Type indices = op.operand(1).type();
  Require(indices.dtype == DType::kI32 || indices.dtype == DType::kI64, "the indices must be i32 or i64, not ", indices,
          "; cast them");
  Type type = op.operand(0).type();
  const int axis = LineAxis(op);
  type.shape[axis] = kUnknownDim;
  Require(Compatible(type.shape, indices.shape), "the indices are ", indices, ", but apart from axis ", axis,
          " must have the shape of ", op.operand(0).type());
  for (int i = 0; i < type.rank(); ++i) type.shape[i] = std::max(type.shape[i], indices.shape[i]);
  return type;
}

Types GatherTypes(Op op) {
  RequireOperands(op, 2);
  return {IndexedType(op)};
}

Types ScatterTypes(Op op) {
  RequireOperands(op, 3);
  const Type updates = IndexedType(op);
  Require(Compatible(op.operand(2).type(), updates), "the updates must be ", updates, ", not ", op.operand(2).type());
  Require(ScatterReductionOf(op) == ScatterReduction::kReplace || updates.dtype != DType::kBool,
          "only the reduction 'replace' works on bool; cast it first");
  return {op.operand(0).type()};
}

Types CumSumTypes(Op op) {
  RequireOperands(op, 1);
  LineAxis(op);
  // An op has only the attributes that its type rule asks for.
  op.get("reverse", false);
  Require(op.operand(0).dtype() != DType::kBool, "cannot sum bool; cast it to an integer type first");
  return {op.operand(0).type()};
}

Types ArgSortTypes(Op op) {
  RequireOperands(op, 1);
  LineAxis(op);
  op.get("descending", false);
  return {{DType::kI64, op.operand(0).shape()}};
}

Values GatherGradient(const GradientRequest& request) {
  const Op op = request.op;
  const Value zeros = Zeros(op.program(), op.operand(0).type());
  return {ScatterAlong(zeros, op.operand(1), request.result_gradients[0], LineAxis(op), "sum")};
}

// Of updates that replace one element, only the last counts.
Value IsLastUpdate(Op op) {
  const Value order = Iota(op.program(), {DType::kI64, op.operand(1).shape()}, LineAxis(op));
  const Value none = Zeros(op.program(), {DType::kI64, op.operand(0).shape()});
  const Value last = ScatterAlong(none, op.operand(1), order, LineAxis(op));
  return Equal(GatherAlong(last, op.operand(1), LineAxis(op)), order);
}

Values ScatterGradient(const GradientRequest& request) {
  const Op op = request.op;
  const Value dy = request.result_gradients[0];
  const ScatterReduction reduction = ScatterReductionOf(op);
  if (reduction != ScatterReduction::kSum && reduction != ScatterReduction::kReplace) {
    Fail(Code::kUnimplemented, "only the reductions 'replace' and 'sum' have a gradient");
  }
  Values gradients = {dy, {}, {}};
  if (request.needed[2]) gradients[2] = GatherAlong(dy, op.operand(1), LineAxis(op));
  if (reduction == ScatterReduction::kSum) return gradients;
  const Value zeros = Zeros(op.program(), op.operand(2).type());
  if (request.needed[0]) gradients[0] = ScatterAlong(dy, op.operand(1), zeros, LineAxis(op));
  if (request.needed[2]) gradients[2] = Select(IsLastUpdate(op), gradients[2], zeros);
  return gradients;
}

Values CumSumGradient(const GradientRequest& request) {
  return {CumSum(request.result_gradients[0], LineAxis(request.op), !request.op.get("reverse", false))};
}

// Lines stay whole.
ShardingRule LineRule(Op op) {
  ShardingRule rule;
  ShardingRule::TensorFactors factors(op.operand(0).rank());
  for (int axis = 0; axis < std::ssize(factors); ++axis) {
    if (axis != LineAxis(op)) factors[axis] = {rule.AddFactor(op.operand(0).dim(axis))};
  }
  rule.operands.assign(op.operand_count(), factors);
  rule.results = {factors};
  if (op.is("gather") || op.is("cumsum")) rule.linear = {{0}};
  if (op.is("gather")) {
    rule.operands[1][LineAxis(op)] = {rule.AddFactor(op.operand(1).dim(LineAxis(op)))};
    rule.results = {rule.operands[1]};
  }
  return rule;
}

void AddLineOp(Registrar& registrar, const char* name, const char* summary, Types (*types)(Op),
               Kernel (*kernel)(const KernelSetup&), Values (*gradient)(const GradientRequest&)) {
  AddOp(registrar, name, summary, types);
  AddKernel(registrar, "cpu", name, kernel);
  AddShardingRule(registrar, name, LineRule);
  if (gradient != nullptr) AddGradient(registrar, name, gradient);
}

void AddIndexingOps(Registrar& registrar) {
  AddLineOp(registrar, "gather", "The elements at the given indices along an `axis`.", GatherTypes, GatherKernel,
            GatherGradient);
  AddLineOp(registrar, "scatter", "Applies updates at the given indices along an `axis`, with a `reduction`.",
            ScatterTypes, ScatterKernel, ScatterGradient);
  AddLineOp(registrar, "cumsum", "Running totals along an `axis`, from its end if `reverse`.", CumSumTypes,
            CumSumKernel, CumSumGradient);
  AddLineOp(registrar, "arg_sort", "The indices that sort an `axis` stably, in `descending` order or not.",
            ArgSortTypes, ArgSortKernel, nullptr);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) { tandem::AddIndexingOps(registrar); }
