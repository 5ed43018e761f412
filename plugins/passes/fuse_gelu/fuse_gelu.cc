// Recognises GELU, spelt out in either of its forms:
//
//   x / 2 * (1 + erf(x / sqrt(2)))                              =>    gelu_erf(x)
//   x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))     =>    gelu(x)
//
// Expressions are multiplied out and their coefficients compared, so the order of the ops does not matter.
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "plugins/passes/fusion/matching.h"
#include "tandem/ops/elementwise.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

// No spelling has more ops than this between x and the curve, or between the curve and the result.
constexpr int kMostSteps = 6;

// In x and the curve t, which is the erf or the tanh: [i][j] is the coefficient of t^i * x^j.
using Polynomial = std::array<std::array<double, 4>, 2>;

std::optional<Polynomial> Product(const Polynomial& a, const Polynomial& b) {
  Polynomial product = {};
  for (int left = 0; left < 8; ++left) {
    for (int right = 0; right < 8; ++right) {
      const double term = a[left / 4][left % 4] * b[right / 4][right % 4];
      if (term == 0) continue;
      if (left / 4 + right / 4 > 1 || left % 4 + right % 4 > 3) return std::nullopt;
      product[left / 4 + right / 4][left % 4 + right % 4] += term;
    }
  }
  return product;
}

// None unless `value` comes of x, t and constants in at most `steps` steps.
std::optional<Polynomial> Expand(Value value, Value x, Value t, int steps = kMostSteps) {
  if (value == x) return Polynomial{{{0, 1}, {}}};
  if (value == t) return Polynomial{{{}, {1}}};
  if (const std::optional<double> number = NumberIn(value)) return Polynomial{{{*number}, {}}};
  const Op op = value.producer();
  const std::optional<Linear> linear = AsLinear(value);
  if (steps == 0 || !(linear || op.is("add") || op.is("mul") || op.is("pow"))) return std::nullopt;
  std::optional<Polynomial> a = Expand(linear ? linear->x : op.operand(0), x, t, steps - 1);
  if (!a) return a;
  if (linear) {
    a = Product(*a, {{{linear->scale}, {}}});
    if (a) (*a)[0][0] += linear->bias;
    return a;
  }
  if (op.is("pow")) {
    const std::optional<double> power = NumberIn(op.operand(1));
    const std::optional<Polynomial> square = power == 2.0 || power == 3.0 ? Product(*a, *a) : std::nullopt;
    return square && power == 3.0 ? Product(*square, *a) : square;
  }
  const std::optional<Polynomial> b = Expand(op.operand(1), x, t, steps - 1);
  if (!b) return b;
  if (op.is("mul")) return Product(*a, *b);
  for (int i = 0; i < 8; ++i) (*a)[i / 4][i % 4] += (*b)[i / 4][i % 4];
  return a;
}

// Whether `value` is `wanted`, apart from the rounding of a few constants.
bool Equals(Value value, const Polynomial& wanted, Value x, Value t) {
  const std::optional<Polynomial> found = Expand(value, x, t);
  const double tolerance = value.dtype() == DType::kF64 ? 1e-15 : 3e-7;
  for (int i = 0; found && i < 8; ++i) {
    if (!(std::abs((*found)[i / 4][i % 4] - wanted[i / 4][i % 4]) <= tolerance * wanted[i / 4][i % 4])) return false;
  }
  return found && value.type() == x.type();
}

// The x whose GELU would have this curve, or null. Every way back from the curve ends in x or a constant.
Value FindArgument(Op curve) {
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Polynomial wanted = curve.is("erf") ? Polynomial{{{0, 1 / std::numbers::sqrt2}, {}}}
                                            : Polynomial{{{0, slope, 0, slope * 0.044715}, {}}};
  Value x = curve.operand(0);
  for (int step = 0; step < kMostSteps && x.producer().is_elementwise(); ++step) {
    const Values operands = x.producer().operands();
    x = NumberIn(operands.front()) ? operands.back() : operands.front();
    if (Equals(curve.operand(0), wanted, x, {})) return x;
  }
  return {};
}

// GELU computes 16-bit floats in f32 and rounds once, so it needs none of the casts that amp leaves round its spelling.
void ReplaceByGelu(Op last, Value x, bool is_erf) {
  const Op narrowing = OnlyUser(last.result());
  if (x.producer().is("cast") && x.dtype() == DType::kF32 && narrowing.is("cast")) {
    const Value narrow = x.producer().operand(0);
    const bool is_half = IsFloat(narrow.dtype()) && SizeOf(narrow.dtype()) == 2;
    if (is_half && narrow.dtype() == narrowing.result().dtype() && IsSelfContained(narrowing.result(), {narrow})) {
      x = narrow;
      last = narrowing;
    }
  }
  const InsertBefore cursor(last);
  last.ReplaceWith({is_erf ? GeluErf(x) : Gelu(x)});
}

bool FuseGelu(Op curve) {
  if (!curve.is("erf") && !curve.is("tanh")) return false;
  const Value x = FindArgument(curve);
  if (!x) return false;
  Op last = OnlyUser(curve.result());
  for (int step = 0; step < kMostSteps && last && last.is_elementwise(); ++step, last = OnlyUser(last.result())) {
    if (!Equals(last.result(), {{{0, 0.5}, {0, 0.5}}}, x, curve.result())) continue;
    if (!IsSelfContained(last.result(), {x})) return false;
    ReplaceByGelu(last, x, curve.is("erf"));
    return true;
  }
  return false;
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_gelu",
                   .summary = "Replaces GELU that is spelt out in plain ops by the op gelu or gelu_erf.",
                   .stage = "forward",
                   .numerics = tandem::Numerics::kReassociates,
                   .kind = tandem::PassKind::kFusion,
                   .recommended_for = {"cpu", "cuda"}},
                  [](const tandem::PassRun& run) { tandem::Rewrite(run.module().main(), {tandem::FuseGelu}); });
}
