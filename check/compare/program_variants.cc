#include "check/compare/program_variants.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "check/model/drawn_feeds.h"
#include "tandem/guards.h"

namespace tandem::harness::compare {
namespace {

// Makes the users of each decision take it from an input. The run's own decision becomes an output of the same key.
void ReplayDecisions(const Module& function, const KeyedValues& decisions) {
  const Program main = function.main();
  for (const auto& [key, original] : decisions) {
    const Value own = main.Find(original.name());
    const InsertAfter cursor(own.producer());
    const Value given = main.CreateTyped("input", {}, {{"name", key}}, {own.type()}).result().Named(" " + key);
    own.ReplaceWith(given);
    main.Output(key, own);
  }
}

// Puts a tensor in the place of each threshold, since a tensor's lost digits do not come back in float64.
void RoundThresholds(const Module& function) {
  for (const auto& [key, decision] : DecisionsOf(function)) {
    const std::optional<InputThreshold> threshold = ThresholdOf(decision);
    if (!threshold) continue;
    const Op op = decision.producer();
    const InsertBefore cursor(op);
    const Type type = op.operand(threshold->operand).type();
    op.set_operand(threshold->operand,
                   function.main().Constant(Tensor::FromValues(type, std::vector(type.elements(), threshold->number))));
  }
}

// Takes back each move onto, off or over a threshold, whose jump would count as noise and hide a wrong comparison.
Tensor OnTheSameSides(const Tensor& before, const Tensor& after, const std::set<double>& thresholds) {
  std::vector<double> numbers = after.values();
  for (int64_t i = 0; i < before.elements(); ++i) {
    const auto crosses = [&](double threshold) { return (before.at(i) <=> threshold) != (numbers[i] <=> threshold); };
    if (std::ranges::any_of(thresholds, crosses)) numbers[i] = before.at(i);
  }
  return Tensor::FromValues(before.type(), numbers);
}

}  // namespace

ProgramVariants::ProgramVariants(Peers& peers, Role role, Program program, Slice slice, bool is_shared,
                                 bool keeps_streams)
    : peers_(peers), role_(role), is_shared_(is_shared) {
  slice.on_host = peers.device_varies_schedules() && !keeps_streams;
  plain_ = Extract(program, slice);
}

Program ProgramVariants::inlined() {
  if (!inlined_) inlined_ = WithRegionsInlined(plain_);
  return inlined_->main();
}

bool ProgramVariants::HasDecisions() {
  if (has_decisions_) return *has_decisions_;
  decisions_ = DecisionsOf(inlined().module());
  for (const auto& [key, decision] : decisions_) {
    if (const auto threshold = ThresholdOf(decision)) thresholds_[threshold->input].insert(threshold->number);
  }
  has_decisions_ = Any(!decisions_.empty());
  if (*has_decisions_) deciding_ = Extract(inlined(), {.taps = decisions_});
  return *has_decisions_;
}

std::string ProgramVariants::ObstacleToWidening() {
  if (obstacle_) return *obstacle_;
  const bool replays_ties = HasDecisions();
  Keys reasons = peers_.link().OnSide(role_, /*in_float64=*/true, [&] {
    try {
      Form({Variation::kWide, 0, replays_ties});
      return Keys();
    } catch (const Error& error) {
      return Keys{error.what()};
    }
  });
  if (is_shared_) reasons = peers_.Union(reasons);
  return *(obstacle_ = reasons.empty() ? "" : *reasons.begin());
}

const Module& ProgramVariants::Form(Variation variation) {
  const auto& [form, draw, replays_ties, amount, moved, keeps_thresholds] = variation;
  if (form == Variation::kPlain && !replays_ties) return plain_;
  // The inputs' changes are no part of the program.
  variation.amount = 0;
  variation.moved.variables.clear();
  if (moved.constants.empty()) variation.jitter = 0;
  if (const auto found = forms_.find(variation); found != forms_.end()) return found->second;
  const bool inlines =
      replays_ties || keeps_thresholds || !moved.constants.empty() || form == Variation::kAbsoluteErrors;
  const Module function = (inlines ? inlined().module() : plain_).Clone();
  if (replays_ties) ReplayDecisions(function, decisions_);
  if (keeps_thresholds) RoundThresholds(function);
  if (form == Variation::kWide) {
    WidenAndMoveConstants(function, peers_.device(), [&](DType dtype, double number) {
      // The first draw moves all of them the same way.
      const bool grows = draw == 1 || MixBits(std::bit_cast<uint64_t>(number) + draw) % 2 == 0;
      return moved.constants.contains({dtype, number}) ? number * (1 + (grows ? 1 : -1) * UnitRoundoff(dtype)) : number;
    });
  }
  if (form == Variation::kDecomposed) Decompose(function);
  if (form == Variation::kRounded) RoundEveryResult(function);
  if (form == Variation::kNudged) NudgeDecays(function);
  if (form == Variation::kAbsoluteErrors) AddAbsoluteErrors(function);
  return forms_.emplace(variation, function).first->second;
}

Tensors ProgramVariants::Call(const Module& function, const Tensors& inputs, Variation variation) const {
  const int jitter = variation.jitter;
  double amount = variation.amount;
  // The draws after the second reach further.
  if (jitter > 0 && amount == 0) amount = 2 * std::max(1, jitter - 1) * UnitRoundoff(NarrowestFloat(program()));
  std::vector<Attrs::Entry> feeds;
  std::map<std::string, Op> outputs;
  for (Op op = function.main().first(); op; op = op.next()) {
    if (op.is("output")) outputs[op.get<std::string>("name")] = op;
    const auto found = op.is("input") ? inputs.find(op.get<std::string>("name")) : inputs.end();
    if (found == inputs.end()) continue;
    Tensor tensor = found->second.tensor;
    if (IsFloat(tensor.dtype()) && IsFloat(op.result().dtype())) tensor = Converted(tensor, op.result().dtype());
    if (variation.moved.variables.contains(found->first)) {
      tensor = Jittered(tensor, UnitRoundoff(found->second.tensor.dtype()), jitter);
    } else if (jitter > 0 && variation.moved.empty()) {
      const Tensor moved = Jittered(tensor, amount, jitter, /*spares_round_numbers=*/variation.amount > 0);
      const auto thresholds = thresholds_.find(found->first);
      const bool has_thresholds = variation.amount == 0 && thresholds != thresholds_.end();
      tensor = has_thresholds ? OnTheSameSides(tensor, moved, thresholds->second) : moved;
    }
    feeds.emplace_back(found->first, tensor);
  }
  const bool is_decomposed = variation.form == Variation::kWide || variation.form == Variation::kDecomposed;
  const Attrs fetched = peers_.link().OnSide(
      role_, is_decomposed, [&] { return peers_.executor().Run(function.main(), Attrs(std::move(feeds))); });
  Tensors results;
  for (const auto& [key, attr] : fetched) {
    const Tensor tensor = attr.AsTensor();
    const Op output = outputs.at(key);
    results[key] = {key, tensor, output.get<Shape>("global_shape", tensor.shape()),
                    output.get<Shape>("offsets", Shape(tensor.shape().size(), 0))};
  }
  return results;
}

Tensors ProgramVariants::Run(const Tensors& inputs, Variation variation) {
  if (variation.replays_ties && HasDecisions()) {
    const Tensors decided = Call(deciding_, inputs, {});
    Tensors results = Call(Form(variation), Overlay(inputs, decided), variation);
    // Rounding flips only the few elements that lie within some units of a tie. More than that is a difference.
    constexpr double kUnitsOfATie = 64;
    const double share = kUnitsOfATie * UnitRoundoff(NarrowestFloat(inlined()));
    bool too_many = false;
    for (const auto& [key, given] : decided) {
      const auto flips = static_cast<double>(FindDifferences(given.tensor, results.at(key).tensor).count);
      const bool may_be_rounding = !ThresholdOf(decisions_.at(key));
      too_many |= may_be_rounding && flips > 1 + std::ceil(share * static_cast<double>(given.tensor.elements()));
      results.erase(key);
    }
    if (!Any(too_many)) return results;
  }
  variation.replays_ties = false;
  return Call(Form(variation), inputs, variation);
}

}  // namespace tandem::harness::compare
