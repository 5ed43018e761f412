// A check, from the request to the verdict. Checker::Run has the steps in order, and the workers do each comparison.
#include "check/api/check.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "check/launch/placement.h"
#include "check/launch/request_files.h"
#include "check/launch/run.h"
#include "check/model/compilation.h"
#include "check/report/cost.h"
#include "check/report/verdict_text.h"
#include "check/reproduce/reproduce.h"
#include "check/situations/exported.h"
#include "check/situations/sizes.h"
#include "plugins/devices/common/host_memory.h"

namespace tandem::harness {
namespace {

constexpr int64_t kDefaultSteps = 3;
constexpr int kVariedSchedules = 4;
// The names of the jobs, and so of their folders.
constexpr const char* kVerdictJob = "verdict";
constexpr const char* kBlameJob = "blame";
constexpr const char* kShardingJob = "unsharded";

// The device or the workers are not to be had, which makes the verdict `untested`.
struct Unavailable {
  std::string message;
};

void RequireValid(const Request& request, const WorkerProgram& workers) {
  for (const double bound : {request.tolerance.rtol, request.tolerance.atol}) {
    Require(bound >= 0 && std::isfinite(bound), "a tolerance must be finite and not negative, unlike ", bound);
  }
  Require(request.on_steps >= 0 && request.schedules >= 0 && request.memory >= 0,
          "counts of steps, schedules and bytes cannot be negative");
  Require(request.shrink_seconds >= 0, "the seconds for shrinking cannot be negative");
  Require(request.on_steps == 0 || workers.has_alignment, "sides with different numbers of steps need an alignment");
  Require(request.on_arguments.empty() || workers.has_model,
          "`on_arguments` are for a model that a test builds in C++");
  Require(!ClaimOf(request) || request.measured,
          "--numerics is for the measured rule, so it cannot be used with --rtol or --atol");
  const auto is_other = [](const std::string& name) { return name != "given"; };
  Require(std::ranges::none_of(request.situations, is_other) || (request.measured && !request.static_only),
          "--situations is for the measured rule, so it cannot be used with --rtol, --atol or --static");
  if (!request.static_only) return;
  for (const auto& [flag, value] : {std::pair("--against", request.against),
                                    {"--out", request.out},
                                    {"--save", request.save},
                                    {"--profile", request.profile}}) {
    Require(value.empty(), "--static runs nothing, so it cannot be used with ", flag);
  }
  Require(request.asserts.empty(), "--static runs nothing, so it has no costs to assert on");
}

// Whether the tested side has said, with an error while it was loaded or compiled, that it cannot do this.
bool IsRefusal(const JobResult& failure) {
  return !failure.ok && failure.failed_in.role == Role::kTested && failure.failed_in.step < 0 &&
         (failure.code == Code::kInvalidArgument || failure.code == Code::kUnimplemented ||
          failure.code == Code::kFailedPrecondition);
}

int64_t NewModelKey() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

// Gives the job of the tested side, with every default settled.
Job PlanJob(const Case& checked, const Context& context) {
  RequireValid(checked.options, context.workers);
  Job job = ResolveJob(checked, context.workers.has_model, context.cluster);
  job.model_key = NewModelKey();
  job.draws_feeds = true;
  Request& request = job.request;
  const auto is_wanted = [&](const char* kind) { return WantsSituations(request, kind); };
  job.explores = std::ranges::count_if(kSituationKinds, is_wanted) > 0 && request.measured && !request.static_only;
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
      if (runs_sides && result.verdict == Verdict::kFailed) RequireReferenceRuns();
      if (runs_sides && result.verdict != Verdict::kFailed) RunEachSide(result);
      if (!IsFault(result)) ExploreSituations(result);
    } catch (const Unavailable& unavailable) {
      result = {Verdict::kUntested, unavailable.message};
    }
    result.seed = job_.seed;
    for (const std::string& note : std::exchange(result.notes, {})) notes_.push_back(note);
    for (const std::string& note : notes_) {
      if (std::ranges::count(result.notes, note) == 0) result.notes.push_back(note);
    }
    if (depth_ == Depth::kReproduction) FinishWorkersAndReproduce(result);
    SaveTestedSide(result);
    if (depth_ >= Depth::kCosts && IsFault(result) && !request_.static_only && result.verdict != request_.expect)
      launcher_.KeepFolder();
    return result;
  }

 private:
  CheckResult CompareAndBlame() {
    const int count = static_cast<int>(job_.request.passes.size());
    ComparisonResult all = ComparePasses(0, count, kVerdictJob);
    CheckResult& result = all.result;
    for (const int index : all.changing) result.changed_passes.push_back(NameOfPass(index));
    // A fault in partitioning is on both sides, and may also be what makes them differ.
    if (all.is_sharded && request_.measured && job_.request.unsharded && result.verdict != Verdict::kFailed) {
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
    job.explores = job_.explores && name == kVerdictJob;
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
    Job job = job_;
    job.task = Task::kCompareSharding;
    job.blames = depth_ >= Depth::kBlame;
    job.request.passes = job.request.base_passes = {};
    job.request.print = {};
    job.request.against = "";
    job.request.on_arguments = {};
    job.request.on_steps = 0;
    job.explores = job_.explores && !has_rewrite_;
    if (has_rewrite_) job.request.numerics = "";
    // The comparison of the passes has already looked for races.
    if (has_rewrite_) job.request.schedules = 1;
    ComparisonResult comparison;
    const JobResult outcome = Launch(job, kShardingJob, comparison);
    if (outcome.ok) {
      if (IsFault(comparison.result)) comparison.result.blame->pass = "partition";
      return comparison.result;
    }
    if (!has_rewrite_) FailReference(outcome);
    launcher_.Discard(kShardingJob);
    notes_.push_back(Str("The verdict does without an unsharded run, as it failed: ", FirstLine(outcome.message)));
    return std::nullopt;
  }

  // A pipeline is as loose as its loosest pass, but each stretch of exact ones must keep every bit.
  std::optional<CheckResult> CompareExactPasses(const ComparisonResult& all) {
    if (!request_.measured || !request_.numerics.empty() || !is_one_model_ || all.inexact.empty() ||
        all.result.bit_exact)
      return std::nullopt;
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

  // The first comparison has been through the situations of the given sizes. This follows up what it found there, and
  // goes on to other sizes. After a fault, the job is the one that showed it.
  void ExploreSituations(CheckResult& result) {
    if (!exploration_) return;
    const std::optional<SizeFacts> sizes = exploration_->second.sizes;
    std::vector<std::string> kinds = exploration_->second.result.covered;
    std::ranges::copy(exploration_->second.result.not_covered, std::back_inserter(not_covered_));
    std::optional<CheckResult> fault = FollowUpSituation();
    std::vector<std::string> other_sizes;
    if (sizes && sizes->is_very_large && request_.situations.empty()) {
      not_covered_.emplace_back(
          "other sizes and the slower situations, since the model is very large; --situations all has them");
    } else if (sizes && !job_.is_prepared && WantsSituations(request_, "sizes")) {
      if (situations::HasPinnedWidths(job_, launcher_.context()))
        not_covered_.emplace_back("sizes: other widths of the model, since its weights or feeds are given");
      for (const auto& alternatives : situations::ListOtherSizes(job_, *sizes, launcher_.context())) {
        for (const situations::OtherSizes& other : alternatives) {
          if (fault || !CompareAtSizes(other, fault)) continue;
          other_sizes.push_back(other.description);
          if (&other == &alternatives.front()) break;
        }
      }
    }
    if (fault) {
      fault->off = result.off;
      fault->on = result.on;
      fault->timeline_off = result.timeline_off;
      fault->timeline_on = result.timeline_on;
      result = InPlaceOf(result, *fault);
      return;
    }
    result.covered = {"given"};
    std::ranges::copy_if(kSituationKinds, std::back_inserter(result.covered),
                         [&](const char* kind) { return std::ranges::count(kinds, kind) > 0; });
    if (!other_sizes.empty()) result.covered.push_back(Str("sizes (", absl::StrJoin(other_sizes, "; "), ")"));
    result.not_covered = not_covered_;
  }

  // If a situation has shown a fault, this makes its checkpoint and feeds the job's own, and checks that as if the user
  // had given it. So the blame, and the reproduction, are those of an ordinary check.
  std::optional<CheckResult> FollowUpSituation() {
    constexpr const char* kName = "situation";
    auto [job, found] = std::exchange(exploration_, std::nullopt).value();
    const std::string situation = found.result.situation;
    if (situation.empty()) return std::nullopt;
    if (depth_ < Depth::kBlame) return found.result;
    job.explores = true;
    job.exported_situation = situation;
    job.request.print = {};
    if (launcher_.Launch(job, kName).ok && situations::TakeExported(launcher_.files(kName), job_)) {
      CheckResult confirmed = has_rewrite_ ? CompareAndBlame() : CompareSharding().value();
      confirmed.situation = situation;
      if (IsFault(confirmed)) return confirmed;
    }
    notes_.emplace_back("The fault did not show again from the situation's checkpoint and feeds.");
    return found.result;
  }

  // Returns whether the sides could be compared. If so, and they differ, it sets `fault`.
  bool CompareAtSizes(const situations::OtherSizes& other, std::optional<CheckResult>& fault) {
    const Job given = job_;
    const std::vector<std::string> notes = notes_;
    std::string obstacle;
    try {
      job_ = JobAtSizes(other);
      last_failure_ = {};
      if (!job_.placement.shortage.empty()) throw Unavailable{job_.placement.shortage};
      CheckResult result = has_rewrite_ ? CompareAndBlame() : CompareSharding().value();
      if (result.verdict == Verdict::kFailed && IsRefusal(last_failure_)) {
        obstacle = "which the tested side refuses: " + FirstLine(last_failure_.message);
      } else if (IsFault(result)) {
        fault = result;
      } else if (result.changed_passes.empty() && is_one_model_ && has_rewrite_) {
        obstacle = "where the passes change nothing";
      } else if (exploration_) {
        fault = FollowUpSituation();
      }
    } catch (const Unavailable& unavailable) {
      obstacle = "as " + FirstLine(unavailable.message);
    } catch (const MachineFault&) {
      throw;
    } catch (const io::DiskFull&) {
      throw;
    } catch (const Error& error) {
      obstacle = "which the model does not take: " + FirstLine(error.what());
    }
    if (fault) {
      fault->situation = Str("sizes: ", other.description, fault->situation.empty() ? "" : ", and ", fault->situation);
      return true;
    }
    job_ = given;
    notes_ = notes;
    exploration_.reset();
    for (const char* name : {kVerdictJob, kBlameJob, kShardingJob}) launcher_.Discard(name);
    if (!obstacle.empty()) not_covered_.push_back(Str("sizes: ", other.description, ", ", obstacle));
    return obstacle.empty();
  }

  Job JobAtSizes(const situations::OtherSizes& other) const {
    Job job = job_;
    if (!other.mesh.empty()) {
      job.request.mesh = other.mesh;
      job.request.ranks = 0;
      job.request.threads = request_.threads;
      job.placement = {};
      Place(job, static_cast<int>(MeshOf(job.request).value().ranks.size()), {});
    }
    job.model_key = NewModelKey();
    job.model_options = other.model_options;
    job.feed_shapes = other.feed_shapes;
    job.explores_briefly = job.is_quiet = true;
    job.request.steps = 1;
    job.request.print = {};
    job.request.unsharded = !has_rewrite_;
    job.request.is_situation = true;
    return job;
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
      // A pass that is listed twice has had its chance if it changed something once.
      const std::string& spec = job_.request.passes[i];
      const auto is_this_pass = [&](int index) { return job_.request.passes[index] == spec; };
      if (std::ranges::none_of(all.changing, is_this_pass) && std::ranges::count(idle, spec) == 0) idle.push_back(spec);
    }
    return idle.empty() ? "" : absl::StrJoin(idle, " and ", quoted) + kAdvice;
  }

  // Runs each side as `tandem run` would, for its cost and for the files that the request asks for.
  void RunEachSide(CheckResult& result) {
    for (const Role role : {Role::kReference, Role::kTested}) {
      const bool is_tested = role == Role::kTested;
      const Job job = JobOfOneSide(role);
      const std::string name = is_tested ? "on" : "off";
      auto run = std::make_unique<FollowedRun>(job, launcher_, name, /*reports_steps=*/false);
      const JobResult outcome = run->Launch(/*is_last=*/false);
      if (!outcome.ok) {
        if (IsFault(result) && !job.request.check_nan) return;
        if (!is_tested) FailReference(outcome);
        const std::string pass = job.request.passes.size() == 1 ? NameOfPass(0) : result.blame.value_or(Blame()).pass;
        result = InPlaceOf(result, TestedSideFailed(outcome));
        result.blame->pass = pass;
        return;
      }
      (is_tested ? result.on : result.off) = run->cost();
      (is_tested ? result.timeline_on : result.timeline_off) = run->timelines();
      if (is_tested) tested_run_ = std::move(run);
    }
    for (const CostAssertion& assertion : assertions_) {
      if (const auto violation = assertion.Violation(result.off, result.on)) result.unmet.push_back(*violation);
    }
  }

  // This comes last, since everything before it may still read the checkpoint that it replaces, or find a fault.
  void SaveTestedSide(CheckResult& result) const {
    if (!tested_run_ || request_.save.empty()) return;
    const bool would_replace = std::filesystem::exists(ForRank(request_.save, 0));
    try {
      Require(!IsFault(result) || !would_replace, request_.save,
              " is left as it was, since the tested side is at fault.");
      tested_run_->Save();
    } catch (const Error& error) {
      if (!IsFault(result)) throw;
      result.notes.emplace_back(error.what());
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
    job.request.threads = request_.threads;
    job.request.timeout = request_.timeout;
    job.request.communicator = request_.communicator;
    job.request.schedules = request_.schedules;
    job.request.wrapper.clear();
    const CaseChecker check = [&](const Case& smaller, bool blames) {
      return CheckCase(smaller, launcher_, blames ? Depth::kBlame : Depth::kVerdict);
    };
    // After a hang, each smaller case would wait for the deadline again.
    const bool shrinks = !has_hung_ && !is_wrapped && !request_.static_only && request_.against.empty();
    reproduce::Reproduce(job, launcher_, shrinks ? check : nullptr, result);
  }

  // Launches a comparison. It does so again without a situation that the reference side cannot take, and without
  // float64 runs if one of those fails. A fault that only a situation shows is set aside, since the given one comes
  // first.
  JobResult Launch(Job job, const std::string& name, ComparisonResult& comparison) {
    job.request.profile = job.request.statistics_file = "";
    // A float64 run may have infinities of its own, so only the runs of one side look for them.
    job.request.check_nan = false;
    std::optional<CheckResult> failure_in_situation;
    for (JobResult outcome;; job.request.print = {}) {
      try {
        outcome = launcher_.Launch(job, name);
      } catch (const MachineFault& fault) {
        // The float64 runs take the most memory, so the verdict may yet be reached without them.
        if (!job.uses_float64 || !fault.failure().failed_in.in_float64) throw;
        outcome = fault.failure();
      }
      if (outcome.ok) comparison = launcher_.Result(name, 0).outcome.comparison.value();
      const Phase& phase = outcome.failed_in;
      const bool is_in_situation = !phase.situation.empty();
      const bool retries = !outcome.ok && (is_in_situation || (job.uses_float64 && phase.in_float64));
      if (retries || depth_ < Depth::kCosts) launcher_.Discard(name);
      if (outcome.bad_input && outcome.code == Code::kUnavailable) throw Unavailable{outcome.message};
      has_hung_ |= outcome.code == Code::kDeadlineExceeded;
      if (!retries) {
        outcome.message = WithLogs(outcome, launcher_.files(name));
        if (!outcome.ok) last_failure_ = outcome;
        if (outcome.ok && (job.explores || failure_in_situation)) SetAside(job, failure_in_situation, comparison);
        return outcome;
      }
      if (!is_in_situation) {
        notes_.push_back(Str("The verdict does without float64 runs, as one failed: ", FirstLine(outcome.message)));
        job.uses_float64 = false;
      } else if (phase.role == Role::kReference || phase.role == Role::kUnsharded || phase.in_float64 ||
                 outcome.bad_input) {
        not_covered_.push_back(
            Str(phase.situation, ", which the reference side does not take: ", FirstLine(outcome.message)));
        job.skipped_situations.push_back(phase.situation);
      } else {
        failure_in_situation = TestedSideFailed(outcome);
        failure_in_situation->situation = phase.situation;
        job.explores = false;
      }
    }
  }

  // Moves what the situations have shown out of `comparison`, which is left with the given situation's verdict.
  void SetAside(const Job& job, const std::optional<CheckResult>& failure, ComparisonResult& comparison) {
    exploration_ = {job, comparison};
    if (failure) exploration_->second.result = *failure;
    if (comparison.result.situation.empty()) return;
    comparison.result = {
        .message = "the given situation agrees", .rule = comparison.result.rule, .notes = comparison.result.notes};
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
  std::unique_ptr<FollowedRun> tested_run_;
  // The job that went through the situations, and what it found there. See Launch.
  std::optional<std::pair<Job, ComparisonResult>> exploration_;
  std::vector<std::string> not_covered_;
  // How the last comparison that failed did so.
  JobResult last_failure_;
};

}  // namespace

CheckResult CheckCase(const Case& checked, Launcher& launcher, Depth depth) {
  return Checker(checked, launcher, depth).Run();
}

}  // namespace tandem::harness
