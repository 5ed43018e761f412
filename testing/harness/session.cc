#include "testing/harness/session.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_join.h"
#include "plugins/devices/common/host_memory.h"
#include "testing/harness/compilation.h"
#include "testing/harness/cost.h"
#include "testing/harness/judge/trial.h"
#include "testing/harness/run_files.h"

namespace tandem::harness {
namespace {

using judge::Ruling;
using judge::Trial;

constexpr int64_t kDefaultSteps = 3;
constexpr int kSchedulesOnSim = 4;
constexpr const char* kVerdictJob = "verdict";
constexpr const char* kBlameJob = "blame";

// The device or the workers are not to be had.
struct Unavailable {
  std::string message;
};

std::string FirstLine(const std::string& text) { return text.substr(0, text.find('\n')); }

void CheckUsage(const CheckOptions& options) {
  for (const double bound : {options.tolerance.rtol, options.tolerance.atol}) {
    Require(bound >= 0 && std::isfinite(bound), "a tolerance must be finite and not negative, unlike ", bound);
  }
  Require(options.on_steps >= 0 && options.schedules >= 0 && options.memory >= 0,
          "counts of steps, schedules and bytes cannot be negative");
  Require(options.on_steps == 0 || options.align, "sides with different numbers of steps need an alignment");
}

// One case's way through its jobs.
class Hearing {
 public:
  Hearing(Launcher& launcher, const Case& judged, bool has_own_model, const JudgeOptions& how)
      : launcher_(launcher),
        options_(judged.options),
        how_(how),
        job_(JobOf(judged, has_own_model)),
        is_one_model_(options_.against.empty() && options_.on_arguments.empty() && !options_.align) {
    CheckUsage(options_);
    for (const std::string& text : options_.asserts) assertions_.emplace_back(text);
    has_rewrite_ = !options_.passes.empty() || options_.optimize || !is_one_model_;
    Require(has_rewrite_ || (job_.world_size > 1 && options_.measured && options_.unsharded),
            "there is nothing to check; name a pass with --pass, or another model with --against");
    if (how.is_full) {
      RequireRunFilesWritable(PlainJob(false));
      RequireRunFilesWritable(PlainJob(true));
    }
  }

  CheckResult Run() {
    CheckResult result;
    try {
      if (!job_.placement.shortage.empty()) throw Unavailable{job_.placement.shortage};
      pipeline_ = SettlePasses(job_, /*tests_optimize=*/true);
      notes_ = pipeline_.notices;
      if (job_.placement.shares_gpus) notes_.emplace_back("Some ranks shared a GPU.");
      result = Decide();
      if (how_.is_full && result.verdict != Verdict::kFailed) MeasureCosts(result);
    } catch (const Unavailable& unavailable) {
      result = {Verdict::kUntested, unavailable.message, 0, false, {}};
    }
    result.seed = job_.seed;
    for (const std::string& note : std::exchange(result.notes, {})) notes_.push_back(note);
    for (const std::string& note : notes_) {
      if (std::ranges::count(result.notes, note) == 0) result.notes.push_back(note);
    }
    if (how_.is_full && IsFault(result)) launcher_.folder().Keep();
    return result;
  }

 private:
  CheckResult Decide() {
    if (!has_rewrite_) return TrySharding().value();
    const int count = static_cast<int>(job_.options.passes.size());
    Ruling ruling = TryPasses(0, count, kVerdictJob);
    CheckResult& result = ruling.result;
    for (const int index : ruling.changing) result.changed_passes.push_back(NameOfPass(index));
    // A fault in partitioning is on both sides, and may also be what makes them differ.
    if (ruling.is_sharded && options_.measured && options_.unsharded && result.verdict != Verdict::kFailed) {
      if (std::optional<CheckResult> sharding = TrySharding()) {
        if (IsFault(*sharding)) return Replace(result, *sharding);
        notes_.insert(notes_.end(), sharding->notes.begin(), sharding->notes.end());
        if (sharding->verdict == Verdict::kSame) result.unsharded = sharding->margin;
      }
    }
    if (IsFault(result)) return Narrow(0, count, ruling);
    if (std::optional<CheckResult> inexact = TryExactPasses(ruling)) return Replace(result, *inexact);
    if (const std::string reason = WhyUntested(ruling); !reason.empty()) {
      result.verdict = Verdict::kUntested;
      result.message = reason;
    }
    return result;
  }

  static CheckResult Replace(const CheckResult& whole, CheckResult part) {
    part.changed_passes = whole.changed_passes;
    return part;
  }

  std::string NameOfPass(int index) const { return SplitSpec(job_.options.passes[index]).first; }

  std::string WhyUntested(const Ruling& ruling) const {
    const auto quoted = [](std::string* out, const std::string& name) { *out += Str("'", name, "'"); };
    if (!pipeline_.dropped.empty()) {
      return absl::StrJoin(pipeline_.dropped, " and ", quoted) + " had to be dropped to solve a conflict";
    }
    if (options_.optimize && options_.passes.empty()) {
      return ruling.changing.empty() ? "-O changed nothing on any rank; try a model or mesh where it applies" : "";
    }
    std::vector<std::string> idle;
    for (int i = 0; i < std::ssize(job_.options.passes); ++i) {
      if (!std::ranges::binary_search(ruling.changing, i)) idle.push_back(job_.options.passes[i]);
    }
    if (idle.empty()) return "";
    return absl::StrJoin(idle, " and ", quoted) + " changed nothing on any rank; try a model or mesh where it applies";
  }

  // A pipeline is as loose as its loosest pass, but each stretch of exact ones must keep every bit.
  std::optional<CheckResult> TryExactPasses(const Ruling& ruling) {
    if (!options_.measured || !is_one_model_ || ruling.inexact.empty() || ruling.result.bit_exact) return std::nullopt;
    const auto is_inexact = [&](int index) { return std::ranges::binary_search(ruling.inexact, index); };
    for (auto first = ruling.changing.begin(); first != ruling.changing.end();) {
      const auto end = std::find_if(first, ruling.changing.end(), is_inexact);
      if (first != end) {
        const Ruling stretch = TryPasses(*first, end[-1] + 1, "exact");
        if (IsFault(stretch.result)) return Narrow(*first, end[-1] + 1, stretch);
      }
      first = std::find_if_not(end, ruling.changing.end(), is_inexact);
    }
    return std::nullopt;
  }

  // Tests each pass on top of those before it, until one is at fault by itself. The noise of a pass that lowers
  // precision can drown the next one's fault, so failing that, it is the pass that ends the shortest faulty pipeline.
  CheckResult Narrow(int first, int end, const Ruling& ruling) {
    if (!how_.blame || !is_one_model_ || end - first < 2 || !ruling.result.blame->pass.empty()) return ruling.result;
    try {
      for (const bool alone : {true, false}) {
        for (int index = alone ? first : first + 1; index < end; ++index) {
          const bool is_idle = !std::ranges::binary_search(ruling.changing, index - first);
          if (is_idle && ruling.result.verdict != Verdict::kFailed) continue;
          CheckResult result = TryPasses(alone ? index : first, index + 1, kBlameJob).result;
          if (!IsFault(result)) continue;
          result.blame->pass = NameOfPass(index);
          return Replace(ruling.result, result);
        }
      }
    } catch (const Unavailable&) {
      return ruling.result;
    }
    notes_.emplace_back("The fault did not come again, so no pass is blamed.");
    return ruling.result;
  }

  Trial NewTrial() const {
    Trial trial;
    trial.measured = options_.measured;
    trial.tolerance = options_.tolerance;
    trial.schedules = options_.schedules > 0 ? options_.schedules : options_.device == "sim" ? kSchedulesOnSim : 1;
    static const auto kMachineBytes = static_cast<int64_t>(devices::HostMemoryBytes());
    trial.memory = options_.memory > 0 ? options_.memory : kMachineBytes;
    trial.localises = how_.blame;
    trial.keeps_programs = !options_.report.empty();
    return trial;
  }

  // Launches a trial, and again without float64 runs if one of those fails. Throws if it cannot be held at all.
  LaunchResult Launch(Job job, Trial trial, const std::string& name, Ruling& ruling) {
    job.options.profile = job.statistics_file = "";
    // A reference run may have infinities of its own. The plain runs do this check.
    job.options.check_nan = false;
    for (;;) {
      job.trial = {{"trial", Pack(trial)}};
      LaunchResult launch = launcher_.Launch(job, name);
      ShowPrinted(job, launcher_.files(name));
      if (launch.ok) ruling = Unpack<Ruling>(ReadRecord(launcher_.files(name).outcome(0)).fields.attr("ruling"));
      const bool retries = !launch.ok && trial.uses_float64 && launch.phase.ends_with(judge::kWidePhase);
      if (!how_.is_full) launch.message = launch.message.substr(0, launch.message.rfind("\n  The logs are in "));
      if (retries || !how_.is_full) launcher_.Discard(name);
      if (launch.bad_input && launch.code == Code::kUnavailable) throw Unavailable{launch.message};
      if (!retries) return launch;
      notes_.push_back(Str("The verdict does without float64 runs, as one failed: ", FirstLine(launch.message)));
      trial.uses_float64 = false;
      job.options.print = {};
    }
  }

  [[noreturn]] void FailWithoutPasses(const LaunchResult& launch) const {
    Fail(launch.code, launch.bad_input ? "" : Str("the side without the passes failed, with seed ", job_.seed, ": "),
         launch.message);
  }

  CheckResult FailureWithPasses(const LaunchResult& launch) const {
    return {Verdict::kFailed,
            Str(options_.against.empty() ? "the side with the passes" : "the other model", " failed: ", launch.message),
            0, false, Blame{"", "", "", launch.failed_rank, launch.failed_step}};
  }

  // Tests the passes `first` to `end` - 1 on top of those before them.
  Ruling TryPasses(int first, int end, const std::string& name) {
    const std::vector<std::string>& passes = job_.options.passes;
    Job job = job_;
    if (first > 0) AddBasePasses({passes.begin(), passes.begin() + first}, job);
    job.options.passes = {passes.begin() + first, passes.begin() + end};
    if (name != kVerdictJob) job.options.print = {};
    Trial trial = NewTrial();
    trial.against = options_.against;
    trial.on_arguments = options_.on_arguments;
    trial.on_steps = options_.on_steps;
    // With several passes, that waits until the one at fault is known.
    trial.localises &= end - first < 2 || !is_one_model_ || name == kBlameJob;

    Ruling ruling;
    const LaunchResult launch = Launch(job, trial, name, ruling);
    if (!launch.ok) {
      if (launch.bad_input || launch.phase.ends_with(judge::kOffPhase)) FailWithoutPasses(launch);
      ruling.result = FailureWithPasses(launch);
    }
    for (int index = first; index < end && IsFault(ruling.result); ++index) {
      const bool was_running = launch.phase == judge::PassPhase(NameOfPass(index)) + judge::kOnPhase;
      if (was_running || (end - first == 1 && options_.against.empty())) ruling.result.blame->pass = NameOfPass(index);
    }
    return ruling;
  }

  // Nothing if the verdict has to do without it.
  std::optional<CheckResult> TrySharding() {
    Job job = job_;
    job.options.passes = job.base_passes = {};
    job.options.print = {};
    Trial trial = NewTrial();
    trial.is_of_sharding = true;
    // The passes have had theirs.
    if (has_rewrite_) trial.schedules = 1;
    Ruling ruling;
    const LaunchResult launch = Launch(job, trial, "unsharded", ruling);
    if (launch.ok) {
      if (IsFault(ruling.result)) ruling.result.blame->pass = "partition";
      return ruling.result;
    }
    if (!has_rewrite_) FailWithoutPasses(launch);
    launcher_.Discard("unsharded");
    notes_.push_back(Str("The verdict does without an unsharded run, as it failed: ", FirstLine(launch.message)));
    return std::nullopt;
  }

  // Files of results are those of the side with the passes.
  Job PlainJob(bool with_passes) const {
    Job job = job_;
    RunOptions& options = job.options;
    options.print = {};
    job.records_timeline = !options_.report.empty();
    if (!options.profile.empty()) options.profile += with_passes ? "/on" : "/off";
    if (with_passes) {
      for (const auto& [name, value] : options_.on_arguments) options.arguments.set(name, value);
      if (options_.on_steps > 0) options.steps = options_.on_steps;
      job.against = options_.against;
      job.keep_variables = !options.save.empty();
    } else {
      options.passes.clear();
      options.out = options.save = job.statistics_file = "";
    }
    const bool needs_all_steps =
        options.check_nan || !(options.out + options.save + options.profile + job.statistics_file).empty();
    if (!needs_all_steps) options.steps = std::min(options.steps, kDefaultSteps);
    return job;
  }

  void MeasureCosts(CheckResult& result) {
    for (const bool with_passes : {false, true}) {
      const Job job = PlainJob(with_passes);
      const std::string name = with_passes ? "on" : "off";
      const LaunchResult launch = launcher_.Launch(job, name, Str("passes ", name, ": "));
      if (!launch.ok && IsFault(result) && !job.options.check_nan) return;
      if (!launch.ok && !with_passes) FailWithoutPasses(launch);
      if (!launch.ok) {
        const std::string pass = job.options.passes.size() == 1 ? NameOfPass(0) : result.blame.value_or(Blame()).pass;
        result = Replace(result, FailureWithPasses(launch));
        result.blame->pass = pass;
        return;
      }
      Cost& cost = with_passes ? result.on : result.off;
      cost.step_seconds = std::ranges::min(CollectRun(job, launcher_.files(name), false).step_seconds);
      for (const Record& outcome : ReadOutcomes(job, launcher_.files(name))) {
        TakeLargest(Unpack<Cost>(outcome.fields.attr("cost")), cost);
        if (!job.records_timeline) continue;
        (with_passes ? result.timeline_on : result.timeline_off)
            .push_back(outcome.fields.get<std::vector<Attrs>>("profile"));
      }
    }
    for (const CostAssertion& assertion : assertions_) {
      if (const auto violation = assertion.Violation(result.off, result.on)) result.unmet.push_back(*violation);
    }
  }

  Launcher& launcher_;
  const CheckOptions& options_;
  const JudgeOptions& how_;
  Job job_;
  // Whether the sides differ by their passes alone.
  const bool is_one_model_;
  // If not, only the sharding is checked.
  bool has_rewrite_;
  Pipeline pipeline_;
  std::vector<CostAssertion> assertions_;
  std::vector<std::string> notes_;
};

}  // namespace

Job JobOf(const Case& judged, bool has_own_model) {
  Job job = Job::Resolve(judged.options, has_own_model || !judged.modules.empty());
  if (job.options.steps == 0) job.options.steps = kDefaultSteps;
  job.draws_feeds = true;
  job.base_passes = judged.options.base_passes;
  for (const Module& module : judged.modules) job.modules.push_back(module.ToBinary());
  job.feeds = judged.feeds;
  for (const size_t count : {job.modules.size(), job.feeds.size()}) {
    Require(count <= 1 || static_cast<int>(count) == job.world_size, "there are modules or feeds for ", count,
            " ranks, but ", job.world_size, " are to run");
  }
  return job;
}

CheckResult Session::Judge(const Case& judged, const JudgeOptions& how) {
  return Hearing(launcher_, judged, caller_.has_own_model, how).Run();
}

}  // namespace tandem::harness
