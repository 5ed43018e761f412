// The list of situations. vary.cc applies them.
#include "check/situations/situations.h"

#include <algorithm>
#include <cmath>

namespace tandem::harness::situations {
namespace {

ElementChange Times(double factor) {
  return [factor](double x, const Element&) { return x * factor; };
}

// Of the rows, a quarter are zeros. The rest hold few different numbers, so that there are ties and more zeros.
double RoundNumber(double x, const Element& element) {
  return element.row_noise < -0.5 ? 0 : std::round(2 * x / element.scale) * element.scale / 2 + 0.0;
}

// Most rows stay finite, so that a NaN that reaches the wrong row shows.
double NonFinite(double x, const Element& element) {
  constexpr double kSpecials[] = {NAN, INFINITY, -INFINITY, -0.0};
  if (element.row_noise > -0.25 || element.noise < 0) return x;
  const bool has_one_kind = element.row_noise < -0.5;
  return kSpecials[static_cast<int>(has_one_kind ? (element.row_noise + 1) * 8 : element.noise * 4)];
}

// Runs of steps that take each counter from just below one of its thresholds to just above it.
void AddCounterThresholds(const ModelTraits& traits, std::vector<Situation>& list) {
  constexpr size_t kMostRuns = 8;
  constexpr double kLatest = 1e12;
  constexpr int64_t kMostSteps = 12;
  // The model's own counters all count the same steps, so they share the name "".
  std::map<std::string, std::set<int64_t>> by_counter;
  for (const Threshold& threshold : traits.thresholds) {
    if (!threshold.is_counter || threshold.value < 2 || threshold.value > kLatest) continue;
    by_counter[traits.own_counters.contains(threshold.source) ? threshold.source : ""].insert(
        std::llround(threshold.value));
  }
  std::vector<Situation> runs;
  for (const auto& [own, values] : by_counter) {
    for (const int64_t value : values) {
      Situation* last = runs.empty() || runs.back().own_counter != own ? nullptr : &runs.back();
      if (last == nullptr || value - 1 > last->counter + last->steps || value + 2 - last->counter > kMostSteps) {
        last = &runs.emplace_back(
            Situation{.kind = "thresholds", .counter = value - 1, .own_counter = own, .is_quick = runs.empty()});
      }
      last->steps = value + 2 - last->counter;
      last->description = Str(own.empty() ? "steps" : "'" + own + "' from", " ", last->counter, " to ", value + 1);
    }
  }
  runs.resize(std::min(runs.size(), kMostRuns));
  list.insert(list.end(), runs.begin(), runs.end());
}

}  // namespace

std::vector<Situation> ListSituations(const ModelTraits& traits) {
  const bool has_inputs = traits.has_float_inputs || traits.has_tables;
  const std::string inputs = traits.has_float_inputs ? "inputs" : "embeddings";
  std::vector<Situation> list;
  const auto add = [&](bool applies, const Situation& situation) {
    if (applies) list.push_back(situation);
  };
  add(traits.has_state, {.kind = "aged",
                         .description = "the variables as after 999 steps",
                         .counter = 999,
                         .steps = 2,
                         .is_quick = true});
  add(traits.has_ids_or_masks, {.kind = "edges",
                                .description = "ids from the first to the last, and masks with holes",
                                .varies_ids = true,
                                .is_quick = true});
  add(std::ranges::any_of(traits.thresholds, std::not_fn(&Threshold::is_counter)),
      {.kind = "thresholds",
       .description = "inputs at and around the constants that they meet",
       .uses_thresholds = true,
       .is_quick = true});
  AddCounterThresholds(traits, list);
  add(has_inputs || traits.has_weights,
      {.kind = "large",
       .description = traits.has_weights ? "weights 4 times as large" : "inputs 8 times as large",
       .inputs = Times(traits.has_weights ? 4 : 8),
       .weight_factor = 4,
       .is_quick = true});
  add(traits.has_weights, {"large", "weights 16 times as large", traits.has_float_inputs ? nullptr : Times(16), 16});
  add(traits.has_weights, {"large", "weights 256 times as large", nullptr, 256});
  add(has_inputs, {"large", inputs + " 400 times as large", Times(400)});
  add(has_inputs, {"large", inputs + " whose mean is far above their spread",
                   [](double x, const Element& element) { return x + 4096 * element.scale; }});
  add(has_inputs, {"large", inputs + " that are all negative",
                   [](double x, const Element& element) { return -4 * (std::abs(x) + element.scale); }});
  add(traits.has_float_inputs, {"large", "inputs that are all positive",
                                [](double x, const Element& element) { return 4 * (std::abs(x) + element.scale); }});
  add(has_inputs, {"edges", inputs + " with zeros, rows of zeros, ties and round numbers", RoundNumber});
  add(has_inputs || traits.has_weights, {"edges", "tiny values", Times(0x1p-10), 0x1p-6});
  add(traits.has_other_integers,
      {.kind = "edges", .description = "integers from all over their types' ranges", .varies_integers = true});
  add(traits.has_float_inputs, {.kind = "edges",
                                .description = "inputs with NaN and infinities",
                                .inputs = NonFinite,
                                .has_non_finite = true,
                                .is_quick = true});
  return list;
}

}  // namespace tandem::harness::situations
