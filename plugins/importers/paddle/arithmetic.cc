// Elementwise ops and their gradients.
#include <cmath>

#include "plugins/importers/paddle/node.h"

namespace tandem::importers::paddle_import {
namespace {

Value Clamped(Value x, double low, double high) { return Minimum(Maximum(x, Scalar(x, low)), Scalar(x, high)); }

Value ZeroUnless(Value condition, Value x) { return Select(condition, x, Scalar(x, 0)); }

Value IsBetween(Value x, double low, double high) { return And(Less(Scalar(x, low), x), Less(x, Scalar(x, high))); }

// Sums a gradient over the axes along which `like` was broadcast.
Value Unbroadcast(Value gradient, Value like) {
  Require(Broadcast(gradient.shape(), like.shape()) == gradient.shape(), "cannot sum ", gradient.type(), " to ",
          like.type());
  const Shape aligned = Joined(Shape(gradient.rank() - like.rank(), 1), like.shape());
  Shape axes;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (aligned[axis] != gradient.dim(axis)) axes.push_back(axis);
  }
  return Shaped(axes.empty() ? gradient : Sum(gradient, axes, true), like.shape());
}

// The gradients of both operands of a binary op, from those at every element of its result.
Values BinaryGradients(const Node& n, Value first, Value second) {
  n.Expect("axis", -1);
  return {n.wants(0) ? Unbroadcast(first, n[0]) : Value(), n.wants(1) ? Unbroadcast(second, n[1]) : Value()};
}

template <Value (*kApply)(Operand, Value)>
Value Binary(const Node& n) {
  n.Expect("axis", -1);
  return kApply(n[0], n[1]);
}

template <Value (*kApply)(Operand)>
Value Unary(const Node& n) {
  return kApply(n[0]);
}

// As in Python, a remainder has the sign of the divisor.
Value Remainder(const Node& n) {
  const Value b = n[1];
  const Value truncated = IsFloat(b.dtype()) ? Build("fmod", n[0], {b}).result() : n[0] - n[0] / b * b;
  const Value zero = Scalar(b, 0);
  const Value has_other_sign = Select(Less(b, zero), Less(zero, truncated), Less(truncated, zero));
  return Select(has_other_sign, truncated + b, truncated);
}

Value FloorDivide(const Node& n) {
  Require(IsInteger(n[0].dtype()), "only integers are supported, not ", n[0].type());
  return (n[0] - Remainder(n)) / n[1];
}

// Paddle converts the factor and the bias to the operand's type.
Value ScaleAndShift(const Node& n) {
  const auto converted = [&](double number) { return IsFloat(n[0].dtype()) ? number : std::trunc(number); };
  const double bias = converted(n.get<double>("bias"));
  const bool adds_last = n.get<bool>("bias_after_scale");
  const Value shifted = adds_last || bias == 0 ? n[0] : n[0] + bias;
  if (n[1].producer().is("fill_constant")) return Scale(shifted, converted(n.Number(1)), adds_last ? bias : 0);
  const Value scaled = shifted * n.ScalarOperand(1, shifted.dtype());
  return adds_last && bias != 0 ? scaled + bias : scaled;
}

Value Power(const Node& n) {
  const auto exponent = n.get<double>("y");
  return exponent == 2 ? n[0] * n[0] : Pow(n[0], Scalar(n[0], exponent));
}

Value AddAll(const Node& n) {
  Value total;
  for (const Value term : n.list(0)) {
    Require(term.shape() == n.list(0)[0].shape(), "its terms must have one shape");
    total = total ? total + term : term;
  }
  return total;
}

Value Clip(const Node& n) {
  const Value x = n[0];
  return Minimum(Maximum(x, n.ScalarOperand(1, x.dtype())), n.ScalarOperand(2, x.dtype()));
}

Value ClipGradient(const Node& n) {
  const Value x = n[0];
  return ZeroUnless(And(LessEqual(n.ScalarOperand(2, x.dtype()), x), LessEqual(x, n.ScalarOperand(3, x.dtype()))),
                    n[1]);
}

Value LeakyRelu(const Node& n) {
  return Select(Less(n[0], Scalar(n[0], 0)), n[0] * n.get<double>("negative_slope"), n[0]);
}

Value HardSigmoid(const Node& n) { return Clamped(Scale(n[0], n.get<double>("slope"), n.get<double>("offset")), 0, 1); }

Value HardSigmoidGradient(const Node& n) {
  n.Ignore("offset");
  return ZeroUnless(IsBetween(n[0], 0, 1), n[1] * n.get<double>("slope"));
}

Value HardSwishGradient(const Node& n) {
  const Value x = n[0];
  const Value inner = ZeroUnless(Less(Scalar(x, -3), x), n[1] * Scale(x, 1.0 / 3, 0.5));
  return Select(Less(x, Scalar(x, 3)), inner, n[1]);
}

// With one operand, its last axis holds the gate and then the values.
Values GateAndValues(const Node& n) {
  if (n.optional(1)) return {n[0], n[1]};
  return Split(n[0], -1, {n[0].dim(-1) / 2, n[0].dim(-1) / 2});
}

Value SwiGlu(const Node& n) {
  const Values parts = GateAndValues(n);
  return Silu(parts[0]) * parts[1];
}

Values SwiGluGradient(const Node& n) {
  const Values parts = GateAndValues(n);
  const Value sigmoid = Sigmoid(parts[0]);
  const Value silu = parts[0] * sigmoid;
  const Values gradients = {n[2] * parts[1] * (sigmoid + silu * (1 - sigmoid)), n[2] * silu};
  return n.optional(1) ? gradients : Values{Concat(gradients, -1)};
}

Values WhereGradient(const Node& n) {
  return {Unbroadcast(ZeroUnless(n[0], n[3]), n[1]), Unbroadcast(ZeroUnless(Not(n[0]), n[3]), n[2])};
}

Values DivideGradient(const Node& n) {
  const Value quotient = n[3] / n[1];
  return BinaryGradients(n, quotient, -(quotient * (n.optional(2) ? n[2] : n[0] / n[1])));
}

Value MaskedFill(const Node& n) { return Select(n[1], n.ScalarOperand(2, n[0].dtype()), n[0]); }

Values MaskedFillGradient(const Node& n) {
  return {Unbroadcast(ZeroUnless(Not(n[1]), n[3]), n[0]),
          n.wants(1) ? Unbroadcast(ZeroUnless(n[1], n[3]), n[2]) : Value()};
}

Value Truth(const Node& n, int operand) { return As(n[operand], DType::kBool); }

// Python's operators on masks become bitwise ops.
Value Mask(const Node& n, int operand) {
  if (n[operand].dtype() != DType::kBool)
    Fail(Code::kUnimplemented, "only bools are supported, not ", n[operand].type());
  return n[operand];
}

Value IsFinite(Value x) { return Not(IsNan(x - x)); }

}  // namespace

Lowerings ArithmeticLowerings() {
  using N = const Node&;
  const Variants in_place{.in_place = {0}};
  const Variants unary{.gradient_at = 1, .in_place = {0}};
  const Variants binary{.gradient_at = 2, .in_place = {0}};
  return {
      {"abs", 1, Unary<Abs>, unary},
      {"add", 2, Binary<(operator+)>, binary},
      {"add_n", 1, AddAll},
      {"bitwise_and", 2, [](N n) { return And(Mask(n, 0), Mask(n, 1)); }},
      {"bitwise_not", 1, [](N n) { return Not(Mask(n, 0)); }},
      {"bitwise_or", 2, [](N n) { return Or(Mask(n, 0), Mask(n, 1)); }},
      {"clip", 3, Clip, in_place},
      {"clip_grad", 4, ClipGradient},
      {"cos", 1, Unary<Cos>, unary},
      {"divide", 2, Binary<(operator/)>, in_place},
      {"divide_grad", 4, DivideGradient},
      {"elementwise_pow", 2, Binary<Pow>, {.gradient_at = 2}},
      {"equal", 2, Binary<Equal>},
      {"erf", 1, Unary<Erf>, unary},
      {"exp", 1, Unary<Exp>, in_place},
      {"exp_grad", 2, [](N n) { return n[1] * n[0]; }},
      {"floor", 1, Unary<Floor>, in_place},
      {"floor_divide", 2, FloorDivide},
      {"gelu", 1, [](N n) { return n.get<bool>("approximate") ? Gelu(n[0]) : GeluErf(n[0]); }, {.gradient_at = 1}},
      {"greater_equal", 2, [](N n) { return LessEqual(n[1], n[0]); }},
      {"greater_than", 2, [](N n) { return Less(n[1], n[0]); }},
      {"hardsigmoid", 1, HardSigmoid},
      {"hardsigmoid_grad", 2, HardSigmoidGradient},
      {"hardswish", 1, [](N n) { return n[0] * Clamped(n[0] + 3, 0, 6) / 6; }},
      {"hardswish_grad", 2, HardSwishGradient},
      {"isfinite", 1, [](N n) { return IsFinite(n[0]); }},
      {"isinf", 1, [](N n) { return Not(Or(IsFinite(n[0]), IsNan(n[0]))); }},
      {"isnan", 1, [](N n) { return IsNan(n[0]); }},
      {"leaky_relu", 1, LeakyRelu, unary},
      {"less_equal", 2, Binary<LessEqual>},
      {"less_than", 2, Binary<Less>},
      {"log", 1, Unary<Log>, unary},
      {"logical_and", 2, [](N n) { return And(Truth(n, 0), Truth(n, 1)); }},
      {"logical_not", 1, [](N n) { return Not(Truth(n, 0)); }},
      {"logical_or", 2, [](N n) { return Or(Truth(n, 0), Truth(n, 1)); }},
      {"masked_fill", 3, MaskedFill, in_place},
      {"masked_fill_grad", 4, MaskedFillGradient},
      {"maximum", 2, Binary<Maximum>, {.gradient_at = 2}},
      {"minimum", 2, Binary<Minimum>, {.gradient_at = 2}},
      {"multiply", 2, Binary<(operator*)>, binary},
      {"not_equal", 2, [](N n) { return Not(Equal(n[0], n[1])); }},
      {"pow", 1, Power, unary},
      {"reciprocal", 1, [](N n) { return 1 / n[0]; }, in_place},
      {"reciprocal_grad", 2, [](N n) { return -(n[1] * n[0] * n[0]); }},
      {"relu", 1, Unary<Relu>, in_place},
      {"relu_grad", 2, [](N n) { return ZeroUnless(Less(Scalar(n[0], 0), n[0]), n[1]); }},
      {"relu6", 1, [](N n) { return Clamped(n[0], 0, 6); }},
      {"relu6_grad", 2, [](N n) { return ZeroUnless(IsBetween(n[0], 0, 6), n[1]); }},
      {"remainder", 2, Remainder},
      {"rsqrt", 1, Unary<Rsqrt>, in_place},
      {"rsqrt_grad", 2, [](N n) { return n[1] * n[0] * n[0] * n[0] * -0.5; }},
      {"scale", 2, ScaleAndShift, in_place},
      {"sigmoid", 1, Unary<Sigmoid>, in_place},
      {"sigmoid_grad", 2, [](N n) { return n[1] * n[0] * (1 - n[0]); }},
      {"silu", 1, Unary<Silu>, in_place},
      {"silu_grad", 3, [](N n) { return n[2] * Sigmoid(n[0]) * (n[0] - n[1] + 1); }},
      {"sin", 1, Unary<Sin>, unary},
      {"sqrt", 1, Unary<Sqrt>, in_place},
      {"sqrt_grad", 2, [](N n) { return n[1] * 0.5 / n[0]; }},
      {"square", 1, [](N n) { return n[0] * n[0]; }, unary},
      {"subtract", 2, Binary<(operator-)>, binary},
      {"swiglu", 2, SwiGlu},
      {"swiglu_grad", 3, SwiGluGradient},
      {"swish", 1, Unary<Silu>, {.gradient_at = 1}},
      {"tanh", 1, Unary<Tanh>, in_place},
      {"tanh_grad", 2, [](N n) { return n[1] * (1 - n[0] * n[0]); }},
      {"where", 3, [](N n) { return Select(n[0], n[1], n[2]); }},
      {"where_grad", 4, WhereGradient},
  };
}

}  // namespace tandem::importers::paddle_import
