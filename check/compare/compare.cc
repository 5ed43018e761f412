#include "check/compare/compare.h"

#include <algorithm>

#include "check/compare/comparison.h"
#include "check/report/ir_text.h"
#include "check/static/fingerprint.h"

namespace tandem::harness::compare {
namespace {

using static_check::Fingerprint;

Keys CommonGradients(Comparison& comparison) {
  const Keys reference = comparison.peers.Union(comparison.reference.GradientNames());
  Keys common = comparison.peers.Union(comparison.tested.GradientNames());
  const bool is_one_model = IsOneModel(comparison.job.request);
  std::erase_if(common, [&](const std::string& name) {
    return !reference.contains(name) || (name.starts_with('%') && !is_one_model);
  });
  return common;
}

// Programs that are written per rank need not all have a fetch, but one of them must.
void RequireFetchesExist(Comparison& comparison) {
  const std::vector<std::string>& fetches = comparison.reference.job().request.fetches;
  if (fetches.empty()) return;
  const Keys outputs = comparison.peers.Union(KeysOf(ResultsOf(comparison.reference.module().main())));
  for (const std::string& name : fetches) {
    if (!outputs.contains(name)) ReadingInput([&] { FailToFetch(name); });
  }
}

// Whether two different models update the same variables, which start equal.
bool CanShareState(Comparison& comparison) {
  const auto assigned = [&](const Side& side) {
    Keys keys = KeysOf(ResultsOf(side.declared().main()));
    std::erase_if(keys, [](const std::string& key) { return !IsVariable(key); });
    return comparison.peers.Union(keys);
  };
  const Keys keys = assigned(comparison.reference);
  const Keys tested_keys = assigned(comparison.tested);
  const Tensors tested =
      comparison.job.request.against.empty() ? comparison.tested_state : Only(comparison.tested_state, keys);
  const Tensors reference = comparison.peers.Move(comparison.reference_state, BoxesOf(tested));
  const bool starts_apart = std::ranges::any_of(tested, [&](const auto& entry) {
    return !reference.contains(entry.first) || reference.at(entry.first).tensor != entry.second.tensor;
  });
  return !comparison.peers.Any(starts_apart) && keys == tested_keys;
}

// Whether the unsharded program means the same as the sharded one, and there is room for it.
bool SuitsUnsharded(Comparison& comparison) {
  const bool takes_addends = std::ranges::any_of(InputsOf(comparison.tested.source().main()), [](Op input) {
    return !input.result().get<Sharding>("shard", {}).partial.empty();
  });
  if (!comparison.tested.is_partitioned()) return false;
  std::string fingerprint;
  for (const auto& [name, feed] : comparison.tested.feeds()) {
    fingerprint += Str(name, std::hash<std::string_view>()(io::BytesOf(feed.tensor)));
  }
  const std::vector<std::string> all = comparison.peers.Gather(fingerprint);
  if (takes_addends || std::ranges::count(all, all[0]) < std::ssize(all)) {
    comparison.findings.Note(
        "The verdict does without an unsharded run, as the ranks are not all fed the whole batch.");
    return false;
  }
  comparison.tested_state = comparison.tested.Start();
  comparison.tested.Step(comparison.tested_state);
  // Rank 0 gets every rank's temporaries, and the whole state before and after.
  int64_t bytes = 4 * BytesOf(comparison.tested_state) + 2 * comparison.tested.temporary_bytes();
  for (const Value variable : comparison.reference.source().variables()) bytes += 2 * variable.type().bytes();
  return comparison.bounds.Fits(bytes, "an unsharded run");
}

std::optional<Fault> ComparePasses(Comparison& comparison, const Aligner& align) {
  const Request& request = comparison.job.request;
  comparison.reference.Prepare(0);
  RequireFetchesExist(comparison);
  comparison.reference_state = comparison.reference.Start();
  if (auto fault = comparison.Prepare(0)) return fault;
  comparison.tested_state = comparison.tested.Start();
  const bool is_one_model = IsOneModel(request);
  if (!is_one_model || align) comparison.bounds.Allow(Numerics::kReassociates);
  if (!request.against.empty()) {
    const auto is_narrow = [&](const Side& side) {
      return comparison.peers.Any(UnitRoundoff(NarrowestFloat(side.declared().main())) > UnitRoundoff(DType::kF32));
    };
    if (is_narrow(comparison.tested) && !is_narrow(comparison.reference))
      comparison.bounds.Allow(Numerics::kLowersPrecision);
  }
  // Loading drops much of the startup program, and with it whatever a pass did there.
  if (is_one_model && !comparison.tested.job().request.load.empty() && !comparison.tested.changing_passes().empty() &&
      !comparison.peers.Any(Fingerprint(comparison.reference.module()) != Fingerprint(comparison.tested.module()))) {
    comparison.findings.MarkUntested(
        "the passes changed only how variables start, which the checkpoint replaces; check without loading");
  }
  if (!request.measured || align) return CompareTrajectories(comparison, align);
  if (is_one_model || CanShareState(comparison)) return CompareInLockstep(comparison);
  comparison.findings.Note("The two sides' variables differ, so only their outputs are compared.");
  return CompareTrajectories(comparison, align);
}

std::optional<Fault> CompareSharding(Comparison& comparison) {
  comparison.bounds.Allow(Numerics::kReassociates);
  if (auto fault = comparison.tested.Prepare(0)) return fault;
  if (!SuitsUnsharded(comparison)) {
    comparison.findings.MarkUntested(
        "no pass is named, and there is no unsharded run to compare with; name a pass with --pass");
    return std::nullopt;
  }
  comparison.reference.Prepare(0);
  comparison.reference_state = comparison.reference.Start();
  return CompareInLockstep(comparison);
}

}  // namespace

std::optional<Fault> Comparison::Prepare(int64_t step) {
  reference.Prepare(step);
  std::optional<Fault> fault = tested.Prepare(step);
  // The reference side's untapped program may not be compiled yet. Compiling it throws if it has the fault too.
  if (fault) reference.module();
  bounds.Allow(tested.numerics());
  return fault;
}

std::optional<Fault> Comparison::StepTested(const Tensors& variables, Tensors& results) {
  results = tested.Step(variables);
  for (int schedule = 1; schedule < job.request.schedules; ++schedule) {
    if (auto fault = findings.CompareSchedules(results, tested.Step(variables), schedule)) return fault;
  }
  return std::nullopt;
}

ComparisonResult CompareSides(const Job& job, const LoadedModel& reference_model, const LoadedModel& tested_model,
                              const Aligner& align, const Executor& executor, WorkerLink& link,
                              const std::function<void(const std::string&)>& print) {
  const bool is_of_sharding = job.task == Task::kCompareSharding;
  Job reference_job = job;
  reference_job.request.passes.clear();
  Job tested_job = job;
  if (job.request.on_steps > 0) tested_job.request.steps = job.request.on_steps;
  Peers peers(executor, job, link);
  Findings findings(peers, job);
  ErrorBounds bounds(peers, findings, job);
  Side reference(peers, is_of_sharding ? Role::kUnsharded : Role::kReference, reference_job, reference_model, nullptr);
  Side tested(peers, is_of_sharding ? Role::kSharded : Role::kTested, tested_job, tested_model, print);
  Comparison comparison{job, peers, findings, bounds, reference, tested};
  if (job.request.measured && (!align || is_of_sharding)) comparison.gradients = CommonGradients(comparison);
  reference.Tap(comparison.gradients);
  tested.Tap(comparison.gradients);

  const std::optional<Fault> fault = is_of_sharding ? CompareSharding(comparison) : ComparePasses(comparison, align);
  CheckResult result = findings.Conclude(fault, job.request.steps);
  result.rule = !job.request.measured ? "fixed" : bounds.numerics() == Numerics::kExact ? "exact" : "measured";
  if (!job.request.report.empty() && reference.step() >= 0) {
    const int shown = fault ? std::max(0, fault->blame.rank) : 0;
    const auto outline = [&](Side& side, int rank) {
      const Module& module = side.module();
      return peers.Gather(peers.rank() == rank ? Outline(module) : "")[rank];
    };
    result.ir_before = outline(reference, is_of_sharding ? 0 : shown);
    result.ir_after = outline(tested, shown);
  }
  const Module& source = reference_model.module;
  return {result,
          {tested.changing_passes().begin(), tested.changing_passes().end()},
          {tested.inexact_passes().begin(), tested.inexact_passes().end()},
          !peers.Any(IsWrittenPerRank(source)) && (peers.size() > 1 || source.has("pipeline"))};
}

}  // namespace tandem::harness::compare
