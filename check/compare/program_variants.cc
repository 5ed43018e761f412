#include "check/compare/program_variants.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "check/model/drawn_feeds.h"
#include "tandem/guards.h"

namespace tandem::harness::compare {
namespace {

// Numbers that lie within this many units of the last place of each other may fall either way.
constexpr double kUnitsOfATie = 64;

bool IsOf16Bits(double unit) { return unit > UnitRoundoff(DType::kF32); }

// Makes the users of each decision take it from an input. The run's own decision becomes an output of the same key, and
// so does each of the `scores`.
void ReplayDecisions(const Module& function, const KeyedValues& decisions, const KeyedValues& scores) {
  const Program main = function.main();
  for (const auto& [key, original] : scores) main.Output(key, main.Find(original.name()));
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
    if (!IsInteger(decision.dtype()) || decision.producer().is_elementwise()) continue;
    choices_[key] = decision;
    for (const Value operand : decision.producer().operands()) scores_["the scores " + operand.name()] = operand;
  }
  has_decisions_ = Any(!decisions_.empty());
  if (!*has_decisions_) return false;
  deciding_ = Extract(inlined(), {.taps = decisions_});
  has_choices_ = Any(!choices_.empty());
  return true;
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
  const auto& [form, draw, replays_ties, amount, moved, keeps_thresholds, tie_unit] = variation;
  if (form == Variation::kPlain && !replays_ties) return plain_;
  // The inputs' changes are no part of the program.
  variation.amount = 0;
  variation.tie_unit = 1;
  variation.moved.variables.clear();
  if (moved.constants.empty()) variation.jitter = 0;
  if (const auto found = forms_.find(variation); found != forms_.end()) return found->second;
  const bool inlines =
      replays_ties || keeps_thresholds || !moved.constants.empty() || form == Variation::kAbsoluteErrors;
  const Module function = (inlines ? inlined().module() : plain_).Clone();
  if (replays_ties) ReplayDecisions(function, decisions_, scores_);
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

bool ProgramVariants::DiffersOnlyAtTies(const Tensors& inputs, const Tensors& results, const Variation& variation) {
  const double own_unit = UnitRoundoff(NarrowestFloat(inlined()));
  const bool is_wide = variation.form == Variation::kWide;
  // Rounding flips only the few elements that lie within some units of a tie. More than that is a difference.
  bool too_many = false;
  for (const auto& [key, decision] : decisions_) {
    // One tie moves several indices, so choices are looked at one by one below. With 16 bits they are counted too.
    if (ThresholdOf(decision) || (choices_.contains(key) && !(is_wide && IsOf16Bits(own_unit)))) continue;
    const Tensor& given = inputs.at(key).tensor;
    const auto flips = static_cast<double>(FindDifferences(given, results.at(key).tensor).count);
    too_many |= flips > 1 + std::ceil(kUnitsOfATie * own_unit * static_cast<double>(given.elements()));
  }
  if (Any(too_many)) return false;
  return !is_wide || !has_choices_ || ChoicesDifferOnlyAtTies(inputs, results, std::min(own_unit, variation.tie_unit));
}

// One wrong choice can change a whole token, so it is not enough that few differ. Each must be one that float64 makes
// another way too, once the scores or else the program's inputs are moved by some roundings.
bool ProgramVariants::ChoicesDifferOnlyAtTies(const Tensors& inputs, const Tensors& wide, double unit) {
  // Each draw flips a near tie with odds of about one half.
  constexpr int kDraws = 24;
  constexpr double kUnitsOf16Bits = 8;
  std::vector<std::pair<std::string, int64_t>> unexplained;
  for (const auto& [key, choice] : choices_) {
    const Tensor& given = inputs.at(key).tensor;
    const Tensor& own = wide.at(key).tensor;
    if (Identical(given, own)) continue;
    for (int64_t i = 0; i < given.elements(); ++i) {
      if (given.at(i) != own.at(i)) unexplained.emplace_back(key, i);
    }
  }
  if (!Any(!unexplained.empty())) return true;
  // A rank that has only some of the layers may lack the narrowest type.
  if (is_shared_) unit = std::ranges::max(peers_.Gather(unit));
  const auto explain_by = [&](const Module& function, const Tensors& its_inputs, int draw) {
    const double amount = (IsOf16Bits(unit) ? kUnitsOf16Bits : kUnitsOfATie) * unit;
    const Tensors run = Call(function, its_inputs, {Variation::kWide, draw, true, amount});
    std::erase_if(unexplained, [&](const auto& place) {
      return run.at(place.first).tensor.at(place.second) != wide.at(place.first).tensor.at(place.second);
    });
  };
  if (!choosing_) {
    choosing_ = Extract(inlined(), {.taps = choices_, .cuts = scores_, .keeps_effects = false});
    Widen(*choosing_, peers_.device());
  }
  for (int draw = 1; draw <= kDraws && !unexplained.empty(); ++draw) explain_by(*choosing_, wide, draw);
  // A score may have a far larger error than its own last place, as a sum does whose terms cancel.
  for (int draw = 1; Any(!unexplained.empty()); ++draw) {
    if (draw > kDraws) return false;
    explain_by(Form({Variation::kWide, 0, true}), inputs, draw);
  }
  return true;
}

Tensors ProgramVariants::Run(const Tensors& inputs, Variation variation) {
  if (variation.replays_ties && HasDecisions()) {
    const Tensors with_decisions = Overlay(inputs, Call(deciding_, inputs, {}));
    Tensors results = Call(Form(variation), with_decisions, variation);
    if (DiffersOnlyAtTies(with_decisions, results, variation)) {
      std::erase_if(results, [&](const auto& entry) {
        return decisions_.contains(entry.first) || scores_.contains(entry.first);
      });
      return results;
    }
  }
  variation.replays_ties = false;
  return Call(Form(variation), inputs, variation);
}

}  // namespace tandem::harness::compare
