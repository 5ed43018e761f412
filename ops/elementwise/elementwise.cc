// The elementwise ops, with their type rules and sharding rules.
#include "ops/elementwise/elementwise.h"

#include <cmath>
#include <vector>

#include "ops/common/broadcast.h"
#include "ops/common/checks.h"
#include "tandem/op_definition.h"
#include "tandem/sharding_rule.h"

namespace tandem {
namespace {

Shape BroadcastOperands(Op op) {
  Shape shape;
  for (const Value operand : op.operands()) shape = BroadcastShapes(shape, operand.shape());
  return shape;
}

// The operands' common element type, and the shape that they broadcast to.
Type CommonType(Op op, int operands) {
  RequireOperands(op, operands);
  return {CommonDType(op.operands()), BroadcastOperands(op)};
}

template <int kOperands>
Types FloatTypes(Op op) {
  const Type type = CommonType(op, kOperands);
  RequireFloat(type.dtype);
  return {type};
}

template <int kOperands>
Types NumberTypes(Op op) {
  const Type type = CommonType(op, kOperands);
  Require(type.dtype != DType::kBool, "expected numbers, but got bool; cast it first, or use and, or and not");
  return {type};
}

template <int kOperands>
Types BoolTypes(Op op) {
  const Type type = CommonType(op, kOperands);
  Require(type.dtype == DType::kBool, "expected bool, but got ", type.dtype, "; compare or cast it first");
  return {type};
}

Types AffineTypes(Op op) {
  Types types = NumberTypes<1>(op);
  const Affine affine = AffineAttributes(op);
  for (const double constant : {affine.scale, affine.bias}) {
    Require(IsFloat(types[0].dtype) || (constant == std::trunc(constant) && std::abs(constant) < 0x1p63), constant,
            " is not a 64-bit integer, but the operand is ", types[0], "; cast it to a floating-point type first");
  }
  return types;
}

Types ComparisonTypes(Op op) { return {{DType::kBool, CommonType(op, 2).shape}}; }

Types IdentityTypes(Op op) { return {CommonType(op, 1)}; }

Types CastTypes(Op op) { return {{op.get<DType>("dtype"), CommonType(op, 1).shape}}; }

Types SelectTypes(Op op) {
  RequireOperands(op, 3);
  Require(op.operand(0).dtype() == DType::kBool, "the condition must be bool, not ", op.operand(0).dtype());
  return {{CommonDType({op.operand(1), op.operand(2)}), BroadcastOperands(op)}};
}

// See ShardingRule::linear.
std::vector<std::vector<int>> LinearOperands(Op op) {
  if (op.is("add") || op.is("sub")) return {{0, 1}};
  if (op.is("mul")) return {{0}, {1}};
  if (op.is("select")) return {{1, 2}};
  if (op.is("gelu_grad") || op.is("gelu_erf_grad")) return {{1}};
  const DType from = op.operand(0).dtype();
  const DType to = op.result().dtype();
  // Whatever rounds an addend more coarsely than its own type does is not linear.
  const bool widens = from == to || (IsFloat(from) && IsFloat(to) && SizeOf(to) > SizeOf(from));
  if (op.is("neg") || op.is("opaque") || op.is("stop_gradient") || (op.is("cast") && widens) ||
      (op.is("div") && IsFloat(from)) || (op.is("scale") && AffineAttributes(op).bias == 0)) {
    return {{0}};
  }
  return {};
}

ShardingRule ElementwiseRule(Op op) {
  ShardingRule rule = BroadcastRule(op);
  rule.linear = LinearOperands(op);
  return rule;
}

struct Definition {
  const char* name;
  const char* summary;
  Types (*types)(Op);
  Kernel (*kernel)(const KernelSetup&) = LoopKernel;
  uint32_t flags = TDM_OP_ELEMENTWISE;
};

constexpr Definition kDefinitions[] = {
    {"neg", "-x.", NumberTypes<1>},
    {"abs", "|x|.", NumberTypes<1>},
    {"exp", "e to the power of x.", FloatTypes<1>},
    {"log", "The natural logarithm.", FloatTypes<1>},
    {"sqrt", "The square root.", FloatTypes<1>},
    {"rsqrt", "1 / sqrt(x).", FloatTypes<1>},
    {"tanh", "The hyperbolic tangent.", FloatTypes<1>},
    {"sin", "The sine.", FloatTypes<1>},
    {"cos", "The cosine.", FloatTypes<1>},
    {"erf", "The error function.", FloatTypes<1>},
    {"floor", "The greatest whole number that is not above x.", FloatTypes<1>},
    {"sigmoid", "1 / (1 + exp(-x)).", FloatTypes<1>},
    {"relu", "maximum(x, 0).", NumberTypes<1>},
    {"silu", "x * sigmoid(x).", FloatTypes<1>},
    {"gelu", "GELU, in its tanh approximation.", FloatTypes<1>},
    {"gelu_grad", "The second operand times the slope of gelu at the first.", FloatTypes<2>},
    {"gelu_erf", "GELU, by the error function.", FloatTypes<1>},
    {"gelu_erf_grad", "The second operand times the slope of gelu_erf at the first.", FloatTypes<2>},
    {"add", "a + b. Integers wrap round.", NumberTypes<2>},
    {"sub", "a - b. Integers wrap round.", NumberTypes<2>},
    {"mul", "a * b. Integers wrap round.", NumberTypes<2>},
    {"div", "a / b. Integers round towards zero, and give 0 if b is 0.", NumberTypes<2>},
    {"maximum", "The greater of two; NaN if either is.", NumberTypes<2>},
    {"minimum", "The lesser of two; NaN if either is.", NumberTypes<2>},
    {"pow", "a to the power of b.", FloatTypes<2>},
    {"fmod", "What is left of a after taking b from it as often as can be. It has the sign of a.", FloatTypes<2>},
    {"scale", "`scale` * x + `bias`.", AffineTypes},
    {"increment", "x + `value`.", AffineTypes},
    {"equal", "a == b.", ComparisonTypes},
    {"less", "a < b.", ComparisonTypes},
    {"less_equal", "a <= b.", ComparisonTypes},
    {"and", "Whether both are true.", BoolTypes<2>},
    {"or", "Whether either is true.", BoolTypes<2>},
    {"not", "Whether x is false.", BoolTypes<1>},
    {"select", "The second operand where the first is true, and the third elsewhere.", SelectTypes},
    {"cast", "Converts to `dtype`. Floats saturate an integer type, and NaN gives 0.", CastTypes, CastKernel},
    {"stop_gradient", "The identity, with no gradient.", IdentityTypes, IdentityKernel},
    {"opaque", "The identity, but passes do not look through it.", IdentityTypes, IdentityKernel, 0},
};

}  // namespace

}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  for (const tandem::Definition& op : tandem::kDefinitions) {
    tandem::AddOp(registrar, op.name, op.summary, op.types, op.flags);
    tandem::AddShardingRule(registrar, op.name, tandem::ElementwiseRule);
    tandem::AddKernel(registrar, "cpu", op.name, op.kernel, TDM_KERNEL_ACCEPTS_STRIDES);
  }
  tandem::AddGradientsAndDecompositions(registrar);
}
