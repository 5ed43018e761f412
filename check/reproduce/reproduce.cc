#include "check/reproduce/reproduce.h"

#include <algorithm>

#include "check/reproduce/folder.h"
#include "check/reproduce/shrink.h"

namespace tandem::harness::reproduce {
namespace {

// Has a worker write the job's case, and gives the number of its ops.
int64_t Write(Job job, const std::string& folder, const CheckResult& found, Launcher& launcher) {
  constexpr const char* kName = "reproduction";
  job.task = Task::kWriteReproduction;
  job.folder = folder;
  job.found = {.verdict = found.verdict, .message = found.message};
  const JobResult written = launcher.Launch(job, kName);
  const int64_t ops = written.ok ? launcher.Result(kName, 0).outcome.reproduction_ops : 0;
  launcher.Discard(kName);
  if (!written.ok) Fail(written.code, written.message);
  return ops;
}

std::optional<Shrunk> ShrinkAlike(Case checked, const CaseChecker& check, const CheckResult& result) {
  constexpr double kLeastTimeout = 5;
  Request& options = checked.options;
  // A smaller program is another program, which may well give NaN on both sides.
  options.tolerance.equal_nan = true;
  options.unsharded = result.blame && result.blame->pass == "partition";
  options.timeout = std::min(options.timeout, std::max(options.shrink_seconds, kLeastTimeout));
  // No value is to blame if the side with the passes could not run, unless its communication does not match.
  const auto kind = [](const CheckResult& r) {
    return std::pair(r.verdict, r.verdict == Verdict::kFailed && r.blame && !r.blame->op.empty());
  };
  const auto fails = [&](const Case& smaller) { return kind(check(smaller, /*blames=*/false)) == kind(result); };
  return Shrink(checked, fails, options.shrink_seconds);
}

void WriteFolders(const Job& job, Launcher& launcher, const CaseChecker& check, CheckResult& result) {
  const Cluster* cluster = launcher.context().cluster;
  WorkFolder folder(job.request.temporary_folder);
  const int64_t ops = Write(job, folder.path(), result, launcher);
  folder.Keep();
  Reproduction& reproduction = result.reproduction.emplace(Reproduction{folder.path(), ops});
  if (!check || job.request.shrink_seconds == 0) return;

  // What is shrunk is what the folder replays.
  Case original = ReadFolder(folder.path(), job.request);
  original.options.mesh = "";
  original.options.shrink_seconds = job.request.shrink_seconds;
  const std::optional<Shrunk> shrunk = ShrinkAlike(original, check, result);
  if (!shrunk) {
    result.notes.emplace_back("The case was not shrunk, as the fault did not show again with NaN taken to equal NaN.");
    return;
  }
  if (shrunk->is_cut_short) result.notes.emplace_back("Shrinking ran out of time; give it more with --shrink SECONDS.");
  Job smallest = ResolveJob(shrunk->smallest, false, cluster);
  smallest.request.timeout = job.request.timeout;
  smallest.request.threads = job.request.threads;
  const std::string path = folder.path() + "/smallest";
  reproduction.smallest_ops = Write(smallest, path, check(shrunk->smallest, /*blames=*/true), launcher);
  reproduction.smallest_ranks = smallest.world_size;
  reproduction.smallest = path;
}

}  // namespace

void Reproduce(Job job, Launcher& launcher, const CaseChecker& check, CheckResult& result) {
  // The folder goes only as far as the step that went wrong.
  if (result.blame && result.blame->step >= 0) job.request.steps = result.blame->step + 1;
  if (job.request.static_only) job.request.steps = 1;
  // The verdict stands, whatever happens here.
  try {
    WriteFolders(job, launcher, check, result);
  } catch (const Error& error) {
    result.notes.push_back(
        Str("The ", result.reproduction ? "smallest " : "", "case could not be written: ", error.what()));
  }
}

}  // namespace tandem::harness::reproduce
