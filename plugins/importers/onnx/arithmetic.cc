// Elementwise ops: arithmetic, comparison, logic and activations.
#include <cmath>

#include "plugins/importers/onnx/node.h"

namespace tandem::importers::onnx_import {
namespace {

Value Call(const char* op, const Node& n) { return n.program.Create(op, n.all()).result(); }

// Combines any number of inputs, two at a time.
Value Chain(const char* op, const Node& n) {
  Value total = n[0];
  for (int i = 1; i < std::ssize(n.inputs); ++i) total = Build(op, total, {n[i]}).result();
  return total;
}

// For formulas of several steps, so that a 16-bit result is rounded once.
template <Value (*kFormula)(const Node&, Value)>
Value RoundedOnce(const Node& n) {
  Require(IsFloat(n[0].dtype()), "expected a floating-point input, but got ", n[0].type());
  return As(kFormula(n, Widened(n[0])), n[0].dtype());
}

Value IsNegative(Value x) { return Less(x, Scalar(x, 0)); }
Value IsPositive(Value x) { return Less(Scalar(x, 0), x); }

Value Round(const Node& /*n*/, Value x) { return RoundToEven(x); }

Value Sign(const Node& n) {
  const Value x = StopGradient(n[0]);
  const Value minus_one = Scalar(x, -1);
  const Value otherwise = Select(IsNegative(x), minus_one, x);
  const Value one = Scalar(x, 1);
  return Select(IsPositive(x), one, otherwise);
}

Value Mod(const Node& n) {
  const bool truncates = n.Flag("fmod");
  if (IsFloat(n[0].dtype())) {
    Require(truncates, "floating-point inputs need the attribute 'fmod' to be 1");
    return Call("fmod", n);
  }
  const Value rest = n[0] - n[0] / n[1] * n[1];
  if (truncates) return rest;
  const Value wraps_up = And(IsNegative(rest), Not(IsNegative(n[1])));
  const Value wraps = Or(wraps_up, And(IsPositive(rest), IsNegative(n[1])));
  return Select(wraps, rest + n[1], rest);
}

Value Power(const Node& n) {
  const Value x = n[0];
  const Op exponent = n[1].producer();
  if (exponent.is("constant") && n[1].type().elements() == 1 && n[1].rank() <= x.rank()) {
    const double power = exponent.get<Tensor>("value").at(0);
    if (power == 2) return x * x;
    if (power == 3) return x * x * x;
  }
  if (IsFloat(x.dtype()) && x.dtype() == n[1].dtype()) return Pow(x, n[1]);
  const Value base = As(x, DType::kF64);
  return As(Pow(base, n.Fold(As(n[1], DType::kF64))), x.dtype());
}

Value Clip(const Node& n) {
  Value x = n[0];
  if (n.optional(1)) x = Maximum(x, Shaped(n[1], {}));
  return n.optional(2) ? Minimum(x, Shaped(n[2], {})) : x;
}

Value IsInfinite(const Node& n) {
  // Nothing equals NaN.
  const Value above = Equal(n[0], Scalar(n[0], n.Flag("detect_positive") ? INFINITY : NAN));
  return Or(above, Equal(n[0], Scalar(n[0], n.Flag("detect_negative") ? -INFINITY : NAN)));
}

Value Convert(const Node& n, DType dtype) {
  // These concern only the 8-bit floats, which are refused.
  n.Flag("saturate");
  n.Choice("round_mode", {"up", "down", "nearest"});
  return As(n[0], dtype);
}

Value Cosh(const Node& /*n*/, Value x) {
  // So that it overflows only where the result does.
  const Value root = Exp(Abs(x) * 0.5);
  const Value rising = root * 0.5 * root;
  return rising + 0.25 / rising;
}

Value Sinh(const Node& n, Value x) {
  const Value cosh = Cosh(n, x);
  return Tanh(x) * cosh;
}

Value Tan(const Node& /*n*/, Value x) {
  const Value sine = Sin(x);
  return sine / Cos(x);
}

// x where it is positive, and alpha * (exp(x * rate) - 1) elsewhere.
Value ExponentialUnit(Value x, double alpha, double rate = 1) {
  const Value positive = IsPositive(x);
  const Value rest = Select(positive, Scalar(x, 0), x);
  return Select(positive, x, (Exp(rate == 1 ? rest : rest * rate) - 1) * alpha);
}

Value Elu(const Node& n, Value x) { return ExponentialUnit(x, n.get<double>("alpha")); }
Value Selu(const Node& n, Value x) { return Elu(n, x) * n.get<double>("gamma"); }
Value Celu(const Node& n, Value x) { return ExponentialUnit(x, n.get<double>("alpha"), 1 / n.get<double>("alpha")); }

Value Leaky(Value x, Value leak) { return Select(IsPositive(x), x, leak); }

Value UnitClip(Value x) {
  const Value above = Relu(x);
  return Minimum(above, Scalar(x, 1));
}
Value HardSigmoid(const Node& n, Value x) { return UnitClip(Scale(x, n.get<double>("alpha"), n.get<double>("beta"))); }
Value HardSwish(const Node& /*n*/, Value x) { return x * UnitClip(Scale(x, 1.0 / 6, 0.5)); }

// max(x, 0) + log(1 + small). The logarithm is corrected by what the sum lost, which may be all of `small`.
Value Softplus(const Node& /*n*/, Value x) {
  const Value small = Exp(-Abs(x));
  const Value sum = small + 1;
  const Value lost = StopGradient((small - (Opaque(sum) - 1)) / sum);
  const Value logarithm = Log(sum) + lost;
  return Maximum(x, Scalar(x, 0)) + logarithm;
}

Value Mish(const Node& n, Value x) { return x * Tanh(Softplus(n, x)); }
Value Softsign(const Node& /*n*/, Value x) { return x / (Abs(x) + 1); }

Value Swish(const Node& n, Value x) {
  const auto alpha = n.get<double>("alpha");
  return alpha == 1 ? Silu(x) : x * Sigmoid(x * alpha);
}

Value ThresholdedRelu(const Node& n, Value x) {
  const Value passes = Less(Scalar(x, n.get<double>("alpha")), x);
  return Select(passes, x, Scalar(x, 0));
}

Value Shrink(const Node& n, Value x) {
  const Value threshold = Scalar(x, n.get<double>("lambd"));
  const Value zero = Scalar(x, 0);
  const Value lowered = x - n.get<double>("bias");
  const Value otherwise = Select(Less(threshold, x), lowered, zero);
  const Value raised = x + n.get<double>("bias");
  return Select(Less(x, -threshold), raised, otherwise);
}

}  // namespace

Lowerings ArithmeticLowerings() {
  return {
      {"Abs", [](const Node& n) { return Call("abs", n); }},
      {"Add", [](const Node& n) { return Call("add", n); }},
      {"And", [](const Node& n) { return Call("and", n); }},
      {"Cast", [](const Node& n) { return Convert(n, ElementType(n.get<int64_t>("to"))); }},
      {"CastLike", [](const Node& n) { return Convert(n, n[1].dtype()); }},
      {"Ceil", [](const Node& n) { return -Floor(-n[0]); }},
      {"Celu", RoundedOnce<Celu>},
      {"Clip", Clip},
      {"Cos", [](const Node& n) { return Call("cos", n); }},
      {"Cosh", RoundedOnce<Cosh>},
      {"Div", [](const Node& n) { return Call("div", n); }},
      {"Elu", RoundedOnce<Elu>},
      {"Equal", [](const Node& n) { return Call("equal", n); }},
      {"Erf", [](const Node& n) { return Call("erf", n); }},
      {"Exp", [](const Node& n) { return Call("exp", n); }},
      {"Floor", [](const Node& n) { return Call("floor", n); }},
      {"Gelu", [](const Node& n) { return Call(n.Choice("approximate", {"none", "tanh"}) ? "gelu" : "gelu_erf", n); }},
      {"Greater", [](const Node& n) { return Less(n[1], n[0]); }},
      {"GreaterOrEqual", [](const Node& n) { return LessEqual(n[1], n[0]); }},
      {"HardSigmoid", RoundedOnce<HardSigmoid>},
      {"HardSwish", RoundedOnce<HardSwish>},
      {"Identity", [](const Node& n) { return n[0]; }},
      {"IsInf", IsInfinite},
      {"IsNaN", [](const Node& n) { return IsNan(n[0]); }},
      {"LeakyRelu", [](const Node& n) { return Leaky(n[0], n[0] * n.get<double>("alpha")); }},
      {"Less", [](const Node& n) { return Call("less", n); }},
      {"LessOrEqual", [](const Node& n) { return Call("less_equal", n); }},
      {"Log", [](const Node& n) { return Call("log", n); }},
      {"Max", [](const Node& n) { return Chain("maximum", n); }},
      {"Mean", [](const Node& n) { return Chain("add", n) / static_cast<double>(n.inputs.size()); }},
      {"Min", [](const Node& n) { return Chain("minimum", n); }},
      {"Mish", RoundedOnce<Mish>},
      {"Mod", Mod},
      {"Mul", [](const Node& n) { return Call("mul", n); }},
      {"Neg", [](const Node& n) { return Call("neg", n); }},
      {"Not", [](const Node& n) { return Call("not", n); }},
      {"Or", [](const Node& n) { return Call("or", n); }},
      {"Pow", Power},
      {"PRelu", [](const Node& n) { return Leaky(n[0], n[0] * n[1]); }},
      {"Reciprocal", [](const Node& n) { return 1 / n[0]; }},
      {"Relu", [](const Node& n) { return Call("relu", n); }},
      {"Round", RoundedOnce<Round>},
      {"Selu", RoundedOnce<Selu>},
      {"Shrink", RoundedOnce<Shrink>},
      {"Sigmoid", [](const Node& n) { return Call("sigmoid", n); }},
      {"Sign", Sign},
      {"Sin", [](const Node& n) { return Call("sin", n); }},
      {"Sinh", RoundedOnce<Sinh>},
      {"Softplus", RoundedOnce<Softplus>},
      {"Softsign", RoundedOnce<Softsign>},
      {"Sqrt", [](const Node& n) { return Call("sqrt", n); }},
      {"Sub", [](const Node& n) { return Call("sub", n); }},
      {"Sum", [](const Node& n) { return Chain("add", n); }},
      {"Swish", RoundedOnce<Swish>},
      {"Tan", RoundedOnce<Tan>},
      {"Tanh", [](const Node& n) { return Call("tanh", n); }},
      {"ThresholdedRelu", RoundedOnce<ThresholdedRelu>},
      {"Where", [](const Node& n) { return Call("select", n); }},
      {"Xor", [](const Node& n) { return Not(Equal(n[0], n[1])); }},
  };
}

}  // namespace tandem::importers::onnx_import
