#include "testing/harness/harness.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_join.h"
#include "testing/harness/compare.h"
#include "testing/harness/model_source.h"
#include "testing/harness/run_files.h"

namespace tandem::harness {
namespace {

std::string Plural(int64_t count, const char* noun) { return Str(count, " ", noun, count == 1 ? "" : "s"); }

// Among several passes it is not known which one is at fault, unless the error says so.
std::string Suspect(const CheckOptions& options, const std::string& message) {
  for (const std::string& spec : options.passes) {
    std::string name = SplitSpec(spec).first;
    if (message.find("the pass '" + name + "'") != std::string::npos) return name;
  }
  return options.passes.size() == 1 ? SplitSpec(options.passes[0]).first : "";
}

// The jobs without and with the passes. Files of results are the second one's.
std::pair<Job, Job> MakeSides(const CheckOptions& options, const Caller& caller) {
  Require(!options.passes.empty(), "there is nothing to check; name a pass with --pass");
  for (const double bound : {options.tolerance.rtol, options.tolerance.atol}) {
    Require(bound >= 0 && std::isfinite(bound), "a tolerance must be finite and not negative, unlike ", bound);
  }
  Job on = Job::Resolve(options, caller.has_own_model);
  if (on.options.steps == 0) on.options.steps = 3;
  on.options.passes.insert(on.options.passes.begin(), options.base_passes.begin(), options.base_passes.end());
  Job off = on;
  off.options.passes = options.base_passes;
  off.other_passes = options.passes;
  off.options.out = off.options.save = off.statistics_file = "";
  on.keep_variables = !options.save.empty();
  if (!options.profile.empty()) {
    off.options.profile += "/off";
    on.options.profile += "/on";
  }
  RequireRunFilesWritable(off);
  RequireRunFilesWritable(on);
  return {off, on};
}

// The passes under test that changed nothing on any rank.
std::vector<std::string> IdlePasses(const CheckOptions& options, const Job& on, const LaunchFiles& files) {
  std::vector<bool> changed(on.options.passes.size());
  for (const Record& outcome : ReadOutcomes(on, files)) {
    for (const int index : outcome.fields.get<std::vector<int>>("changing_passes")) changed[index] = true;
  }
  std::vector<std::string> idle;
  for (size_t i = options.base_passes.size(); i < changed.size(); ++i) {
    if (!changed[i]) idle.push_back("'" + on.options.passes[i] + "'");
  }
  return idle;
}

bool LoadingUndidThePasses(const Job& job, const Launcher& launcher) {
  if (job.options.load.empty()) return false;
  const std::vector<Record> off = ReadOutcomes(job, launcher.files("off"));
  const std::vector<Record> on = ReadOutcomes(job, launcher.files("on"));
  return std::equal(off.begin(), off.end(), on.begin(), [](const Record& a, const Record& b) {
    return a.fields.attr("loaded_module_hash") == b.fields.attr("loaded_module_hash");
  });
}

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

CheckResult Judge(const CheckOptions& options, const Job& on, Launcher& launcher) {
  Comparer comparer(options.tolerance);
  StepReader off_reader(on, launcher.files("off"));
  StepReader on_reader(on, launcher.files("on"));
  for (int64_t step = 0; step < on.options.steps; ++step) {
    const std::vector<Record> off_records = off_reader.Next();
    const std::vector<Record> on_records = on_reader.Next();
    for (int rank = 0; rank < on.world_size; ++rank) {
      const std::optional<Mismatch> mismatch = comparer.Compare(off_records[rank].shards, on_records[rank].shards);
      if (!mismatch) continue;
      launcher.folder().Keep();
      return {Verdict::kDifferent,
              Str("'", mismatch->tensor, "' on rank ", rank, " at step ", step, ": ", mismatch->description,
                  "\n  The logs are in ", launcher.folder().path()),
              on.seed, false, Blame{Suspect(options, ""), "", mismatch->tensor, rank, step}};
    }
  }
  CheckResult result{Verdict::kUntested, "", on.seed, comparer.bit_exact(), {}};
  if (const std::vector<std::string> idle = IdlePasses(options, on, launcher.files("on")); !idle.empty()) {
    result.message =
        absl::StrJoin(idle, " and ") + " changed nothing on any rank; try a model or mesh where it applies";
  } else if (LoadingUndidThePasses(on, launcher)) {
    result.message =
        "the passes changed only how variables start, which the checkpoint replaces; check without loading";
  } else if (comparer.elements() == 0) {
    result.message = "the model has no outputs to compare; give it some, or use --fetch";
  } else {
    result.verdict = Verdict::kSame;
    result.message =
        Str(Plural(comparer.elements(), "value"), " over ", Plural(on.options.steps, "step"), " on ",
            Plural(on.world_size, "rank"),
            comparer.bit_exact() ? " agree bit for bit"
                                 : Str(" agree; the largest difference is ", comparer.largest_difference()));
  }
  return result;
}

}  // namespace

RunResult Run(const RunOptions& options, const Caller& caller) {
  Job job = Job::Resolve(options, caller.has_own_model);
  if (job.options.steps == 0) job.options.steps = 1;
  job.keep_variables = caller.wants_all_tensors || !options.save.empty();
  RequireRunFilesWritable(job);
  Launcher launcher(caller.command);
  RunResult result;
  result.seed = job.seed;
  static_cast<LaunchResult&>(result) = launcher.LaunchOnce(job, "run");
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
  const auto [off, on] = MakeSides(options, caller);
  Launcher launcher(caller.command);
  if (const LaunchResult launch = launcher.Launch(off, "off", "passes off: "); !launch.ok) {
    if (launch.bad_input && launch.code == Code::kUnavailable)
      return {Verdict::kUntested, launch.message, on.seed, false, {}};
    Fail(launch.code, launch.bad_input ? "" : Str("the side without the passes failed, with seed ", on.seed, ": "),
         launch.message);
  }
  RequireFetchesExist(off, launcher.files("off"));
  if (const LaunchResult launch = launcher.Launch(on, "on", "passes on: "); !launch.ok) {
    // The input has just run, so whatever went wrong is the passes' doing.
    launcher.folder().Keep();
    return {Verdict::kFailed,
            Str("the side with the passes failed: ", launch.message,
                launch.bad_input ? "\n  The logs are in " + launcher.files("on").folder : ""),
            on.seed, false, Blame{Suspect(options, launch.message), "", "", launch.failed_rank, launch.failed_step}};
  }
  if (!options.profile.empty()) CollectRun(off, launcher.files("off"), false);
  CollectRun(on, launcher.files("on"), false);
  return Judge(options, on, launcher);
}

}  // namespace tandem::harness
