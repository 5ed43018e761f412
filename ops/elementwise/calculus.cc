// The gradients of the elementwise ops, and the decompositions of the composite ones.
#include <numbers>

#include "ops/common/broadcast.h"
#include "ops/elementwise/elementwise.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"

namespace tandem {
namespace {

// An op, one of its operands, and the gradient of its result.
struct Step {
  Op op;
  int operand;
  Value dy;

  Value x() const { return op.operand(operand); }
  Value a() const { return op.operand(0); }
  Value b() const { return op.operand(1); }
  Value y() const { return op.result(); }
  Value zero() const { return Scalar(dy, 0); }
};

// No call has two arguments that build ops: the order in which they are evaluated would be the compiler's choice.

Value AbsGradient(const Step& s) {
  const Value zero = s.zero();
  const Value if_not_negative = Select(Less(zero, s.x()), s.dy, zero);
  const Value negative = Less(s.x(), zero);
  return Select(negative, -s.dy, if_not_negative);
}

Value ReluGradient(const Step& s) {
  const Value zero = s.zero();
  return Select(Less(zero, s.y()), s.dy, zero);
}

Value SiluGradient(const Step& s) {
  const Value sigmoid = Sigmoid(s.x());
  return s.dy * (sigmoid * (s.x() * (1 - sigmoid) + 1));
}

// Equal operands share the gradient evenly.
Value ExtremumGradient(const Step& s) {
  const Value tied = Equal(s.a(), s.b());
  const Value share = Select(tied, s.dy * 0.5, s.dy);
  const Value chosen = Equal(s.x(), s.y());
  return Select(chosen, share, s.zero());
}

// Where the formulas give 0 * inf, for an exponent or a base of 0, the function is flat.
Value PowGradient(const Step& s) {
  const Value zero = s.zero();
  const Value slope = s.operand == 0 ? s.b() * Pow(s.a(), s.b() - 1) : s.y() * Log(s.a());
  Value flat = Equal(s.operand == 0 ? s.b() : s.a(), zero);
  if (s.operand == 1) flat = And(flat, LessEqual(zero, s.b()));
  return s.dy * Select(flat, zero, slope);
}

Value SelectGradient(const Step& s) {
  const Value zero = s.zero();
  return s.operand == 1 ? Select(s.a(), s.dy, zero) : Select(s.a(), zero, s.dy);
}

Value ScaleGradient(const Step& s) {
  const double scale = AffineAttributes(s.op).scale;
  return scale == 1 ? s.dy : s.dy * scale;
}

struct Gradient {
  const char* op;
  // The operand's gradient, before it is summed over the dimensions that the operand was broadcast along.
  Value (*rule)(const Step&);
};

constexpr Gradient kGradients[] = {
    {"neg", [](const Step& s) { return -s.dy; }},
    {"abs", AbsGradient},
    {"exp", [](const Step& s) { return s.dy * s.y(); }},
    {"log", [](const Step& s) { return s.dy / s.x(); }},
    {"sqrt", [](const Step& s) { return s.dy / (s.y() * 2); }},
    {"rsqrt", [](const Step& s) { return s.dy * (s.y() / s.x() * -0.5); }},
    {"tanh", [](const Step& s) { return s.dy * (1 - s.y() * s.y()); }},
    {"sin", [](const Step& s) { return s.dy * Cos(s.x()); }},
    {"cos", [](const Step& s) { return s.dy * -Sin(s.x()); }},
    {"erf", [](const Step& s) { return s.dy * (Exp(-(s.x() * s.x())) * (2 * std::numbers::inv_sqrtpi)); }},
    {"sigmoid", [](const Step& s) { return s.dy * (s.y() * (1 - s.y())); }},
    {"relu", ReluGradient},
    {"silu", SiluGradient},
    {"gelu", [](const Step& s) { return Build("gelu_grad", s.x(), {s.dy}).result(); }},
    {"gelu_erf", [](const Step& s) { return Build("gelu_erf_grad", s.x(), {s.dy}).result(); }},
    {"add", [](const Step& s) { return s.dy; }},
    {"sub", [](const Step& s) { return s.operand == 0 ? s.dy : -s.dy; }},
    {"mul", [](const Step& s) { return s.dy * s.op.operand(1 - s.operand); }},
    {"div", [](const Step& s) { return s.operand == 0 ? s.dy / s.b() : s.dy * -(s.y() / s.b()); }},
    {"maximum", ExtremumGradient},
    {"minimum", ExtremumGradient},
    {"pow", PowGradient},
    {"fmod", [](const Step& s) { return s.operand == 0 ? s.dy : s.dy * ((s.y() - s.a()) / s.b()); }},
    {"scale", ScaleGradient},
    {"increment", ScaleGradient},
    {"select", SelectGradient},
    {"cast", [](const Step& s) { return Cast(s.dy, s.x().dtype()); }},
    {"opaque", [](const Step& s) { return s.dy; }},
};

Value GeluSigmoid(Value x) { return Sigmoid(x * Scale(x * x, kGeluCubic, kGeluLinear)); }

Value DecomposeGeluGrad(Op op) {
  const Value x = op.operand(0);
  const Value sigmoid = GeluSigmoid(x);
  const Value gate_slope = Scale(x * x, 3 * kGeluCubic, kGeluLinear);
  const Value sigmoid_slope = sigmoid * (1 - sigmoid);
  // Where the sigmoid is flat, the gate's slope may have overflowed.
  const Value zero = Scalar(x, 0);
  const Value flat = Equal(sigmoid_slope, zero);
  return op.operand(1) * (sigmoid + Select(flat, zero, sigmoid_slope * x * gate_slope));
}

Value NormalDistribution(Value x) { return Scale(Erf(x * kSqrtHalf), 0.5, 0.5); }

Value DecomposeGeluErfGrad(Op op) {
  const Value x = op.operand(0);
  const Value density = Exp(x * x * -0.5) * kNormalPeak;
  // Where the density vanishes, x may be infinite.
  const Value zero = Scalar(x, 0);
  const Value flat = Equal(density, zero);
  const Value rise = Select(flat, zero, x * density);
  return op.operand(1) * (NormalDistribution(x) + rise);
}

struct Decomposition {
  const char* op;
  Value (*rule)(Op);
};

constexpr Decomposition kDecompositions[] = {
    {"rsqrt", [](Op op) { return 1 / Sqrt(op.operand(0)); }},
    {"sigmoid", [](Op op) { return 1 / (Exp(-op.operand(0)) + 1); }},
    {"relu", [](Op op) { return Maximum(op.operand(0), Scalar(op.operand(0), 0)); }},
    {"silu", [](Op op) { return op.operand(0) * Sigmoid(op.operand(0)); }},
    {"gelu", [](Op op) { return op.operand(0) * GeluSigmoid(op.operand(0)); }},
    {"gelu_grad", DecomposeGeluGrad},
    {"gelu_erf", [](Op op) { return op.operand(0) * NormalDistribution(op.operand(0)); }},
    {"gelu_erf_grad", DecomposeGeluErfGrad},
    {"increment", [](Op op) { return op.operand(0) + AffineAttributes(op).bias; }},
};

}  // namespace

void AddGradientsAndDecompositions(Registrar& registrar) {
  for (const Gradient& gradient : kGradients) {
    AddGradient(registrar, gradient.op, [rule = gradient.rule](const GradientRequest& request) {
      Values gradients(request.needed.size());
      for (int i = 0; i < std::ssize(gradients); ++i) {
        const Step step{request.op, i, request.result_gradients[0]};
        if (request.needed[i]) gradients[i] = SumToShape(rule(step), step.x().shape());
      }
      return gradients;
    });
  }
  for (const char* flat : {"stop_gradient", "floor"}) {
    AddGradient(registrar, flat, [](const GradientRequest&) { return Values(); });
  }
  for (const Decomposition& decomposition : kDecompositions) {
    AddDecomposition(registrar, decomposition.op, [rule = decomposition.rule](Op op) { return Values{rule(op)}; });
  }
}

}  // namespace tandem
