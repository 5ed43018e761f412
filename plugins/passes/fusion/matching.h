// Reading arithmetic as people and exporters spell it.
#ifndef PLUGINS_PASSES_FUSION_MATCHING_H_
#define PLUGINS_PASSES_FUSION_MATCHING_H_

#include <algorithm>
#include <optional>

#include "tandem/ir.h"

namespace tandem {

// The number, if `value` is a floating-point constant of one element.
inline std::optional<double> NumberIn(Value value) {
  const Op op = value.producer();
  if (!(op.is("constant") || op.is("fill_constant")) || !IsFloat(value.dtype()) || value.type().elements() != 1) {
    return std::nullopt;
  }
  const Attr number = op.attr("value");
  if (op.is("constant")) return number.AsTensor().at(0);
  if (number.kind() == Attr::Kind::kBool) return std::nullopt;
  return Tensor::FromValues(value.type(), {number.AsFloat()}).at(0);
}

// scale * x + bias.
struct Linear {
  Value x;
  double scale = 1;
  double bias = 0;
};

// Reads `value` as one op on one other value of its type: a `scale`, or a sum, product or quotient with a constant.
inline std::optional<Linear> AsLinear(Value value) {
  const Op op = value.producer();
  if (op.is("scale")) return Linear{op.operand(0), op.get<double>("scale", 1), op.get<double>("bias", 0)};
  if (!op.is("add") && !op.is("mul") && !op.is("div")) return std::nullopt;
  for (int side = 0; side < (op.is("div") ? 1 : 2); ++side) {
    const Value x = op.operand(side);
    const std::optional<double> number = NumberIn(op.operand(1 - side));
    if (!number || x.type() != value.type()) continue;
    return op.is("add") ? Linear{x, 1, *number} : Linear{x, op.is("mul") ? *number : 1 / *number};
  }
  return std::nullopt;
}

// The op that uses `value`, if that is its one use. Otherwise null.
inline Op OnlyUser(Value value) { return value.use_count() == 1 ? value.users()[0] : Op(); }

// Whether nothing but `result` needs what is computed on the way to it from `sources` and constants. Only then may one
// op stand for all that: a value that is fetched has to stay, and so does one whose gradient is asked for.
// `sources` must cut `result` off from the rest of the program.
inline bool IsSelfContained(Value result, const Values& sources) {
  Values inner = {result};
  const auto among = [](const Values& values, Value value) { return std::ranges::count(values, value) > 0; };
  for (size_t i = 0; i < inner.size(); ++i) {
    for (const Value operand : inner[i].producer().operands()) {
      if (!among(sources, operand) && !among(inner, operand) && !NumberIn(operand)) inner.push_back(operand);
    }
  }
  for (size_t i = 1; i < inner.size(); ++i) {
    for (const Op user : inner[i].users()) {
      if (user.result_count() != 1 || !among(inner, user.result())) return false;
    }
  }
  return true;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_FUSION_MATCHING_H_
