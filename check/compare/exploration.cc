// Takes a comparison through the situations. Each starts from the state that the given steps have left, aged.
#include <algorithm>

#include "check/compare/comparison.h"
#include "check/situations/situations.h"
#include "check/situations/sizes.h"
#include "check/situations/thresholds.h"

namespace tandem::harness::compare {
namespace {

using situations::InputKind;
using situations::Situation;
using situations::VariableKind;

// Only a variable this small can be a counter. The random state has two elements, of which the second counts.
constexpr int64_t kMostElementsOfACounter = 2;
// If a step takes more memory than this on all ranks together, only the quick situations are run by default.
constexpr int64_t kVeryLargeBytes = 512 << 20;

Attrs AsAttrs(const Tensors& tensors) {
  Attrs attrs;
  for (const auto& [name, shard] : tensors) attrs.set(name, shard.tensor);
  return attrs;
}

class Exploration {
 public:
  Exploration(Comparison& comparison, const StartingState& start)
      : comparison_(comparison),
        peers_(comparison.peers),
        job_(comparison.job),
        start_(start),
        // Only rank 0 has the unsharded side's model and feeds.
        fed_side_(comparison.is_of_sharding() ? comparison.tested : comparison.reference),
        feeds_(AsAttrs(fed_side_.feeds())),
        inputs_(situations::TraitsOfInputs(fed_side_.source())) {}

  std::optional<Fault> Run(const std::function<std::optional<Fault>(bool)>& compare_step) {
    const bool is_very_large = NoteSizes();
    const bool is_brief = job_.explores_briefly || (is_very_large && job_.request.situations.empty());
    if (comparison_.varies_state) ClassifyVariables();
    FindTraits();
    std::vector<Situation> list = situations::ListSituations(traits_);
    std::erase_if(list, [&](const Situation& situation) {
      return !WantsSituations(job_.request, situation.kind) || (is_brief && !situation.is_quick) ||
             std::ranges::count(job_.skipped_situations, situation.name()) > 0;
    });
    if (!list.empty() && comparison_.varies_state) Age();
    for (Situation& situation : list) {
      // Only a claim to be exact covers NaN. Sides that have agreed to the bit so far are held to it too.
      if (situation.has_non_finite && !comparison_.bounds.is_exact() && !comparison_.findings.IsBitExact()) continue;
      if (!comparison_.varies_state || (is_brief && situation.kind == "aged")) situation.steps = 1;
      comparison_.findings.EnterSituation(situation.name(), !situation.has_non_finite);
      SetUp(situation);
      if (situation.name() == job_.exported_situation) return Export(situation);
      // A very large model has no room for a second state, so there each situation goes on from the last one's.
      if (is_very_large) aged_.clear();
      for (int64_t step = 0; step < situation.steps; ++step) {
        if (auto fault = compare_step(/*checks_kernels=*/step == 0 && situation.is_quick && !is_very_large))
          return fault;
      }
      if (is_very_large && comparison_.varies_state) aged_ = CurrentState();
      NoteCoverage(situation);
    }
    return std::nullopt;
  }

 private:
  // Returns whether the model is very large.
  bool NoteSizes() {
    SizeFacts facts = situations::FactsOfSizes(fed_side_.source(), feeds_);
    const SizeFacts tested = situations::FactsOfSizes(comparison_.tested.source(), {});
    facts.longest_slice_bound = std::max(facts.longest_slice_bound, tested.longest_slice_bound);
    facts.takes_more_ranks = !peers_.Any(!facts.takes_more_ranks || !tested.takes_more_ranks);
    const auto has_short_integers = [&](const Side& side) {
      return peers_.Any(std::ranges::any_of(WithRegionsInlined(side.tapped()).main().ops(), [](Op op) {
        return op.is("cast") && IsInteger(op.result().dtype()) && SizeOf(op.result().dtype()) == 2;
      }));
    };
    facts.narrows_integers = has_short_integers(comparison_.tested) && !has_short_integers(comparison_.reference);
    int64_t bytes = 0;
    for (const int64_t own : peers_.Gather(BytesOf(comparison_.tested_state) + comparison_.step_bytes)) bytes += own;
    facts.is_very_large = bytes > kVeryLargeBytes;
    comparison_.summary.sizes = facts;
    return facts.is_very_large;
  }

  // The reference side's variables, with the tested side's values for those that both have.
  Tensors CurrentState() {
    const Boxes shared = Only(BoxesOf(comparison_.reference_state), comparison_.shared_variables);
    Tensors moved = peers_.Move(comparison_.tested_state, shared);
    return Overlay(comparison_.reference_state, std::move(moved));
  }

  void ClassifyVariables() {
    aged_ = CurrentState();
    const Module& source = comparison_.reference.source();
    const Keys assigned = comparison_.reference.AssignedVariables();
    Keys trainable;
    Keys tables;
    Keys negative;
    Keys nonzero;
    for (const Value variable : source.variables()) {
      if (variable.get("trainable", false)) trainable.insert(VariableKey(variable.name()));
    }
    for (const Op op : source.main().ops()) {
      const Op table = op.is("embedding") ? op.operand(0).producer() : Op();
      if (table && table.is("read")) tables.insert(VariableKey(table.get<std::string>("name")));
    }
    for (const auto& [key, shard] : aged_) {
      const auto [least, most] = RangeOf(shard.tensor);
      if (least < 0) negative.insert(key);
      if (most > 0) nonzero.insert(key);
    }
    positive_ = Except(peers_.Union(nonzero), peers_.Union(negative));
    trainable = peers_.Union(trainable);
    tables = peers_.Union(tables);
    const bool holds_for_any_weights = comparison_.HoldsForAnyWeights();
    for (const auto& [key, shard] : aged_) {
      if (!IsFloat(shard.tensor.dtype()) || (!holds_for_any_weights && !assigned.contains(key))) continue;
      // A program that is written by hand may not say which variables are its weights.
      const bool is_state = assigned.contains(key) && !trainable.contains(key) &&
                            (!trainable.empty() || ElementCount(shard.global_shape) == 1);
      kinds_[key] = is_state               ? VariableKind::kState
                    : tables.contains(key) ? VariableKind::kTable
                                           : VariableKind::kWeight;
    }
    FindCounters();
  }

  // A counter is an integer that the given steps have raised, or another number that each of them has raised by 1.
  void FindCounters() {
    for (const auto& [key, shard] : comparison_.tested_state) {
      const auto first = start_.tested.find(key);
      const int64_t last = shard.tensor.elements() - 1;
      if (first == start_.tested.end() || last < 0 || ElementCount(shard.global_shape) > kMostElementsOfACounter)
        continue;
      const double rise = shard.tensor.at(last) - first->second.tensor.at(last);
      if (IsInteger(shard.tensor.dtype()) ? rise > 0 : rise == static_cast<double>(job_.request.steps))
        counters_.insert(key);
    }
    counters_ = peers_.Union(counters_);
    for (const std::string& key : counters_) kinds_.erase(key);
  }

  void FindTraits() {
    const auto any_variable = [&](VariableKind kind) {
      return peers_.Any(std::ranges::any_of(kinds_, [&](const auto& entry) { return entry.second == kind; }));
    };
    const auto any_input = [&](InputKind kind) {
      return peers_.Any(std::ranges::any_of(
          inputs_, [&](const auto& entry) { return entry.second.kind == kind && feeds_.has(entry.first.c_str()); }));
    };
    traits_.has_weights = any_variable(VariableKind::kWeight);
    traits_.has_tables = any_variable(VariableKind::kTable);
    traits_.has_state = peers_.Any(!kinds_.empty() || !counters_.empty());
    traits_.has_float_inputs = any_input(InputKind::kFloat);
    traits_.has_other_integers = any_input(InputKind::kInteger);
    traits_.has_ids_or_masks = traits_.has_other_integers || any_input(InputKind::kId) || any_input(InputKind::kMask);
    std::set<std::string> counters;
    for (const std::string& key : counters_) {
      counters.insert(NameOf(key));
      if (!comparison_.reference_variables.contains(key)) traits_.own_counters.insert(NameOf(key));
    }
    if (!WantsSituations(job_.request, "thresholds")) return;
    std::vector<Threshold> own;
    for (const Side* side : {&comparison_.reference, &comparison_.tested}) {
      std::ranges::copy(situations::FindThresholds(WithRegionsInlined(side->tapped()).main(), counters),
                        std::back_inserter(own));
    }
    std::set<std::tuple<std::string, bool, double, bool>> all;
    for (const std::vector<Threshold>& each : peers_.Gather(own)) {
      for (const auto& [source, is_counter, value, is_equality] : each)
        all.emplace(source, is_counter, value, is_equality);
    }
    for (const auto& [source, is_counter, value, is_equality] : all)
      traits_.thresholds.push_back({source, is_counter, value, is_equality});
  }

  void Age() {
    comparison_.reference_state.clear();
    comparison_.tested_state.clear();
    for (const auto& [key, kind] : kinds_) {
      Shard& shard = aged_.at(key);
      shard.name = key;
      shard.tensor = situations::Aged(shard, kind, positive_.contains(key), job_.seed);
    }
  }

  void SetUp(const Situation& situation) {
    peers_.link().Announce("setting up a situation");
    const Attrs feeds = situations::VaryFeeds(feeds_, inputs_, situation, traits_.thresholds, job_.seed);
    comparison_.reference.ReplaceFeeds(feeds);
    comparison_.tested.ReplaceFeeds(feeds);
    Tensors& reference = comparison_.reference_state;
    Tensors& tested = comparison_.tested_state;
    // The tested side's own variables start as they would after --load.
    tested = start_.tested;
    reference = comparison_.varies_state ? aged_ : start_.reference;
    if (!comparison_.varies_state) return;
    for (const auto& [key, kind] : kinds_) {
      Shard& shard = reference.at(key);
      shard.name = key;
      shard.tensor = situations::Varied(shard, kind, situation, job_.seed);
    }
    for (const std::string& key : counters_) {
      const bool is_own = traits_.own_counters.contains(NameOf(key));
      Tensors& state = is_own ? tested : reference;
      if (!state.contains(key) || situation.own_counter != (is_own ? NameOf(key) : "")) continue;
      Tensor& counter = state.at(key).tensor;
      counter = WithLastElement(counter, situation.counter);
    }
    for (auto& [key, shard] : peers_.Move(reference, Only(tested_boxes_, comparison_.reference_variables))) {
      shard.tensor = Converted(shard.tensor, comparison_.tested.module().FindVariable(NameOf(key)).dtype());
      tested[key] = shard;
    }
  }

  // A narrow counter takes the largest value that it can.
  static Tensor WithLastElement(const Tensor& tensor, int64_t value) {
    const int64_t room = SizeOf(tensor.dtype()) < 4 ? (int64_t{1} << (8 * SizeOf(tensor.dtype()) - 1)) - 16 : value;
    const Tensor copy = tensor.Block(Shape(tensor.shape().size(), 0), tensor.shape());
    VisitDType(copy.dtype(), [&]<class T>(T) {
      static_cast<T*>(copy.raw())[copy.elements() - 1] = static_cast<T>(static_cast<double>(std::min(value, room)));
    });
    return copy;
  }

  std::nullopt_t Export(const Situation& situation) {
    comparison_.summary.exported_steps = situation.steps;
    comparison_.summary.export_is_lenient = !situation.has_non_finite;
    Tensors feeds = fed_side_.feeds();
    for (const Op input : InputsOf(fed_side_.source().startup())) {
      feeds.merge(Only(fed_side_.startup_feeds(), {input.get<std::string>("name")}));
    }
    for (const auto& [name, shard] : feeds) {
      comparison_.exported.push_back(
          {kExportedFeed + name, shard.tensor, shard.tensor.shape(), Shape(shard.tensor.shape().size(), 0)});
    }
    if (!comparison_.varies_state) return std::nullopt;
    const Tensors own = Only(comparison_.tested_state,
                             situation.own_counter.empty() ? Keys() : Keys{VariableKey(situation.own_counter)});
    for (auto [key, shard] : Overlay(own, comparison_.reference_state)) {
      shard.name = NameOf(key);
      comparison_.exported.push_back(shard);
    }
    return std::nullopt;
  }

  void NoteCoverage(const Situation& situation) {
    CheckResult& result = comparison_.summary.result;
    if (situation.has_non_finite || comparison_.findings.HasFiniteResults()) {
      result.covered.push_back(situation.kind);
    } else {
      result.not_covered.push_back(situation.name() + ", where no result of the reference side is finite");
    }
  }

  Comparison& comparison_;
  Peers& peers_;
  const Job& job_;
  const StartingState& start_;
  const Side& fed_side_;
  const Attrs feeds_;
  const std::map<std::string, situations::InputTraits> inputs_;
  const Boxes tested_boxes_ = BoxesOf(comparison_.tested_state);
  situations::ModelTraits traits_;
  // The reference side's variables, from which each situation starts, and the kinds of those that are changed.
  Tensors aged_;
  std::map<std::string, VariableKind> kinds_;
  // These two have the keys of all ranks.
  Keys positive_;
  Keys counters_;
};

}  // namespace

StartingState StartOf(const Comparison& comparison) {
  if (!comparison.varies_state) return {comparison.reference_state, comparison.tested_state};
  Tensors tested = comparison.tested_state;
  std::erase_if(tested, [&](const auto& entry) {
    return comparison.reference_variables.contains(entry.first) &&
           entry.second.tensor.elements() > kMostElementsOfACounter;
  });
  return {{}, tested};
}

std::optional<Fault> CompareInSituations(Comparison& comparison, const StartingState& start,
                                         const std::function<std::optional<Fault>(bool)>& compare_step) {
  return Exploration(comparison, start).Run(compare_step);
}

}  // namespace tandem::harness::compare
