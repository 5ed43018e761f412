#include "testing/harness/judge/judge.h"

#include <algorithm>

#include "testing/harness/ir_text.h"
#include "testing/harness/judge/bout.h"
#include "testing/static_check/fingerprint.h"

namespace tandem::harness::judge {
namespace {

using static_check::Fingerprint;

Job JobWithoutPasses(Job job) {
  job.options.passes.clear();
  job.options.print = {};
  return job;
}

Job JobWithPasses(Job job, const Trial& trial) {
  for (const auto& [name, value] : trial.on_arguments) job.options.arguments.set(name, value);
  if (trial.on_steps > 0) job.options.steps = trial.on_steps;
  return job;
}

LoadedModel ModelWithPasses(const Job& job, const Trial& trial, int rank, const Model& own, const LoadedModel& off) {
  if (!trial.against.empty()) return OtherModel(job, trial.against, rank, off);
  return trial.on_arguments.empty() ? off : ModelOfJob(job, rank, own);
}

Keys CommonGradients(Bout& bout) {
  const Keys off = bout.peers.Union(bout.off.GradientNames());
  Keys common = bout.peers.Union(bout.on.GradientNames());
  const bool is_one_model = bout.trial.against.empty() && bout.trial.on_arguments.empty();
  std::erase_if(
      common, [&](const std::string& name) { return !off.contains(name) || (name.starts_with('%') && !is_one_model); });
  return common;
}

// Programs that are written per rank need not all have a fetch, but one of them must.
void RequireFetchesExist(Bout& bout) {
  const std::vector<std::string>& fetches = bout.off.job().options.fetches;
  if (fetches.empty()) return;
  const Keys outputs = bout.peers.Union(KeysOf(ResultsOf(bout.off.module().main())));
  for (const std::string& name : fetches) {
    Require(outputs.contains(name), "cannot fetch '", name, "': no rank has an output or value of that name");
  }
}

// Whether two different models update the same variables, which start equal.
bool CanShareState(Bout& bout) {
  const auto assigned = [&](const Side& side) {
    Keys keys = KeysOf(ResultsOf(side.declared().main()));
    std::erase_if(keys, [](const std::string& key) { return !IsVariable(key); });
    return bout.peers.Union(keys);
  };
  const Keys keys = assigned(bout.off);
  const Keys on_keys = assigned(bout.on);
  const Tensors on = bout.trial.against.empty() ? bout.on_state : Only(bout.on_state, keys);
  const Tensors off = bout.peers.Move(bout.off_state, FrameOf(on));
  const bool starts_apart = std::ranges::any_of(on, [&](const auto& entry) {
    return !off.contains(entry.first) || off.at(entry.first).tensor != entry.second.tensor;
  });
  return !bout.peers.Any(starts_apart) && keys == on_keys;
}

// Whether the unsharded program means the same as the sharded one, and there is room for it.
bool SuitsUnsharded(Bout& bout) {
  const bool takes_addends = std::ranges::any_of(InputsOf(bout.on.source().main()), [](Op input) {
    return !input.result().get<Sharding>("shard", {}).partial.empty();
  });
  if (!bout.on.is_partitioned()) return false;
  std::string fingerprint;
  for (const auto& [name, feed] : bout.on.feeds()) {
    fingerprint += Str(name, std::hash<std::string_view>()(io::BytesOf(feed.tensor)));
  }
  const std::vector<Attr> all = bout.peers.Gather(fingerprint);
  if (takes_addends || std::ranges::count(all, all[0]) < std::ssize(all)) {
    bout.ledger.Note("The verdict does without an unsharded run, as the ranks are not all fed the whole batch.");
    return false;
  }
  bout.on_state = bout.on.Start();
  bout.on.Step(bout.on_state);
  // Rank 0 gets every rank's temporaries, and the whole state before and after.
  int64_t bytes = 4 * BytesOf(bout.on_state) + 2 * bout.on.temporary_bytes();
  for (const Value variable : bout.off.source().variables()) bytes += 2 * variable.type().bytes();
  return bout.referee.Fits(bytes, "an unsharded run");
}

std::optional<Fault> ComparePasses(Bout& bout, const Alignment& align) {
  const Trial& trial = bout.trial;
  bout.off.Prepare(0);
  RequireFetchesExist(bout);
  bout.off_state = bout.off.Start();
  if (auto fault = bout.Prepare(0)) return fault;
  bout.on_state = bout.on.Start();
  const bool is_one_model = trial.against.empty() && trial.on_arguments.empty();
  if (!is_one_model || align) bout.referee.Allow(Numerics::kReassociates);
  if (!trial.against.empty()) {
    const auto is_narrow = [&](const Side& side) {
      return bout.peers.Any(UnitRoundoff(NarrowestFloat(side.declared().main())) > UnitRoundoff(DType::kF32));
    };
    if (is_narrow(bout.on) && !is_narrow(bout.off)) bout.referee.Allow(Numerics::kLowersPrecision);
  }
  // Loading drops much of the startup program, and with it whatever a pass did there.
  if (is_one_model && !bout.on.job().options.load.empty() && !bout.on.changing_passes().empty() &&
      !bout.peers.Any(Fingerprint(bout.off.module()) != Fingerprint(bout.on.module()))) {
    bout.ledger.Doubt(
        "the passes changed only how variables start, which the checkpoint replaces; check without loading");
  }
  if (!trial.measured || align) return CompareTrajectories(bout, align);
  if (is_one_model || CanShareState(bout)) return CompareInLockstep(bout);
  bout.ledger.Note("The two sides' variables differ, so only their outputs are compared.");
  return CompareTrajectories(bout, align);
}

std::optional<Fault> CompareSharding(Bout& bout) {
  bout.referee.Allow(Numerics::kReassociates);
  if (auto fault = bout.on.Prepare(0)) return fault;
  if (!SuitsUnsharded(bout)) {
    bout.ledger.Doubt("no pass is named, and there is no unsharded run to compare with; name a pass with --pass");
    return std::nullopt;
  }
  bout.off.Prepare(0);
  bout.off_state = bout.off.Start();
  return CompareInLockstep(bout);
}

}  // namespace

std::optional<Fault> Bout::Prepare(int64_t step) {
  off.Prepare(step);
  std::optional<Fault> fault = on.Prepare(step);
  // The untapped program without the passes may not be compiled yet. This throws if it has the fault too.
  if (fault) off.module();
  referee.Allow(on.numerics());
  return fault;
}

std::optional<Fault> Bout::StepOn(const Tensors& variables, Tensors& results) {
  results = on.Step(variables);
  for (int schedule = 1; schedule < trial.schedules; ++schedule) {
    if (auto fault = ledger.CompareSchedules(results, on.Step(variables), schedule)) return fault;
  }
  return std::nullopt;
}

Ruling Judge(const Job& job, ExecutorOptions executor, Progress& progress, const Model& own, const Alignment& align) {
  const auto trial = Unpack<Trial>(job.trial.attr("trial"));
  // Each form of each program has a plan, as does each shape of message.
  executor.max_cached_plans = 256;
  Peers peers(executor, progress.announce);
  Ledger ledger(peers, trial);
  Referee referee(peers, ledger, trial);
  const LoadedModel model = ModelOfJob(job, peers.rank(), own);
  const Job on_job = JobWithPasses(job, trial);
  Side off(peers, progress, trial.is_of_sharding ? Side::kUnsharded : Side::kOff, JobWithoutPasses(job), model);
  Side on(peers, progress, trial.is_of_sharding ? Side::kSharded : Side::kOn, on_job,
          ModelWithPasses(on_job, trial, peers.rank(), own, model));
  Bout bout{trial, peers, ledger, referee, off, on};
  if (trial.measured && (!align || trial.is_of_sharding)) bout.gradients = CommonGradients(bout);
  off.Tap(bout.gradients);
  on.Tap(bout.gradients);

  const std::optional<Fault> fault = trial.is_of_sharding ? CompareSharding(bout) : ComparePasses(bout, align);
  Ruling ruling{ledger.Close(fault, job.options.steps),
                {on.changing_passes().begin(), on.changing_passes().end()},
                {on.inexact_passes().begin(), on.inexact_passes().end()},
                !peers.Any(IsWrittenPerRank(model.module)) && (peers.size() > 1 || model.module.has("pipeline"))};
  CheckResult& result = ruling.result;
  result.rule = !trial.measured ? "fixed" : referee.numerics() == Numerics::kExact ? "exact" : "measured";
  if (trial.keeps_programs && off.step() >= 0) {
    const int shown = fault ? std::max(0, fault->blame.rank) : 0;
    const auto outline = [&](Side& side, int rank) {
      const Module& module = side.module();
      return peers.Gather(peers.rank() == rank ? Attr(Outline(module)) : Attr())[rank].AsString();
    };
    result.ir_before = outline(off, trial.is_of_sharding ? 0 : shown);
    result.ir_after = outline(on, shown);
  }
  return ruling;
}

}  // namespace tandem::harness::judge
