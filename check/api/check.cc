// A check, from the request to the verdict. Checker::Run has the steps in order, and the workers do each comparison.
#include "check/api/check.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "absl/strings/str_join.h"
#include "check/launch/placement.h"
#include "check/launch/run_files.h"
#include "check/model/compilation.h"
#include "check/report/cost.h"
#include "check/report/verdict_text.h"
#include "check/reproduce/reproduce.h"
#include "plugins/devices/common/host_memory.h"

namespace tandem::harness {
namespace {

constexpr int64_t kDefaultSteps = 3;
constexpr int kVariedSchedules = 4;
// The names of the jobs, and so of their folders.
constexpr const char* kVerdictJob = "verdict";
constexpr const char* kBlameJob = "blame";

// The device or the workers are not to be had, which makes the verdict `untested`.
struct Unavailable {
  std::string message;
};

void RequireValid(const Request& request, bool has_alignment) {
  for (const double bound : {request.tolerance.rtol, request.tolerance.atol}) {
    Require(bound >= 0 && std::isfinite(bound), "a tolerance must be finite and not negative, unlike ", bound);
  }
  Require(request.on_steps >= 0 && request.schedules >= 0 && request.memory >= 0,
          "counts of steps, schedules and bytes cannot be negative");
  Require(request.shrink_seconds >= 0, "the seconds for shrinking cannot be negative");
  Require(request.on_steps == 0 || has_alignment, "sides with different numbers of steps need an alignment");
  if (!request.static_only) return;
  for (const auto& [flag, value] : {std::pair("--against", request.against),
                                    {"--out", request.out},
                                    {"--save", request.save},
                                    {"--profile", request.profile}}) {
    Require(value.empty(), "--static runs nothing, so it cannot be used with ", flag);
  }
  Require(request.asserts.empty(), "--static runs nothing, so it has no costs to assert on");
}

// Gives the job of the tested side, with every default settled.
Job PlanJob(const Case& checked, const Context& context) {
  static std::atomic<int64_t> checks = 0;
  RequireValid(checked.options, context.workers.has_alignment);
  Job job = ResolveJob(checked, context.workers.has_model, context.cluster);
  job.model_key = ++checks;
  job.draws_feeds = true;
  Request& request = job.request;
  if (request.steps == 0) request.steps = kDefaultSteps;
  if (request.schedules == 0)
    request.schedules = DeviceHas(request.device, TDM_DEVICE_VARIES_SCHEDULES) ? kVariedSchedules : 1;
  static const auto kMachineBytes = static_cast<int64_t>(devices::HostMemoryBytes());
  if (request.memory == 0) request.memory = kMachineBytes;
  return job;
}

class Checker {
 public:
  Checker(const Case& checked, Launcher& launcher, Depth depth)
      : launcher_(launcher),
        request_(checked.options),
        depth_(depth),
        job_(PlanJob(checked, launcher.context())),
        is_one_model_(IsOneModel(request_) && !launcher.context().workers.has_alignment),
        has_rewrite_(!request_.passes.empty() || request_.optimize || !is_one_model_),
        assertions_(request_.asserts.begin(), request_.asserts.end()) {
    Require(has_rewrite_ || request_.static_only || (job_.world_size > 1 && request_.measured && request_.unsharded),
            "there is nothing to check; name a pass with --pass, or another model with --against");
    if (depth < Depth::kCosts || request_.static_only) return;
    for (const Role role : {Role::kReference, Role::kTested}) RequireRunFilesWritable(JobOfOneSide(role));
  }

  CheckResult Run() {
    CheckResult result;
    try {
      if (!job_.placement.shortage.empty() && !request_.static_only) throw Unavailable{job_.placement.shortage};
      pipeline_ = SettlePasses(job_, /*tests_optimize=*/true);
      notes_ = pipeline_.notices;
      if (job_.placement.shares_gpus && !request_.static_only) notes_.emplace_back("Some ranks shared a GPU.");
      result = has_rewrite_ || request_.static_only ? CompareAndBlame() : CompareSharding().value();
      const bool runs_sides = depth_ >= Depth::kCosts && !request_.static_only;
      if (runs_sides) result.verdict == Verdict::kFailed ? RequireReferenceRuns() : RunEachSide(result);
    } catch (const Unavailable& unavailable) {
      result = {Verdict::kUntested, unavailable.message};
    }
    result.seed = job_.seed;
    for (const std::string& note : std::exchange(result.notes, {})) notes_.push_back(note);
    for (const std::string& note : notes_) {
      if (std::ranges::count(result.notes, note) == 0) result.notes.push_back(note);
    }
    if (depth_ >= Depth::kCosts && IsFault(result) && !request_.static_only) launcher_.KeepFolder();
    if (depth_ == Depth::kReproduction) FinishWorkersAndReproduce(result);
    return result;
  }

 private:
  CheckResult CompareAndBlame() {
    const int count = static_cast<int>(job_.request.passes.size());
    ComparisonResult all = ComparePasses(0, count, kVerdictJob);
    CheckResult& result = all.result;
    for (const int index : all.changing) result.changed_passes.push_back(NameOfPass(index));
    // A fault in partitioning is on both sides, and may also be what makes them differ.
    if (all.is_sharded && request_.measured && request_.unsharded && result.verdict != Verdict::kFailed) {
      if (std::optional<CheckResult> sharding = CompareSharding()) {
        if (IsFault(*sharding)) return InPlaceOf(result, *sharding);
        notes_.insert(notes_.end(), sharding->notes.begin(), sharding->notes.end());
        if (sharding->verdict == Verdict::kSame) result.unsharded = sharding->margin;
      }
    }
    if (IsFault(result)) return BlamePass(0, count, all);
    if (std::optional<CheckResult> inexact = CompareExactPasses(all)) return InPlaceOf(result, *inexact);
    if (const std::string reason = WhyUntested(all); !reason.empty()) {
      result.verdict = Verdict::kUntested;
      result.message = reason;
    }
    return result;
  }

  // Compares the passes from `first` until before `end`, on top of those before them.
  ComparisonResult ComparePasses(int first, int end, const std::string& name) {
    const std::vector<std::string>& passes = job_.request.passes;
    Job job = job_;
    job.task = request_.static_only ? Task::kMatchCommunication : Task::kComparePasses;
    if (first > 0) AddBasePasses({passes.begin(), passes.begin() + first}, job);
    job.request.passes = {passes.begin() + first, passes.begin() + end};
    if (name != kVerdictJob) job.request.print = {};
    // With several passes, the search for the op waits until the pass at fault is known.
    job.blames = depth_ >= Depth::kBlame && (end - first < 2 || !is_one_model_ || name == kBlameJob);

    ComparisonResult comparison;
    const JobResult outcome = Launch(job, name, comparison);
    if (!outcome.ok) {
      if (outcome.bad_input || outcome.failed_in.role == Role::kReference || request_.static_only)
        FailReference(outcome);
      comparison.result = TestedSideFailed(outcome);
    }
    for (int index = first; index < end && IsFault(comparison.result); ++index) {
      const bool is_only_change = end - first == 1 && request_.against.empty();
      if (is_only_change || outcome.failed_in.pass == NameOfPass(index))
        comparison.result.blame->pass = NameOfPass(index);
    }
    return comparison;
  }

  // Compares the sharded program, with no pass at all, with the unsharded one. Gives nothing if that cannot be done.
  std::optional<CheckResult> CompareSharding() {
    constexpr const char* kName = "unsharded";
    Job job = job_;
    job.task = Task::kCompareSharding;
    job.blames = depth_ >= Depth::kBlame;
    job.request.passes = job.request.base_passes = {};
    job.request.print = {};
    job.request.against = "";
    job.request.on_arguments = {};
    job.request.on_steps = 0;
    // The comparison of the passes has already looked for races.
    if (has_rewrite_) job.request.schedules = 1;
    ComparisonResult comparison;
    const JobResult outcome = Launch(job, kName, comparison);
    if (outcome.ok) {
      if (IsFault(comparison.result)) comparison.result.blame->pass = "partition";
      return comparison.result;
    }
    if (!has_rewrite_) FailReference(outcome);
    launcher_.Discard(kName);
    notes_.push_back(Str("The verdict does without an unsharded run, as it failed: ", FirstLine(outcome.message)));
    return std::nullopt;
  }

  // A pipeline is as loose as its loosest pass, but each stretch of exact ones must keep every bit.
  std::optional<CheckResult> CompareExactPasses(const ComparisonResult& all) {
    if (!request_.measured || !is_one_model_ || all.inexact.empty() || all.result.bit_exact) return std::nullopt;
    const auto is_inexact = [&](int index) { return std::ranges::binary_search(all.inexact, index); };
    for (auto first = all.changing.begin(); first != all.changing.end();) {
      const auto end = std::find_if(first, all.changing.end(), is_inexact);
      if (first != end) {
        const ComparisonResult stretch = ComparePasses(*first, end[-1] + 1, "exact");
        if (IsFault(stretch.result)) return BlamePass(*first, end[-1] + 1, stretch);
      }
      first = std::find_if_not(end, all.changing.end(), is_inexact);
    }
    return std::nullopt;
  }

  // Tests each pass on top of those before it, until one is at fault by itself. The noise of a pass that lowers
  // precision can drown the next one's fault, so failing that, it blames the pass that ends the shortest faulty
  // pipeline.
  CheckResult BlamePass(int first, int end, const ComparisonResult& faulty) {
    const CheckResult& whole = faulty.result;
    if (depth_ < Depth::kBlame || !is_one_model_ || end - first < 2 || !whole.blame->pass.empty()) return whole;
    try {
      for (const bool alone : {true, false}) {
        for (int index = alone ? first : first + 1; index < end; ++index) {
          const bool is_idle = !std::ranges::binary_search(faulty.changing, index - first);
          if (is_idle && whole.verdict != Verdict::kFailed) continue;
          CheckResult result = ComparePasses(alone ? index : first, index + 1, kBlameJob).result;
          if (!IsFault(result)) continue;
          result.blame->pass = NameOfPass(index);
          return InPlaceOf(whole, result);
        }
      }
    } catch (const Unavailable&) {
      return whole;
    }
    notes_.emplace_back("The fault did not come again, so no pass is blamed.");
    return whole;
  }

  // Gives "" unless a pass under test did not get its chance to go wrong.
  std::string WhyUntested(const ComparisonResult& all) const {
    const auto quoted = [](std::string* out, const std::string& name) { *out += Str("'", name, "'"); };
    constexpr const char* kAdvice = " changed nothing on any rank; try a model or mesh where it applies";
    if (!pipeline_.dropped.empty()) {
      return absl::StrJoin(pipeline_.dropped, " and ", quoted) + " had to be dropped to solve a conflict";
    }
    if (request_.optimize && request_.passes.empty()) return all.changing.empty() ? Str("-O", kAdvice) : "";
    std::vector<std::string> idle;
    for (int i = 0; i < std::ssize(job_.request.passes); ++i) {
      if (!std::ranges::binary_search(all.changing, i)) idle.push_back(job_.request.passes[i]);
    }
    return idle.empty() ? "" : absl::StrJoin(idle, " and ", quoted) + kAdvice;
  }

  // Runs each side as `tandem run` would, for its cost and for the files that the request asks for.
  void RunEachSide(CheckResult& result) {
    for (const Role role : {Role::kReference, Role::kTested}) {
      const bool is_tested = role == Role::kTested;
      const Job job = JobOfOneSide(role);
      const std::string name = is_tested ? "on" : "off";
      JobResult outcome = launcher_.Launch(job, name);
      outcome.message = WithLogs(outcome, launcher_.files(name));
      if (!outcome.ok) {
        if (IsFault(result) && !job.request.check_nan) return;
        if (!is_tested) FailReference(outcome);
        const std::string pass = job.request.passes.size() == 1 ? NameOfPass(0) : result.blame.value_or(Blame()).pass;
        result = InPlaceOf(result, TestedSideFailed(outcome));
        result.blame->pass = pass;
        return;
      }
      Cost& cost = is_tested ? result.on : result.off;
      cost.step_seconds = std::ranges::min(CollectRun(job, launcher_.files(name), false).step_seconds);
      for (int rank = 0; rank < job.world_size; ++rank) {
        const Outcome own = launcher_.Result(name, rank).outcome;
        TakeLargest(own.cost, cost);
        if (job.records_timeline) (is_tested ? result.timeline_on : result.timeline_off).push_back(own.profile);
      }
    }
    for (const CostAssertion& assertion : assertions_) {
      if (const auto violation = assertion.Violation(result.off, result.on)) result.unmet.push_back(*violation);
    }
  }

  // A comparison runs the reference side only with its gradients fetched. If it fails without them, as the tested side
  // has, then no tested pass is to blame. This is left out where new workers would be slow or impossible to get.
  void RequireReferenceRuns() {
    if (has_hung_ || !request_.wrapper.empty() || launcher_.context().cluster != nullptr) return;
    JobResult outcome = launcher_.Launch(JobOfOneSide(Role::kReference), "off");
    outcome.message = WithLogs(outcome, launcher_.files("off"));
    if (!outcome.ok && !request_.check_nan) FailReference(outcome);
  }

  void FinishWorkersAndReproduce(CheckResult& result) {
    const bool reproduces = IsFault(result) && result.verdict != request_.expect;
    const bool is_wrapped = !job_.request.wrapper.empty();
    // A worker that is a test exits badly if one of its expectations has failed. A debugger is left before going on.
    const JobResult end = !reproduces || is_wrapped ? launcher_.Finish() : JobResult();
    if (!end.ok && result.verdict != Verdict::kFailed) Fail(end.code, "a worker did not end well: ", end.message);
    if (!reproduces) return;
    if (launcher_.context().workers.has_alignment || !request_.on_arguments.empty()) {
      result.notes.emplace_back("No folder replays this, as the test's own code sets the two sides apart.");
      return;
    }
    // The folder keeps the user's own choices, and not what this machine made of them.
    Job job = job_;
    static_cast<LaunchOptions&>(job.request) = request_;
    job.request.ranks = job_.request.ranks;
    job.request.schedules = request_.schedules;
    job.request.wrapper.clear();
    const CaseChecker check = [&](const Case& smaller, bool blames) {
      return CheckCase(smaller, launcher_, blames ? Depth::kBlame : Depth::kVerdict);
    };
    // After a hang, each smaller case would wait for the deadline again.
    const bool shrinks = !has_hung_ && !is_wrapped && !request_.static_only && request_.against.empty();
    reproduce::Reproduce(job, launcher_, shrinks ? check : nullptr, result);
  }

  // Launches a comparison, and again without float64 runs if one of those fails.
  JobResult Launch(Job job, const std::string& name, ComparisonResult& comparison) {
    job.request.profile = job.request.statistics_file = "";
    // A float64 run may have infinities of its own, so only the runs of one side look for them.
    job.request.check_nan = false;
    for (;;) {
      JobResult outcome = launcher_.Launch(job, name);
      if (outcome.ok) comparison = launcher_.Result(name, 0).outcome.comparison.value();
      const bool retries = !outcome.ok && job.uses_float64 && outcome.failed_in.in_float64;
      if (retries || depth_ < Depth::kCosts) launcher_.Discard(name);
      if (outcome.bad_input && outcome.code == Code::kUnavailable) throw Unavailable{outcome.message};
      if (!retries) {
        has_hung_ |= outcome.code == Code::kDeadlineExceeded;
        outcome.message = WithLogs(outcome, launcher_.files(name));
        return outcome;
      }
      notes_.push_back(Str("The verdict does without float64 runs, as one failed: ", FirstLine(outcome.message)));
      job.uses_float64 = false;
      job.request.print = {};
    }
  }

  // The files of results are those of the tested side.
  Job JobOfOneSide(Role role) const {
    Job job = job_;
    Request& request = job.request;
    job.role = role;
    job.records_timeline = !request.report.empty();
    request.print = {};
    if (!request.profile.empty()) request.profile += role == Role::kTested ? "/on" : "/off";
    if (role == Role::kTested) {
      if (request.on_steps > 0) request.steps = request.on_steps;
      job.keeps_variables = !request.save.empty();
    } else {
      request.passes.clear();
      request.out = request.save = request.statistics_file = "";
    }
    const bool writes_files = !(request.out + request.save + request.profile + request.statistics_file).empty();
    if (!writes_files && !request.check_nan) request.steps = std::min(request.steps, kDefaultSteps);
    return job;
  }

  [[noreturn]] void FailReference(const JobResult& failure) const {
    Fail(failure.code, failure.bad_input ? "" : Str("the side without the passes failed, with seed ", job_.seed, ": "),
         failure.message);
  }

  CheckResult TestedSideFailed(const JobResult& failure) const {
    return {.verdict = Verdict::kFailed,
            .message = Str(request_.against.empty() ? "the side with the passes" : "the other model",
                           " failed: ", failure.message),
            .blame = Blame{.rank = failure.failed_rank, .step = failure.failed_step}};
  }

  // The result of a narrower comparison stands for the whole check, whose passes it then lists.
  static CheckResult InPlaceOf(const CheckResult& whole, CheckResult part) {
    part.changed_passes = whole.changed_passes;
    return part;
  }

  std::string NameOfPass(int index) const { return SplitSpec(job_.request.passes[index]).first; }

  Launcher& launcher_;
  // The request as it was given. The job has it with -O expanded and the defaults settled.
  const Request& request_;
  const Depth depth_;
  Job job_;
  // Whether the sides differ by their passes alone.
  const bool is_one_model_;
  // Without a rewrite, only the sharding is checked.
  const bool has_rewrite_;
  const std::vector<CostAssertion> assertions_;
  Pipeline pipeline_;
  std::vector<std::string> notes_;
  bool has_hung_ = false;
};

}  // namespace

CheckResult CheckCase(const Case& checked, Launcher& launcher, Depth depth) {
  return Checker(checked, launcher, depth).Run();
}

}  // namespace tandem::harness
