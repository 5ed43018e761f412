// slice, pad, split and concat.
#include <numeric>

#include "ops/common/checks.h"
#include "ops/common/copy.h"
#include "ops/shape/shape.h"
#include "tandem/ops/creation.h"
#include "tandem/ops/shape.h"

namespace tandem {
namespace {

int64_t AddLengths(int64_t a, int64_t b) {
  if (a == kUnknownDim || b == kUnknownDim) return kUnknownDim;
  int64_t sum = 0;
  Require(!__builtin_add_overflow(a, b, &sum), "the lengths ", a, " and ", b, " add up to too many elements");
  return sum;
}

// Every axis but the op's own may be split.
ShardingRule OtherAxesRule(Op op) {
  ShardingRule rule;
  ShardingRule::TensorFactors factors(op.operand(0).rank());
  for (int axis = 0; axis < std::ssize(factors); ++axis) {
    if (axis != Axis(op)) factors[axis] = {rule.AddFactor(op.operand(0).dim(axis))};
  }
  rule.operands.assign(op.operand_count(), factors);
  rule.results.assign(op.result_count(), factors);
  rule.linear.emplace_back(op.operand_count());
  std::iota(rule.linear[0].begin(), rule.linear[0].end(), 0);
  return rule;
}

Types SliceTypes(Op op) {
  RequireOperands(op, 1);
  const int64_t length = op.operand(0).dim(Axis(op));
  const auto start = op.get<int64_t>("start");
  const auto stop = op.get<int64_t>("stop");
  Require(0 <= start && start <= stop && (length == kUnknownDim || stop <= length), "cannot take ", start, " to ", stop,
          " from axis ", Axis(op), " of ", op.operand(0).type(), ": 0 <= start <= stop <= its length must hold");
  return {WithLength(op, stop - start)};
}

Values SliceGradient(const GradientRequest& request) {
  const Op op = request.op;
  const int64_t after = op.operand(0).dim(Axis(op)) - op.get<int64_t>("stop");
  return {Pad(request.result_gradients[0], Axis(op), op.get<int64_t>("start"), after)};
}

Types PadTypes(Op op) {
  RequireOperands(op, 1);
  RequireNumber("value", PadValue(op));
  const auto before = op.get<int64_t>("before");
  const auto after = op.get<int64_t>("after");
  Require(before >= 0 && after >= 0, "cannot pad by ", before, " and ", after, "; use slice to remove elements");
  return {WithLength(op, AddLengths(op.operand(0).dim(Axis(op)), AddLengths(before, after)))};
}

Values PadGradient(const GradientRequest& request) {
  const Op op = request.op;
  const auto before = op.get<int64_t>("before");
  return {Slice(request.result_gradients[0], Axis(op), before, before + op.operand(0).dim(Axis(op)))};
}

ShardingRule PadRule(Op op) {
  ShardingRule rule = OtherAxesRule(op);
  if (PadValue(op) != Attr(0.0) && PadValue(op) != Attr(0)) rule.linear.clear();
  return rule;
}

Types SplitTypes(Op op) {
  RequireOperands(op, 1);
  const auto sizes = op.get<Shape>("sizes");
  Require(!sizes.empty(), "'sizes' is empty; give one size for each result");
  Types types;
  int64_t total = 0;
  for (const int64_t size : sizes) {
    Require(size >= 0, "'sizes' is ", sizes, ", but none may be negative");
    total = AddLengths(total, size);
    types.push_back(WithLength(op, size));
  }
  Require(Compatible(total, op.operand(0).dim(Axis(op))), "the sizes ", sizes, " do not add up to the length of axis ",
          Axis(op), " of ", op.operand(0).type());
  return types;
}

Values SplitGradient(const GradientRequest& request) {
  Values parts = request.result_gradients;
  for (int i = 0; i < std::ssize(parts); ++i) {
    if (!parts[i]) parts[i] = Zeros(request.op.program(), request.op.result(i).type());
  }
  return {Concat(parts, Axis(request.op))};
}

Types ConcatTypes(Op op) {
  Require(op.operand_count() > 0, "expected at least one operand");
  CommonDType(op.operands());
  const int axis = Axis(op);
  Type joined = WithLength(op, kUnknownDim);
  int64_t length = 0;
  for (const Value part : op.operands()) {
    const Shape shape = part.shape();
    Require(Compatible(shape, joined.shape), "cannot join ", part.type(), " to ", joined, " along axis ", axis,
            ": the other dimensions must be equal");
    length = AddLengths(length, shape[axis]);
    for (int i = 0; i < joined.rank(); ++i) {
      if (i != axis && shape[i] != kUnknownDim) joined.shape[i] = shape[i];
    }
  }
  joined.shape[axis] = length;
  return {joined};
}

Values ConcatGradient(const GradientRequest& request) {
  Shape sizes;
  for (const Value part : request.op.operands()) sizes.push_back(part.dim(Axis(request.op)));
  return Split(request.result_gradients[0], Axis(request.op), sizes);
}

}  // namespace

void AddPieces(Registrar& registrar) {
  AddShapeOp(registrar,
             {"slice", "The indices `start` to `stop` - 1 of an `axis`.", SliceTypes, SliceGradient, OtherAxesRule});
  AddShapeOp(registrar, {"pad", "Adds `before` and `after` elements of `value` at the ends of an `axis`.", PadTypes,
                         PadGradient, PadRule});
  AddShapeOp(registrar,
             {"split", "Cuts an `axis` into pieces of the given `sizes`.", SplitTypes, SplitGradient, OtherAxesRule});
  AddShapeOp(registrar, {"concat", "Joins the operands along an `axis`.", ConcatTypes, ConcatGradient, OtherAxesRule});
}

}  // namespace tandem
