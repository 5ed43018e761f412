// Elementwise ops. Operands have one element type, and broadcast as in NumPy.
#ifndef TANDEM_OPS_ELEMENTWISE_H_
#define TANDEM_OPS_ELEMENTWISE_H_

#include "tandem/ops/builder.h"
#include "tandem/ops/creation.h"

namespace tandem {

inline Value operator-(Operand x) { return Build("neg", x).result(); }
inline Value Abs(Operand x) { return Build("abs", x).result(); }
inline Value Exp(Operand x) { return Build("exp", x).result(); }
inline Value Log(Operand x) { return Build("log", x).result(); }
inline Value Sqrt(Operand x) { return Build("sqrt", x).result(); }
inline Value Rsqrt(Operand x) { return Build("rsqrt", x).result(); }
inline Value Tanh(Operand x) { return Build("tanh", x).result(); }
inline Value Sin(Operand x) { return Build("sin", x).result(); }
inline Value Cos(Operand x) { return Build("cos", x).result(); }
inline Value Erf(Operand x) { return Build("erf", x).result(); }
inline Value Floor(Operand x) { return Build("floor", x).result(); }
inline Value Sigmoid(Operand x) { return Build("sigmoid", x).result(); }
inline Value Relu(Operand x) { return Build("relu", x).result(); }
inline Value Silu(Operand x) { return Build("silu", x).result(); }
// The tanh approximation, as in GPT-2.
inline Value Gelu(Operand x) { return Build("gelu", x).result(); }
// The exact form, as in BERT.
inline Value GeluErf(Operand x) { return Build("gelu_erf", x).result(); }

inline Value operator+(Operand a, Value b) { return Build("add", a, {b}).result(); }
inline Value operator-(Operand a, Value b) { return Build("sub", a, {b}).result(); }
inline Value operator*(Operand a, Value b) { return Build("mul", a, {b}).result(); }
inline Value operator/(Operand a, Value b) { return Build("div", a, {b}).result(); }
inline Value Maximum(Operand a, Value b) { return Build("maximum", a, {b}).result(); }
inline Value Minimum(Operand a, Value b) { return Build("minimum", a, {b}).result(); }
inline Value Pow(Operand a, Value b) { return Build("pow", a, {b}).result(); }

// These give bool.
inline Value Equal(Operand a, Value b) { return Build("equal", a, {b}).result(); }
inline Value Less(Operand a, Value b) { return Build("less", a, {b}).result(); }
inline Value LessEqual(Operand a, Value b) { return Build("less_equal", a, {b}).result(); }
inline Value And(Operand a, Value b) { return Build("and", a, {b}).result(); }
inline Value Or(Operand a, Value b) { return Build("or", a, {b}).result(); }
inline Value Not(Operand x) { return Build("not", x).result(); }

inline Value Select(Operand condition, Value if_true, Value if_false) {
  return Build("select", condition, {if_true, if_false}).result();
}
inline Value Cast(Operand x, DType dtype) { return Build("cast", x, {}, {{"dtype", dtype}}).result(); }

// scale * x + bias.
inline Value Scale(Operand x, double scale, double bias = 0) {
  return Build("scale", x, {}, {{"scale", scale}, {"bias", bias}}).result();
}
inline Value operator*(Operand x, double factor) { return Scale(x, factor); }
inline Value operator*(double factor, Operand x) { return Scale(x, factor); }
inline Value operator+(Operand x, double addend) { return Scale(x, 1, addend); }
inline Value operator+(double addend, Operand x) { return Scale(x, 1, addend); }
inline Value operator-(Operand x, double subtrahend) { return Scale(x, 1, -subtrahend); }
inline Value operator-(double minuend, Operand x) { return Scale(x, -1, minuend); }
inline Value operator/(Operand x, double divisor) { return x / Scalar(x, divisor); }
inline Value operator/(double dividend, Operand x) { return Operand(Scalar(x, dividend), x.at) / x; }

// Adds `step` in place: see Rebind.
inline Value Increment(Value& x, double step = 1, Location at = Location::Here()) {
  Rebind(x, Build("increment", {x, at}, {}, {{"value", step}}).result());
  return x;
}

// The identity, but passes do not look through it.
inline Value Opaque(Operand x) { return Build("opaque", x).result(); }
// The identity, with no gradient.
inline Value StopGradient(Operand x) { return Build("stop_gradient", x).result(); }

}  // namespace tandem

#endif  // TANDEM_OPS_ELEMENTWISE_H_
