#include "check/situations/thresholds.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "check/model/drawn_feeds.h"

namespace tandem::harness::situations {
namespace {

// A value that is `scale` times an input or a counter, plus `bias`.
struct Source {
  std::string name;
  bool is_counter;
  double scale = 1;
  double bias = 0;
};

// Gives the source of the op's results, if its operand `index` has the source `source`.
std::optional<Source> Follow(Op op, int index, Source source) {
  const auto mapped = [&](double scale, double bias) {
    return Source{source.name, source.is_counter, source.scale * scale, source.bias * scale + bias};
  };
  if (PassesOn(op, index) || op.is("abs") || op.is("relu")) return source;
  if (op.is("neg")) return mapped(-1, 0);
  if (op.is("scale")) return mapped(op.get("scale", 1.0), op.get("bias", 0.0));
  if (op.is("increment")) return mapped(1, op.get("value", 1.0));
  if (op.operand_count() == 2) {
    if (const std::optional<double> constant = ScalarConstant(op.operand(1 - index))) {
      if (op.is("add")) return mapped(1, *constant);
      if (op.is("sub")) return index == 0 ? mapped(1, -*constant) : mapped(-1, *constant);
      if (op.is("mul")) return mapped(*constant, 0);
      if (op.is("div") && index == 0 && IsFloat(op.result().dtype())) return mapped(1 / *constant, 0);
    }
  }
  // What else a single number makes of a counter, such as its remainder, is taken for the counter itself.
  const bool stays_counter = source.is_counter && op.result_count() == 1 && op.result().type().elements() == 1;
  return stays_counter ? std::optional(Source{source.name, true}) : std::nullopt;
}

}  // namespace

std::vector<Threshold> FindThresholds(Program program, const std::set<std::string>& counters) {
  std::vector<Threshold> thresholds;
  std::unordered_map<Value, Source> sources;
  std::set<std::string> looked_up;
  for (const Op op : program.ops()) {
    if (op.is("embedding") && op.operand(1).producer().is("input"))
      looked_up.insert(op.operand(1).producer().get<std::string>("name"));
    if (op.is("input") || op.is("read")) {
      const auto name = op.get<std::string>("name");
      if (op.is("input") || counters.contains(name)) sources.emplace(op.result(), Source{name, op.is("read")});
    }
    for (int i = 0; i < op.operand_count(); ++i) {
      const auto found = sources.find(op.operand(i));
      if (found == sources.end()) continue;
      const Source source = found->second;
      const bool divides = op.is("fmod") || (op.is("div") && !IsFloat(op.result().dtype()));
      const bool compares =
          op.is("less") || op.is("less_equal") || op.is("equal") || op.is("minimum") || op.is("maximum");
      if (const auto constant = divides || compares ? ScalarConstant(op.operand(1 - i)) : std::nullopt) {
        const double value = (*constant - source.bias) / source.scale;
        if (std::isfinite(value)) thresholds.push_back({source.name, source.is_counter, value, op.is("equal")});
      }
      const std::optional<Source> next = Follow(op, i, source);
      for (const Value result : next ? op.results() : Values()) sources.emplace(result, *next);
    }
  }
  // An input that is looked up in a table as it is cannot be negative, even if another op would allow for that.
  std::erase_if(thresholds, [&](const Threshold& threshold) {
    return !threshold.is_counter && threshold.value <= 0 && looked_up.contains(threshold.source);
  });
  return thresholds;
}

}  // namespace tandem::harness::situations
