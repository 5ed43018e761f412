// Every step starts from the state of the tested side, which the step before has been seen to update rightly.
// So errors do not pile up, and that side runs just as it would by itself.
#include <algorithm>
#include <cmath>
#include <deque>

#include "check/compare/branches.h"
#include "check/compare/comparison.h"
#include "check/compare/kernels.h"
#include "check/compare/overflow.h"
#include "tandem/ops/random.h"

namespace tandem::harness::compare {
namespace {

Keys VariablesOf(const Module& module, bool only_trainable) {
  Keys keys;
  for (const Value variable : module.variables()) {
    if (!only_trainable || variable.get("trainable", false)) keys.insert(VariableKey(variable.name()));
  }
  return keys;
}

// Returns whether fetching the gradients has changed any other result. Where it has not, the tapped results come to
// share the untapped ones' memory.
bool MergeUntapped(const Tensors& untapped, const Keys& gradients, Tensors& tapped) {
  bool differs = !Except(Except(KeysOf(tapped), gradients), KeysOf(untapped)).empty();
  for (const auto& [key, shard] : untapped) {
    const auto found = tapped.find(key);
    const bool is_same =
        found != tapped.end() && BoxOf(found->second) == BoxOf(shard) && Identical(found->second.tensor, shard.tensor);
    if (is_same) found->second = shard;
    differs |= !is_same;
  }
  return differs;
}

// A program of each side, with the forms of them that have been needed.
struct ProgramPair {
  Program reference;
  Program tested;
  // The results to compare, on any rank.
  Keys keys;
  Keys gradients;
  std::optional<ProgramVariants> whole_reference = {};
  std::optional<ProgramVariants> whole_tested = {};

  // What follows is filled in when the sides first differ. `updated` are the results that are judged as an optimizer's.
  Keys updated = {};
  std::optional<ProgramVariants> rest_reference = {};
  std::optional<ProgramVariants> rest_tested = {};
  // The reference side's update, in parts that fit in memory.
  std::deque<ProgramVariants> updates = {};
  // The tested side's update, if it has values of 16 bits.
  std::optional<ProgramVariants> narrow_update = {};
  std::optional<KernelChecks> kernels = {};
};

class Lockstep {
 public:
  explicit Lockstep(Comparison& comparison)
      : comparison_(comparison),
        peers_(comparison.peers),
        findings_(comparison.findings),
        reference_variables_(comparison.reference_variables),
        tested_variables_(peers_.Union(VariablesOf(comparison.tested.module(), false))),
        weights_(peers_.Union(VariablesOf(comparison.reference.declared(), true))),
        is_global_(!peers_.Any(IsWrittenPerRank(comparison.tested.source()))) {}

  std::optional<Fault> Run() {
    const Job& job = comparison_.job;
    // Another tool's rewrite may give a variable's name to something else.
    std::optional<Fault> fault = job.request.against.empty() ? CompareStartups() : std::nullopt;
    // Variables that have no partner cannot be kept alike, so after one step the sides would no longer be comparable.
    const int64_t steps = comparison_.unmatched.empty() ? comparison_.tested.job().request.steps : 1;
    const StartingState start = job.explores ? StartOf(comparison_) : StartingState();
    if (job.explores && !comparison_.is_of_sharding() && !fault) branches_.emplace(comparison_);
    for (int64_t step = 0; step < steps && !fault; ++step) {
      if (auto miscommunication = comparison_.Prepare(step)) return miscommunication;
      fault = CompareStep(step, /*checks_kernels=*/step == 0 || job.request.is_situation);
    }
    if (fault && job.blames && fault->blame.ir_after.empty()) BlameOp(comparison_, site_, true, *fault);
    if (skipped_steps_ > 0) {
      findings_.Note(Str("The side with the passes skipped ", skipped_steps_, " of ", steps,
                         " updates, whose gradients overflowed."));
    }
    if (skipped_steps_ == steps && !job.request.is_situation)
      findings_.MarkUntested("the gradients overflowed at every step; give more --steps");
    // Passes that have changed nothing can do nothing else in another situation either.
    const bool is_idle =
        IsOneModel(job.request) && !comparison_.is_of_sharding() && comparison_.tested.changing_passes().empty();
    if (fault || !job.explores || is_idle) return fault;
    fault = CompareInSituations(comparison_, start,
                                [&](bool checks_kernels) { return CompareStep(steps - 1, checks_kernels); });
    if (branches_ && !fault) comparison_.summary.result.one_sided = branches_->OneSided();
    return fault;
  }

 private:
  std::optional<Fault> CompareStartups() {
    site_ = FaultSite::kStartup;
    ProgramPair pair{comparison_.reference.declared().startup(),
                     comparison_.tested.module().startup(),
                     Except(reference_variables_, Except(reference_variables_, tested_variables_)),
                     {}};
    findings_.Begin(-1, pair.tested);
    // A variable that the program does not assign has been loaded.
    return Compare(pair, Overlay(comparison_.reference_state, comparison_.reference.startup_feeds()),
                   Overlay(comparison_.tested_state, comparison_.tested.startup_feeds()),
                   Only(comparison_.reference_state, pair.keys), Only(comparison_.tested_state, pair.keys));
  }

  ProgramPair& Pair(const Module& reference, const Module& tested, const Keys& gradients) {
    if (const auto found = pairs_.find({reference.c(), tested.c()}); found != pairs_.end()) return found->second;
    Keys keys = KeysOf(ResultsOf(reference.main()));
    for (const auto& [key, value] : ResultsOf(tested.main())) {
      // The random state is as good as the tested side's own, if the reference side's step draws no numbers.
      if (!IsVariable(key) || (reference_variables_.contains(key) && key != VariableKey(kRandomState)))
        keys.insert(key);
    }
    keys = Except(keys, comparison_.unmatched);
    return pairs_
        .emplace(std::pair(reference.c(), tested.c()), ProgramPair{reference.main(), tested.main(), peers_.Union(keys),
                                                                   Except(gradients, comparison_.unmatched)})
        .first->second;
  }

  Tensors RunWhole(const Side& side, Program program, const Keys& keys, std::optional<ProgramVariants>& variants,
                   const Tensors& inputs) {
    side.AnnounceRun();
    if (!variants) variants.emplace(peers_, side.role(), program, Slice{keys});
    return variants->Run(inputs);
  }

  std::optional<Fault> CompareStep(int64_t step, bool checks_kernels) {
    ProgramPair& tapped = Pair(comparison_.reference.tapped(), comparison_.tested.tapped(), comparison_.gradients);
    comparison_.reference_state =
        Overlay(comparison_.reference_state,
                peers_.Move(comparison_.tested_state, Only(BoxesOf(comparison_.reference_state), tapped.keys)));
    const Tensors reference_inputs = Overlay(comparison_.reference_state, comparison_.reference.feeds());
    const Tensors tested_inputs = Overlay(comparison_.tested_state, comparison_.tested.feeds());
    findings_.Begin(step, tapped.tested, tapped.gradients);

    site_ = FaultSite::kUntapped;
    Tensors reference =
        RunWhole(comparison_.reference, tapped.reference, tapped.keys, tapped.whole_reference, reference_inputs);
    comparison_.step_bytes = comparison_.reference.temporary_bytes();
    Tensors next;
    if (auto fault = comparison_.StepTested(comparison_.tested_state, next)) return fault;
    const Tensors untapped = Only(next, tapped.keys);

    site_ = FaultSite::kTapped;
    Tensors tested = tapped.gradients.empty()
                         ? untapped
                         : RunWhole(comparison_.tested, tapped.tested, tapped.keys, tapped.whole_tested, tested_inputs);
    const bool taps_matter = peers_.Any(MergeUntapped(untapped, tapped.gradients, tested));
    const int64_t skipped_before = skipped_steps_;
    if (auto fault = Compare(tapped, reference_inputs, tested_inputs, std::move(reference), tested)) return fault;

    if (taps_matter && skipped_steps_ == skipped_before) {
      site_ = FaultSite::kUntapped;
      ProgramPair& plain = Pair(comparison_.reference.module(), comparison_.tested.module(), {});
      findings_.Begin(step, plain.tested);
      reference = RunWhole(comparison_.reference, plain.reference, plain.keys, plain.whole_reference, reference_inputs);
      if (auto fault = Compare(plain, reference_inputs, tested_inputs, std::move(reference), Only(next, plain.keys))) {
        fault->message += "\n  It shows only while the gradients are not fetched.";
        return fault;
      }
    }
    if (auto fault = checks_kernels ? CheckKernels(tapped, tested_inputs) : std::nullopt) return fault;
    if (branches_) branches_->Observe(reference_inputs, tested_inputs);
    std::erase_if(next, [](const auto& entry) { return !IsVariable(entry.first); });
    comparison_.tested_state = std::move(next);
    return std::nullopt;
  }

  std::optional<Fault> Compare(ProgramPair& pair, const Tensors& reference_inputs, const Tensors& tested_inputs,
                               Tensors reference, const Tensors& tested) {
    peers_.link().Announce("comparing");
    const Boxes reference_boxes = BoxesOf(reference);
    if (auto fault = findings_.Align(reference, tested)) return fault;
    findings_.Count(reference, tested);
    Points points;
    bool differs = false;
    for (const auto& [key, shard] : tested) {
      points[key] = ExactPoint(reference.at(key).tensor, shard.tensor, comparison_.bounds.is_exact());
      differs |= points[key].error > 0;
    }
    if (comparison_.bounds.is_exact() || !peers_.Any(differs)) return findings_.ApplyBounds(points, reference, tested);

    if (!pair.rest_reference) Split(pair, KeysOf(reference_boxes));
    const bool skips = SkipsUpdate(pair, tested_inputs, reference, tested);
    // Compare the replicas now, so that their tensors can be freed before the float64 runs. Report a mismatch last,
    // since a wrong value is the more useful message.
    const std::optional<Fault> mismatch = findings_.CompareReplicas(
        reference, Only(tested, skips ? Except(pair.keys, pair.gradients) : pair.keys), is_global_);
    Keys rest = Except(pair.keys, pair.updated);
    if (skips) rest = Except(rest, reference_variables_);
    reference = Only(std::move(reference), rest);
    const Tensors tested_rest = Only(tested, rest);
    if (site_ != FaultSite::kStartup) {
      comparison_.bounds.PlanMemory(2 * BytesOf(tested_inputs) + BytesOf(reference_inputs) + 7 * BytesOf(tested_rest) +
                                    3 * comparison_.step_bytes);
    }
    comparison_.bounds.ExcuseRange(ExceedsFloat16(pair, reference_inputs, tested_inputs, skips));
    const auto results_of = [](ProgramVariants& variants, const Tensors& results, const Tensors& inputs) {
      return SideResults{variants, results,
                         [&](const Variation& variation) { return variants.Run(inputs, variation); }};
    };
    points = comparison_.bounds.Measure(results_of(*pair.rest_reference, reference, reference_inputs),
                                        results_of(*pair.rest_tested, tested_rest, tested_inputs),
                                        site_ == FaultSite::kStartup ? Tensors() : Only(tested_inputs, weights_),
                                        skips ? pair.gradients : Keys());
    if (auto fault = findings_.ApplyBounds(points, reference, tested_rest)) return fault;
    reference.clear();
    skipped_steps_ += skips ? 1 : 0;
    if (auto fault = skips ? RequireOverflow(pair, tested_inputs)
                           : CompareUpdates(pair, reference_inputs, tested_inputs, reference_boxes, tested))
      return fault;
    return mismatch;
  }

  // Sets the optimizer's results apart from the rest. `held` are those that this rank has on the reference side.
  void Split(ProgramPair& pair, const Keys& held) {
    const KeyedValues results = ResultsOf(pair.reference);
    const KeyedValues gradients = Only(results, pair.gradients);
    const Keys own = UpdatedBy(pair.reference, gradients);
    pair.updated = peers_.Union(own);
    pair.updated = Except(pair.updated, peers_.Union(Except(held, own)));
    const Slice rest{Except(pair.keys, pair.updated)};
    pair.rest_reference.emplace(peers_, comparison_.reference.role(), pair.reference, rest);
    pair.rest_tested.emplace(peers_, comparison_.tested.role(), pair.tested, rest);

    const KeyedValues tested_gradients = Only(ResultsOf(pair.tested), pair.gradients);
    if (comparison_.bounds.lowers_precision() && peers_.Any(UsesNarrowFloatsAfter(pair.tested, tested_gradients))) {
      pair.narrow_update.emplace(peers_, comparison_.tested.role(), pair.tested,
                                 Slice{pair.updated, {}, tested_gradients});
    }
    Slice update{pair.updated, {}, gradients, false};
    const Module alone = Extract(pair.reference, update);
    if (peers_.Any(std::ranges::any_of(alone.main().ops(), &Op::communicates))) {
      update.keeps_effects = true;
      pair.updates.emplace_back(peers_, comparison_.reference.role(), pair.reference, update);
      return;
    }
    constexpr int64_t kPartBytes = 128 << 20;
    std::vector<Keys> parts;
    int64_t bytes = kPartBytes;
    for (const auto& [key, value] : Only(results, pair.updated)) {
      const int64_t size = IsKnown(value.shape()) ? value.type().bytes() : 0;
      if (bytes + size >= kPartBytes) {
        parts.emplace_back();
        bytes = 0;
      }
      parts.back().insert(key);
      bytes += size;
    }
    for (const Keys& part : parts) {
      update.results = part;
      pair.updates.emplace_back(peers_, comparison_.reference.role(), pair.reference, update, /*is_shared=*/false);
    }
  }

  // Under loss scaling, gradients overflow now and then by design. All ranks must then leave the weights and the
  // optimizer's state as they were.
  bool SkipsUpdate(const ProgramPair& pair, const Tensors& tested_inputs, const Tensors& reference,
                   const Tensors& tested) {
    if (!comparison_.bounds.lowers_precision() || Except(tested_variables_, reference_variables_).empty()) {
      return false;
    }
    bool overflows = false;
    bool updates = false;
    for (const auto& [key, shard] : tested) {
      overflows |= pair.gradients.contains(key) && !AllFinite(shard.tensor) && AllFinite(reference.at(key).tensor);
      const bool is_state = IsVariable(key) && (weights_.contains(key) || pair.updated.contains(key));
      updates |= is_state && !Identical(tested_inputs.at(key).tensor, shard.tensor);
    }
    return peers_.Any(overflows) && !peers_.Any(updates);
  }

  // A claim to lower the precision to float16 is also one to narrow the range, which a situation may well exceed. That
  // is no excuse for an overflow where the reference side's values all fit, unless the step is skipped for it.
  bool ExceedsFloat16(ProgramPair& pair, const Tensors& reference_inputs, const Tensors& tested_inputs, bool skips) {
    if (!findings_.is_lenient() || !comparison_.bounds.lowers_precision()) return false;
    const Program tested = pair.rest_tested.value().inlined();
    const auto gives_float16 = [](Op op) { return op.result_count() > 0 && op.result(0).dtype() == DType::kF16; };
    if (!peers_.Any(std::ranges::any_of(tested.ops(), gives_float16))) return false;
    return skips || !OverflowsNeedlessly(comparison_, pair.rest_reference.value().inlined(), reference_inputs, tested,
                                         tested_inputs);
  }

  // To skip a step is right only if some value of 16 bits, computed in float64, comes near the end of float16's range.
  std::optional<Fault> RequireOverflow(ProgramPair& pair, const Tensors& tested_inputs) {
    if (findings_.is_lenient() || !comparison_.bounds.CanWiden(pair.rest_tested.value()) ||
        WouldOverflow(comparison_, pair.rest_tested->inlined(), tested_inputs))
      return std::nullopt;
    const std::string key = *pair.gradients.begin();
    const int64_t step = comparison_.tested.step();
    return Fault{Str("the update of step ", step,
                     " was skipped since gradients are not finite, but in float64 no value overflows"),
                 key,
                 {.tensor = key, .rank = 0, .step = step}};
  }

  // Only rounding to 16 bits can hide a kernel's fault. A kernel may also be what an approximation approximates.
  std::optional<Fault> CheckKernels(ProgramPair& pair, const Tensors& tested_inputs) {
    ErrorBounds& bounds = comparison_.bounds;
    if (!pair.rest_tested || bounds.claim().approximation > 0 || !bounds.CanWiden(*pair.rest_tested))
      return std::nullopt;
    if (!bounds.lowers_precision() && !peers_.Any(IsNarrow(NarrowestFloat(pair.reference)))) return std::nullopt;
    if (!pair.kernels) pair.kernels.emplace(comparison_, pair.reference, pair.tested);
    return pair.kernels->Run(tested_inputs);
  }

  // Weights that come from different gradients cannot be compared, so both updates get the same ones.
  std::optional<Fault> CompareUpdates(ProgramPair& pair, const Tensors& reference_inputs, const Tensors& tested_inputs,
                                      const Boxes& reference_boxes, const Tensors& tested) {
    if (pair.updated.empty()) return std::nullopt;
    peers_.link().Announce("checking the update");
    const Tensors inputs = Overlay(reference_inputs, peers_.Move(tested, Only(reference_boxes, pair.gradients)));
    const Tensors actual = peers_.Move(tested, Only(reference_boxes, pair.updated));
    Update step{inputs, actual, weights_, pair.narrow_update.has_value()};
    if (pair.narrow_update && comparison_.bounds.CanWiden(*pair.narrow_update)) {
      const Tensors wide =
          pair.narrow_update->Run(Overlay(tested_inputs, Only(tested, pair.gradients)), {Variation::kWide, 0, true});
      step.wide = peers_.Move(wide, BoxesOf(actual));
    }
    Points points;
    Tensors wrong;
    for (ProgramVariants& update : pair.updates) {
      Tensors expected;
      for (const auto& [key, point] : comparison_.bounds.MeasureUpdate(update, step, expected)) {
        points[key] = point;
        if (point.share() > 1) wrong[key] = expected.at(key);
      }
    }
    return findings_.ApplyBounds(points, wrong, actual);
  }

  Comparison& comparison_;
  Peers& peers_;
  Findings& findings_;
  // These sets have the variables of all ranks.
  const Keys reference_variables_;
  const Keys tested_variables_;
  const Keys weights_;
  const bool is_global_;
  std::map<std::pair<TdmModule*, TdmModule*>, ProgramPair> pairs_;
  std::optional<BranchCoverage> branches_;
  FaultSite site_ = FaultSite::kStartup;
  int64_t skipped_steps_ = 0;
};

}  // namespace

std::optional<Fault> CompareInLockstep(Comparison& comparison) { return Lockstep(comparison).Run(); }

}  // namespace tandem::harness::compare
