// A run, from the request to its results. No step that it has finished is lost to a signal or to a bad batch.
#include "check/launch/run.h"

#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "check/api/check.h"
#include "check/launch/placement.h"
#include "check/launch/request_files.h"
#include "check/model/compilation.h"

namespace tandem::harness {
namespace {

void ScheduleSaves(Job& job) {
  const std::string& text = job.request.save_every;
  int64_t steps = 0;
  absl::Duration time;
  const bool counts_steps = absl::SimpleAtoi(text, &steps);
  Require(counts_steps ? steps >= 0 : absl::ParseDuration(text, &time) && time > absl::ZeroDuration(),
          "--save-every is a number of steps, or a time such as 30s, 10m or 1h, not '", text, "'");
  job.save_every_steps = counts_steps ? steps : 0;
  job.save_every_seconds = absl::ToDoubleSeconds(time);
  job.saves_midway = !job.request.save.empty();
}

// A step that fails may have updated some variables in place already. But runs repeat, so this takes the steps since
// the last checkpoint again, and saves those. Returns the number of steps that the checkpoint then has.
int64_t SaveLastWholeStep(Job job, const FollowedRun& failed, Launcher& launcher) {
  constexpr const char* kName = "again";
  const int64_t saved = failed.steps_saved();
  if (failed.steps_taken() == saved) return saved;
  TANDEM_LOG(TDM_LOG_WARNING, "Step ", failed.steps_taken(), " failed. Taking steps ", saved, " to ",
             failed.steps_taken() - 1, " again, to save them");
  Request& request = job.request;
  if (saved > 0) request.load = request.save;
  request.steps = failed.steps_taken() - saved;
  request.out = request.profile = request.statistics_file = "";
  request.print = {};
  job.resumed_step = saved;
  job.keeps_outputs = false;
  job.is_quiet = true;
  FollowedRun again(job, launcher, kName, /*reports_steps=*/false);
  try {
    again.Launch(/*is_last=*/true);
  } catch (const Error& error) {
    TANDEM_LOG(TDM_LOG_WARNING, error.what());
  }
  launcher.Discard(kName);
  return saved + again.steps_saved();
}

// A communicator that only queues its calls, as NCCL does, gives wrong data if the ranks' calls do not match.
void RequireMatchingCalls(Job job, Launcher& launcher) {
  constexpr const char* kName = "match";
  job.task = Task::kMatchCommunication;
  job.request.static_only = true;
  job.request.print = {};
  job.is_quiet = true;
  const JobResult outcome = launcher.Launch(job, kName);
  const CheckResult result = outcome.ok ? launcher.Result(kName, 0).outcome.comparison.value().result : CheckResult();
  launcher.Discard(kName);
  if (!outcome.ok) Fail(outcome.code, outcome.message);
  Require(result.verdict != Verdict::kFailed, result.message);
}

// Whether the failure would come again at the same step, and no sooner.
bool IsInTheProgram(const JobResult& failure) {
  return !failure.is_machine_fault && failure.code != Code::kDeadlineExceeded;
}

std::string WhatIsSaved(const Job& job, int64_t steps) {
  return Str(job.request.save, " has the state after step ", steps - 1, "; --load goes on from there");
}

}  // namespace

RunResult RunModel(const RunOptions& options, const Context& context, bool all_tensors) {
  RequireDistinctFiles({options});
  Launcher launcher(context, options);
  Job job = ResolveJob({WithPipesCopied({options}, launcher.folder())}, context.workers.has_model, context.cluster);
  if (job.request.steps == 0) job.request.steps = 1;
  job.keeps_outputs = all_tensors;
  job.keeps_variables = all_tensors || !options.save.empty();
  ScheduleSaves(job);
  RequireRunFilesWritable(job);
  // Passes cannot be settled for a device that is absent, which the launch then reports.
  if (job.placement.shortage.empty()) {
    for (const std::string& notice : SettlePasses(job, /*tests_optimize=*/false).notices)
      TANDEM_LOG(TDM_LOG_WARNING, notice);
    if (job.world_size > 1 && QueuesOnGpu(job.request)) RequireMatchingCalls(job, launcher);
  }

  FollowedRun run(job, launcher, "run", /*reports_steps=*/true);
  JobResult outcome;
  std::optional<int64_t> saved;
  try {
    // The workers of a run that saves may be needed again, and MPI cannot start new ones.
    outcome = run.Launch(/*is_last=*/!job.saves_midway);
    if (job.saves_midway && outcome.ok) outcome = launcher.Finish();
    if (job.saves_midway && !outcome.ok && IsInTheProgram(outcome)) saved = SaveLastWholeStep(job, run, launcher);
    if (outcome.ok && run.steps_taken() < job.request.steps) Fail(Code::kCancelled, "a rank was stopped by SIGTERM");
  } catch (const Cancelled&) {
    if (run.steps_saved() > 0) TANDEM_LOG(TDM_LOG_WARNING, WhatIsSaved(job, run.steps_saved()));
    throw;
  } catch (const BadInput&) {
    throw;
  } catch (const MachineFault& fault) {
    outcome = fault.failure();
  } catch (const Error& error) {
    if (run.steps_taken() == 0) throw;
    outcome = {{.ok = false, .message = error.what(), .code = error.code()}};
  }
  if (const int64_t steps = saved.value_or(run.steps_saved()); !outcome.ok && steps > 0) {
    outcome.message += "\n  " + WhatIsSaved(job, steps);
  }
  RunResult result = run.result();
  static_cast<LaunchResult&>(result) = outcome;
  return result;
}

}  // namespace tandem::harness
