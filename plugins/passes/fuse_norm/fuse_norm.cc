// Recognises layer norm and RMS norm, spelt out over the last axis:
//
//   d / sqrt(mean(d^2) + epsilon) * gain + bias, where d = x - mean(x)    =>    layer_norm(x, gain, bias)
//   x * rsqrt(mean(x^2) + epsilon) * gain                                 =>    rms_norm(x, gain)
//
// Either may divide by the root or multiply by its inverse, and may lack the gain or the bias.
#include <optional>

#include "plugins/passes/fusion/matching.h"
#include "tandem/ops/creation.h"
#include "tandem/ops/nn.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

Pattern Number(double number) {
  return Pattern().Where([number](Value value) { return NumberIn(value) == number; });
}

Pattern RowMean(Pattern of) {
  return Pattern("reduce_mean", {std::move(of)}).Where([](Value mean) {
    const auto axes = mean.producer().get<Shape>("axes");
    return mean.producer().get<bool>("keep_dims", false) && axes.size() == 1 &&
           NormalizeAxis(axes[0], mean.rank()) == mean.rank() - 1;
  });
}

// The x of x - mean(x), or null.
Value Uncentered(Value deviation) {
  Value x;
  return Matches(deviation, Pattern("sub", {&x, RowMean(Pattern::SameAs(&x))})) ? x : Value();
}

// The op that divides something by the root, and that `numerator`. Null if there is none.
Op FindQuotient(Op root, Value& numerator) {
  Value factor = root.result();
  if (root.is("sqrt")) {
    const Op division = OnlyUser(factor);
    if (!division || !Matches(division, Pattern("div", {&numerator, Pattern::SameAs(&factor)}))) return {};
    if (NumberIn(numerator) != 1.0) return division;
    factor = division.result();
  }
  const Op product = OnlyUser(factor);
  return product && Matches(product, Pattern("mul", {&numerator, Pattern::SameAs(&factor)}).Commutative()) ? product
                                                                                                           : Op();
}

// If all that becomes of `last` is this op with a row, moves `last` on to that op, and gives the row. Otherwise null.
Value TakeRow(Op& last, const char* op_name) {
  const Value result = last.result();
  const Op user = OnlyUser(result);
  Value row;
  if (!user || !Matches(user, Pattern(op_name, {&row, Pattern::SameAs(&result)}).Commutative())) return {};
  if (row.shape() != Shape{result.dim(-1)}) return {};
  last = user;
  return row;
}

bool FuseNorm(Op root) {
  if (!root.is("sqrt") && !root.is("rsqrt")) return false;
  const std::optional<Linear> padded = AsLinear(root.operand(0));
  if (!padded || padded->scale != 1 || !(padded->bias >= 0)) return false;
  Value squared;
  const Pattern square =
      Pattern::OneOf({Pattern("mul", {&squared, Pattern::SameAs(&squared)}), Pattern("pow", {&squared, Number(2)})});
  if (!Matches(padded->x, RowMean(square)) || !IsKnown(squared.shape())) return false;
  Value numerator;
  Op last = FindQuotient(root, numerator);
  if (!last || last.result().type() != squared.type()) return false;

  // The deviation may be computed twice.
  const Value uncentered = Uncentered(squared);
  if (uncentered ? Uncentered(numerator) != uncentered : numerator != squared) return false;
  const Value x = uncentered ? uncentered : squared;
  Value gain = TakeRow(last, "mul");
  const Value bias = uncentered ? TakeRow(last, "add") : Value();
  if (!IsSelfContained(last.result(), {x, gain, bias})) return false;

  const InsertBefore cursor(last);
  const Type row{x.dtype(), {x.dim(-1)}};
  if (!gain) gain = Ones(x.program(), row);
  last.ReplaceWith({uncentered ? LayerNorm(x, gain, bias ? bias : Zeros(x.program(), row), padded->bias)
                               : RmsNorm(x, gain, padded->bias)});
  return true;
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_norm",
                   .summary = "Replaces a norm that is spelt out in plain ops by the op layer_norm or rms_norm.",
                   .stage = "forward",
                   .numerics = tandem::Numerics::kReassociates,
                   .kind = tandem::PassKind::kFusion,
                   .recommended_for = {"cpu", "cuda"}},
                  [](const tandem::PassRun& run) { tandem::Rewrite(run.module().main(), {tandem::FuseNorm}); });
}
