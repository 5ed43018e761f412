// Serves the fixed rule, and sides whose states cannot be shared. Under the measured rule, each variation of a side
// goes through all the steps by itself, so the noise piles up just as the error does.
#include <algorithm>

#include "check/compare/comparison.h"

namespace tandem::harness::compare {
namespace {

// Takes the outputs out, and leaves the variables.
Tensors TakeOutputs(Tensors& results) {
  Tensors outputs = results;
  std::erase_if(outputs, [](const auto& entry) { return IsVariable(entry.first); });
  std::erase_if(results, [](const auto& entry) { return !IsVariable(entry.first); });
  return outputs;
}

// A round is a step, or one of the sets of tensors that the alignment gives.
class Trajectory {
 public:
  Trajectory(Comparison& comparison, bool with_passes, const Aligner& align)
      : comparison_(comparison),
        side_(with_passes ? comparison.tested : comparison.reference),
        with_passes_(with_passes),
        align_(align) {}

  // A fault that a step has met, in the ranks' communication or between schedules.
  const std::optional<Fault>& fault() const { return fault_; }

  int64_t rounds() {
    if (!align_) return side_.job().request.steps;
    return std::ssize(Aligned({}));
  }

  Tensors Run(int64_t round, Variation variation) {
    if (align_) return Aligned(variation).at(round);
    Progress& progress = ProgressOf(variation);
    Tensors outputs;
    while (progress.steps <= round && !fault_) outputs = Advance(progress, variation);
    return outputs;
  }

  // Gives the current step's program.
  ProgramVariants& variants() {
    const Program main = side_.module().main();
    auto found = variants_.find(main.c());
    if (found == variants_.end()) {
      found =
          variants_.try_emplace(main.c(), comparison_.peers, side_.role(), main, Slice{KeysOf(ResultsOf(main))}).first;
    }
    return found->second;
  }

 private:
  struct Progress {
    Tensors state;
    int64_t steps = 0;
    std::vector<Tensors> aligned = {};
  };

  Progress& ProgressOf(Variation variation) {
    return progress_
        .try_emplace(variation, Progress{with_passes_ ? comparison_.tested_state : comparison_.reference_state})
        .first->second;
  }

  Tensors Advance(Progress& progress, Variation variation) {
    const int64_t step = progress.steps++;
    if ((fault_ = side_.Prepare(step))) return {};
    Tensors results;
    if (variation != Variation()) {
      results = Overlay(progress.state, variants().Run(Overlay(progress.state, side_.feeds()), variation));
    } else if (with_passes_) {
      comparison_.findings.Begin(step, side_.module().main());
      fault_ = comparison_.StepTested(progress.state, results);
    } else {
      results = side_.Step(progress.state);
    }
    Tensors outputs = TakeOutputs(results);
    progress.state = std::move(results);
    return outputs;
  }

  const std::vector<Tensors>& Aligned(Variation variation) {
    Progress& progress = ProgressOf(variation);
    if (progress.steps > 0) return progress.aligned;
    std::vector<Attrs> steps;
    Tensors last;
    while (progress.steps < side_.job().request.steps) {
      last = Advance(progress, variation);
      if (fault_) return progress.aligned;
      Attrs& fetched = steps.emplace_back();
      for (const auto& [name, shard] : last) fetched.set(name, shard.tensor);
    }
    for (const Attrs& round : align_(with_passes_, std::move(steps))) {
      Tensors& tensors = progress.aligned.emplace_back();
      for (const auto& [name, attr] : round) {
        const Tensor tensor = attr.AsTensor();
        const bool keeps_place = last.contains(name) && last.at(name).tensor.shape() == tensor.shape();
        tensors[name] = keeps_place ? last.at(name) : Shard{name, {}, tensor.shape(), Shape(tensor.shape().size(), 0)};
        tensors[name].tensor = tensor;
      }
    }
    return progress.aligned;
  }

  Comparison& comparison_;
  Side& side_;
  const bool with_passes_;
  const Aligner& align_;
  std::map<Variation, Progress> progress_;
  std::map<TdmProgram*, ProgramVariants> variants_;
  std::optional<Fault> fault_;
};

std::optional<Fault> CompareRound(Comparison& comparison, Trajectory& reference, Trajectory& tested, int64_t round) {
  Tensors before = reference.Run(round, {});
  const int64_t temporary_bytes = comparison.reference.temporary_bytes();
  const Tensors after = tested.Run(round, {});
  if (tested.fault()) return tested.fault();
  comparison.peers.link().Announce("comparing");
  comparison.findings.Begin(round, comparison.tested.module().main());
  if (auto fault = comparison.findings.Align(before, after)) return fault;
  comparison.findings.Count(before, after);
  if (!comparison.job.request.measured) return comparison.findings.ApplyFixedRule(before, after);
  comparison.bounds.PlanMemory(5 * (BytesOf(comparison.reference_state) + BytesOf(comparison.tested_state)) +
                               7 * BytesOf(after) + 3 * temporary_bytes);
  const Points points = comparison.bounds.Measure(
      {reference.variants(), before, [&](const Variation& variation) { return reference.Run(round, variation); }},
      {tested.variants(), after, [&](const Variation& variation) { return tested.Run(round, variation); }});
  return comparison.findings.ApplyBounds(points, before, after);
}

}  // namespace

std::optional<Fault> CompareTrajectories(Comparison& comparison, const Aligner& align) {
  Trajectory reference(comparison, false, align);
  Trajectory tested(comparison, true, align);
  const int64_t rounds = reference.rounds();
  const int64_t tested_rounds = tested.rounds();
  if (tested.fault()) return tested.fault();
  for (const int64_t each : comparison.peers.Gather(tested_rounds)) {
    if (each == rounds) continue;
    throw BadInput({Code::kInvalidArgument, Str("the alignment gives ", rounds,
                                                " sets of tensors without the passes, but ", each, " with them")});
  }
  for (int64_t round = 0; round < rounds; ++round) {
    std::optional<Fault> fault = CompareRound(comparison, reference, tested, round);
    if (!fault) continue;
    if (!comparison.job.blames || fault->verdict == Verdict::kFailed) return fault;
    // Later, the sides' states have parted. What made them part shows at the first step, if it is always at work.
    comparison.Prepare(0);
    BlameOp(comparison, FaultSite::kUntapped, !align && comparison.job.request.on_arguments.empty(), *fault);
    return fault;
  }
  return std::nullopt;
}

}  // namespace tandem::harness::compare
