#include "testing/harness/harness.h"

#include <algorithm>
#include <map>

#include "testing/harness/compilation.h"
#include "testing/harness/run_files.h"
#include "testing/harness/session.h"

namespace tandem::harness {
namespace {

// Programs that are written per rank need not all have a fetch, but one of them must.
void RequireFetchesExist(const Job& job, const LaunchFiles& files) {
  if (job.options.fetches.empty()) return;
  std::map<std::string, int> absences;
  for (const Record& outcome : ReadOutcomes(job, files)) {
    for (const std::string& name : outcome.fields.get<std::vector<std::string>>("absent_fetches")) {
      Require(
          ++absences[name] < job.world_size * std::count(job.options.fetches.begin(), job.options.fetches.end(), name),
          "cannot fetch '", name, "': no rank has an output or value of that name");
    }
  }
}

}  // namespace

RunResult Run(const RunOptions& options, const Caller& caller) {
  Job job = Job::Resolve(options, caller.has_own_model);
  if (job.options.steps == 0) job.options.steps = 1;
  job.keep_variables = caller.wants_all_tensors || !options.save.empty();
  RequireRunFilesWritable(job);
  RunResult result;
  result.seed = job.seed;
  // Passes cannot be settled for a device that is absent.
  if (!job.placement.shortage.empty()) {
    static_cast<LaunchResult&>(result) = {false, job.placement.shortage, -1, Code::kUnavailable, true};
    return result;
  }
  for (const std::string& notice : SettlePasses(job, /*tests_optimize=*/false).notices) {
    std::fprintf(stderr, "warning: %s\n", notice.c_str());
  }
  Launcher launcher(caller.command);
  static_cast<LaunchResult&>(result) = launcher.LaunchOnce(job, "run");
  ShowPrinted(job, launcher.files("run"));
  if (!result.ok) return result;
  RequireFetchesExist(job, launcher.files("run"));
  try {
    return CollectRun(job, launcher.files("run"), caller.wants_all_tensors);
  } catch (const Error& error) {
    static_cast<LaunchResult&>(result) = {false, error.what(), -1, error.code()};
    return result;
  }
}

CheckResult Check(const CheckOptions& options, const Caller& caller) {
  Session session(caller);
  CheckResult result = session.Judge({options}, {.is_full = true});
  // A worker that is a test exits badly if one of its expectations has failed.
  const LaunchResult end = session.launcher().Finish();
  if (!end.ok && result.verdict != Verdict::kFailed) Fail(end.code, "a worker did not end well: ", end.message);
  return result;
}

}  // namespace tandem::harness
