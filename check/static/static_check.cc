// Each rank is compiled in a process of its own, as it is when it runs. With many ranks, one process goes through the
// stages that do not depend on the rank, and forks there. A pass may look at the rank in any stage, though, so an
// earlier round runs the passes of those stages on every rank, and sorts the ranks into classes by what comes out.
#include "check/static/static_check.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "check/launch/supervisor.h"
#include "check/messages/wire.h"
#include "check/model/compilation.h"
#include "check/model/feeds.h"
#include "check/static/fingerprint.h"
#include "check/static/recording.h"

namespace tandem::harness::static_check {
namespace {

// Up to this many ranks, sharing saves less time than its second round costs.
constexpr int kMostRanksCompiledApart = 8;

bool IsGlobalStage(std::string_view stage) {
  constexpr std::string_view kStages[] = {"specialise", "forward", "gradients", "global", "complete", "reshard"};
  return std::ranges::find(kStages, stage) != std::end(kStages);
}

// The stage of each pass that is asked for.
std::vector<std::string> StagesOf(const CompileOptions& options) {
  std::vector<std::string> stages;
  for (const std::string& name : PassManager(options).names()) {
    stages.emplace_back(GetEntry<TdmPass>(TDM_INTERFACE_PASS, name).stage);
  }
  return stages;
}

enum class Round : uint8_t { kFingerprints, kRecordings };

struct Models {
  const LoadedModel& first;
  const std::function<LoadedModel(int rank)>& load;
  bool is_global;
};

// The work of a forked process, for the first of `ranks`. It forks for each of them where they could begin to differ.
class RankCompiler {
 public:
  RankCompiler(const Job& job, std::vector<int> ranks, Round round, std::unique_ptr<WorkerLink> link)
      : job_(job), ranks_(std::move(ranks)), round_(round), link_(std::move(link)) {}

  [[noreturn]] void Run(const Models& models) {
    try {
      CompileRank(models);
    } catch (...) {
      JobResult& failure = compiled_.failure.emplace(CurrentFailure(*link_));
      const bool names_rank = job_.world_size > 1 && failure.failed_in.role == Role::kTested && !failure.bad_input;
      if (names_rank) failure.message.insert(0, Str("on rank ", ranks_[0], ", "));
    }
    Finish();
  }

 private:
  // The process exits without freeing its modules, which would take as long as some passes do.
  [[noreturn]] void Finish() {
    compiled_.rank = ranks_[0];
    link_->Send(Serialize(compiled_));
    link_->Done();
    _exit(0);
  }

  void CompileRank(const Models& models) {
    const int rank = ranks_[0];
    link_->Announce("reading its input");
    const LoadedModel model =
        models.is_global || rank == 0 ? models.first : ReadingInput([&] { return models.load(rank); });
    const Attrs feeds = ReadingInput([&] { return Feeds(job_, rank, model).ForStep(0); });
    CompileOptions options = CompileOptionsFor(job_, rank, model.module, feeds);
    const std::vector<std::string> stages = StagesOf(options);
    // Planning needs the device, and changes no communication.
    const auto is_before_plan = [](auto& stage) { return IsGlobalStage(stage) || stage == "per-rank"; };
    options.stop_after = std::ranges::all_of(stages, is_before_plan) ? "per-rank" : "";
    global_passes_ = std::ranges::count_if(stages, IsGlobalStage);
    if (round_ == Round::kFingerprints && global_passes_ == 0) return;
    options.before_pass = [this](const PassReport& pass, const Module& now) { Before(pass, now); };
    options.after_pass = [this](const PassReport& pass, const Module& now) { After(pass, now); };
    Recorder recorder(models.is_global);
    recorder.Observe(options);
    try {
      const Module module = Compile(model.module, options).module;
      ForkRanks(module);
      compiled_.recording = recorder.Finish(module);
      Finish();
    } catch (const PassError& error) {
      if (RefusesOption(error)) throw BadInput(error);
      throw;
    }
  }

  void Before(const PassReport& pass, const Module& module) {
    if (!IsGlobalStage(pass.stage) || (round_ == Round::kFingerprints && !pass.required)) ForkRanks(module);
    link_->Announce({"compiling", pass.index >= 0 ? Role::kTested : Role::kNeither, pass.name});
  }

  void After(const PassReport& pass, const Module& module) {
    link_->Announce("compiling");
    if (pass.required) return;
    const bool takes_fingerprint = round_ == Round::kFingerprints;
    compiled_.passes.push_back(
        {pass.name, pass.index, pass.changed, takes_fingerprint ? static_cast<int64_t>(Fingerprint(module)) : 0});
    if (takes_fingerprint && std::ssize(compiled_.passes) == global_passes_) Finish();
  }

  // Returns once for each rank, in a process of its own.
  void ForkRanks(const Module& module) {
    if (ranks_.size() == 1) return;
    const auto relay = [&](const std::string& message) {
      link_->Send(message);
      return !Parse<CompiledRank>(message).failure;
    };
    const auto relay_failure = [&](const JobResult& failure) {
      link_->Send(Serialize(CompiledRank{.rank = failure.failed_rank, .failure = failure}));
    };
    std::unique_ptr<WorkerLink> link = ForkWorkers(ranks_, job_.request.timeout, *link_, relay, relay_failure);
    if (!link) {
      link_->Done();
      _exit(0);
    }
    link_ = std::move(link);
    ranks_ = {link_->rank()};
    module.set("rank", ranks_[0]);
  }

  const Job& job_;
  std::vector<int> ranks_;
  const Round round_;
  std::unique_ptr<WorkerLink> link_;
  CompiledRank compiled_;
  int64_t global_passes_ = 0;
};

// One compilation of all ranks.
class AllRanks {
 public:
  AllRanks(const Job& job, const Models& models, WorkerLink& link)
      : job_(job), models_(models), link_(link), recordings_(job.world_size), fingerprints_(job.world_size) {
    std::vector<int> all(job.world_size);
    std::iota(all.begin(), all.end(), 0);
    std::map<int, std::vector<int>> classes;
    if (models.is_global && job.world_size > kMostRanksCompiledApart) {
      Compile({{0, all}}, Round::kFingerprints);
      if (!failure_) classes = SortIntoClasses();
    } else {
      for (const int rank : all) classes[rank] = {rank};
    }
    Compile(classes, Round::kRecordings);
  }

  // A failure to compile is a fault too.
  MatchResult Match() const {
    if (failure_) {
      if (failure_->bad_input || failure_->is_machine_fault) throw BadInput({failure_->code, failure_->message});
      const bool is_tested = failure_->failed_in.role == Role::kTested;
      const Blame blame{.pass = is_tested ? failure_->failed_in.pass : "", .rank = failure_->failed_rank};
      return {Fault{failure_->message, "", blame, Verdict::kFailed}, is_tested};
    }
    MatchResult result = recordings_.Match();
    if (result.fault && !result.pass_is_known && diverging_pass_) {
      result.pass_is_known = true;
      result.fault->message.insert(0, Str("after the pass '", diverging_pass_->name, "', "));
      result.fault->blame.pass = diverging_pass_->index < 0 ? "" : diverging_pass_->name;
      result.fault->blame.rank = diverging_rank_;
    }
    return result;
  }

  // The positions of the tested passes that changed something on some rank.
  const std::set<int>& changing() const { return changing_; }

 private:
  // `classes` are the lists of ranks that share work, by their first rank.
  void Compile(const std::map<int, std::vector<int>>& classes, Round round) {
    std::vector<int> firsts;
    for (const auto& [first, ranks] : classes) firsts.push_back(first);
    const auto receive = [&](const std::string& message) {
      Receive(Parse<CompiledRank>(message), round);
      return !failure_;
    };
    if (auto link = ForkWorkers(firsts, job_.request.timeout, link_, receive,
                                [&](const JobResult& failure) { NoteFailure(failure); })) {
      const std::vector<int>& ranks = classes.at(link->rank());
      RankCompiler(job_, ranks, round, std::move(link)).Run(models_);
    }
  }

  void Receive(const CompiledRank& compiled, Round round) {
    if (compiled.failure) return NoteFailure(*compiled.failure);
    for (const AppliedPass& pass : compiled.passes) {
      if (pass.changed && pass.index >= 0) changing_.insert(pass.index);
      if (round == Round::kFingerprints) fingerprints_[compiled.rank].push_back(pass.fingerprint);
    }
    if (round == Round::kFingerprints) global_passes_ = compiled.passes;
    if (round == Round::kRecordings) recordings_.Add(compiled.rank, compiled.recording);
  }

  void NoteFailure(const JobResult& failure) {
    if (!failure_ || failure.failed_rank < failure_->failed_rank) failure_ = failure;
  }

  std::map<int, std::vector<int>> SortIntoClasses() {
    std::map<int, std::vector<int>> classes;
    std::map<std::vector<int64_t>, int> firsts;
    for (int rank = 0; rank < job_.world_size; ++rank) {
      classes[firsts.emplace(fingerprints_[rank], rank).first->second].push_back(rank);
    }
    if (classes.size() == 1) return classes;
    const auto [fewest, most] =
        std::ranges::minmax_element(classes, {}, [](auto& entry) { return entry.second.size(); });
    diverging_rank_ = fewest->first;
    const std::vector<int64_t>& odd = fingerprints_[diverging_rank_];
    const size_t first = std::ranges::mismatch(odd, fingerprints_[most->first]).in1 - odd.begin();
    if (first < global_passes_.size()) diverging_pass_ = global_passes_[first];
    return classes;
  }

  const Job& job_;
  const Models& models_;
  WorkerLink& link_;
  Recordings recordings_;
  // The failure of the lowest rank that could not be compiled.
  std::optional<JobResult> failure_;
  std::set<int> changing_;
  // By rank, the module's fingerprint after each of `global_passes_`.
  std::vector<std::vector<int64_t>> fingerprints_;
  std::vector<AppliedPass> global_passes_;
  // The first pass after which the global program was no longer the same on all ranks, and one of the odd ranks.
  std::optional<AppliedPass> diverging_pass_;
  int diverging_rank_ = -1;
};

// Compiles with ever more of the passes, until there is a fault. Gives "" if it is there with none of them.
std::string FindPassByCompiling(const Job& job, const Models& models, WorkerLink& link) {
  Job fewer = job;
  fewer.request.passes.clear();
  std::string last;
  for (const std::string& spec : job.request.passes) {
    if (AllRanks(fewer, models, link).Match().fault) break;
    fewer.request.passes.push_back(spec);
    last = SplitSpec(spec).first;
  }
  return last;
}

}  // namespace

ComparisonResult CheckCommunication(const Job& job, const LoadedModel& first,
                                    const std::function<LoadedModel(int rank)>& load, WorkerLink& link) {
  link.Announce("compiling every rank");
  const Models models{first, load, !IsWrittenPerRank(first.module)};
  const AllRanks ranks(job, models, link);
  MatchResult match = ranks.Match();
  ComparisonResult comparison{{.rule = "static"}, {ranks.changing().begin(), ranks.changing().end()}};
  CheckResult& result = comparison.result;
  if (match.fault) {
    Blame& blame = result.blame.emplace(match.fault->blame);
    if (!match.pass_is_known) blame.pass = FindPassByCompiling(job, models, link);
    if (blame.pass.empty()) throw BadInput({Code::kInvalidArgument, match.fault->message});
    result.verdict = Verdict::kFailed;
    result.message = (match.pass_is_known ? "" : Str("after the pass '", blame.pass, "', ")) + match.fault->message;
  } else if (!match.undecided.empty()) {
    result.verdict = Verdict::kUntested;
    result.message = "an outside op meets another kind of op, which only a run can judge: " + match.undecided;
  } else {
    result.message = Str("the ", match.calls, " communication ops of ", job.world_size,
                         job.world_size == 1 ? " rank" : " ranks", " match; nothing was run, so no value was compared");
  }
  return comparison;
}

}  // namespace tandem::harness::static_check
