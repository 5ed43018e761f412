// Each rank is compiled in a process of its own, as it is when it runs. With many ranks, one process goes through the
// stages that do not depend on the rank, and forks there. A pass may look at the rank in any stage, though, so an
// earlier round runs the passes of those stages on every rank, and sorts the ranks into classes by what comes out.
#include "testing/static_check/static_check.h"

#include <algorithm>
#include <numeric>

#include "testing/static_check/children.h"
#include "testing/static_check/fingerprint.h"
#include "testing/static_check/wire.h"

namespace tandem::static_check {
namespace {

// Up to here, sharing saves less than its second round costs.
constexpr int kMostRanksCompiledApart = 8;

enum class Kind : uint8_t { kStarting, kFinished, kFingerprint, kRecording, kError, kDeath };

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

// The work of a child, for the first of `ranks`. It forks for each of them where they could begin to differ.
class RankCompiler {
 public:
  RankCompiler(const Request& request, std::vector<int> ranks, Round round)
      : request_(request), ranks_(std::move(ranks)), round_(round) {}

  [[noreturn]] void Run() {
    try {
      CompileAndReport();
      EndChild(true);
    } catch (const PassError& error) {
      Send(Kind::kError, std::string(error.what()), error.pass().name, error.pass().index);
    } catch (const std::exception& error) {
      Send(Kind::kError, std::string(error.what()), std::string(), -1);
    }
    EndChild(false);
  }

 private:
  template <class... Fields>
  void Send(Kind kind, const Fields&... fields) const {
    SendToParent(Writer()(kind, ranks_[0], fields...).bytes());
  }

  void CompileAndReport() {
    const Module module = request_.module(ranks_[0]);
    CompileOptions options = request_.options(ranks_[0], module);
    options.rank = ranks_[0];
    options.world_size = request_.world_size;
    const std::vector<std::string> stages = StagesOf(options);
    // Planning needs the device, and changes no communication.
    const auto is_before_plan = [](auto& stage) { return IsGlobalStage(stage) || stage == "per-rank"; };
    options.stop_after = std::ranges::all_of(stages, is_before_plan) ? "per-rank" : "";
    global_passes_left_ = std::ranges::count_if(stages, IsGlobalStage);
    if (round_ == Round::kFingerprints && global_passes_left_ == 0) return;
    options.before_pass = [this](const PassReport& pass, const Module& now) { Before(pass, now); };
    options.after_pass = [this](const PassReport& pass, const Module& now) { After(pass, now); };
    Recorder recorder(request_.is_global);
    recorder.Observe(options);
    const Module compiled = Compile(module, options).module;
    ForkRanks(compiled);
    Send(Kind::kRecording, recorder.Finish(compiled));
    // Freeing the module would take as long as some passes do.
    EndChild(true);
  }

  void Before(const PassReport& pass, const Module& module) {
    if (!IsGlobalStage(pass.stage) || (round_ == Round::kFingerprints && !pass.required)) ForkRanks(module);
    Send(Kind::kStarting, pass.name, pass.index);
  }

  void After(const PassReport& pass, const Module& module) {
    Send(Kind::kFinished, pass.index, pass.changed);
    if (pass.required || round_ != Round::kFingerprints) return;
    Send(Kind::kFingerprint, pass.name, pass.index, Fingerprint(module));
    if (--global_passes_left_ == 0) EndChild(true);
  }

  // Returns once for each rank.
  void ForkRanks(const Module& module) {
    if (ranks_.size() == 1) return;
    bool ok = true;
    const std::optional<size_t> index =
        ForkChildren(ranks_.size(),
                     {request_.timeout, request_.show_output, SendToParent, [&](size_t failed, const std::string& how) {
                        SendToParent(Writer()(Kind::kDeath, ranks_[failed], how).bytes());
                        ok = false;
                      }});
    if (!index) EndChild(ok);
    ranks_ = {ranks_[*index]};
    module.set("rank", ranks_[0]);
  }

  const Request& request_;
  std::vector<int> ranks_;
  const Round round_;
  int64_t global_passes_left_ = 0;
};

struct PassName {
  std::string name;
  // In CompileOptions::passes, or -1.
  int index = -1;
};

// One compilation of all ranks.
class Survey {
 public:
  explicit Survey(const Request& request)
      : request_(request),
        recordings_(request.world_size),
        current_pass_(request.world_size),
        fingerprints_(request.world_size) {
    std::vector<int> all(request.world_size);
    std::iota(all.begin(), all.end(), 0);
    std::vector<std::vector<int>> classes;
    if (request.is_global && request.world_size > kMostRanksCompiledApart) {
      Compile({all}, Round::kFingerprints);
      if (!failure_) classes = SortIntoClasses();
    } else {
      for (const int rank : all) classes.push_back({rank});
    }
    Compile(classes, Round::kRecordings);
    for (int rank = 0; rank < request.world_size && !failure_; ++rank) {
      if (!recordings_.Has(rank)) NoteDeath(rank, "exited with status 0");
    }
  }

  Result Conclude() const {
    if (failure_) return {{failure_, !failure_->pass.empty()}, changing_passes_};
    Findings findings = recordings_.Match();
    if (findings.fault && !findings.pass_is_known && diverging_pass_) {
      findings.pass_is_known = true;
      findings.fault->message.insert(0, Str("after the pass '", diverging_pass_->name, "', "));
      findings.fault->pass = diverging_pass_->index < 0 ? "" : diverging_pass_->name;
      findings.fault->rank = diverging_rank_;
    }
    return {findings, changing_passes_};
  }

  // Those of CompileOptions::passes that ran.
  const std::vector<PassName>& order() const { return order_; }

 private:
  void Compile(const std::vector<std::vector<int>>& classes, Round round) {
    // A child that forks in turn must be the first to notice that one of its own hangs.
    const bool forks = std::ssize(classes) < request_.world_size;
    const ChildOptions options{request_.timeout + (forks && request_.timeout > 0 ? 1 : 0), request_.show_output,
                               [this](std::string_view record) { Receive(Reader(record)); },
                               [&](size_t index, const std::string& how) {
                                 if (!failure_ || classes[index].size() == 1) NoteDeath(classes[index][0], how);
                               }};
    if (const std::optional<size_t> index = ForkChildren(classes.size(), options)) {
      RankCompiler(request_, classes[*index], round).Run();
    }
  }

  std::vector<std::vector<int>> SortIntoClasses() {
    std::vector<std::vector<int>> classes;
    std::map<std::vector<uint64_t>, size_t> positions;
    for (int rank = 0; rank < request_.world_size; ++rank) {
      const auto [entry, is_new] = positions.emplace(fingerprints_[rank], classes.size());
      if (is_new) classes.emplace_back();
      classes[entry->second].push_back(rank);
    }
    if (classes.size() == 1) return classes;
    std::vector<std::vector<int>> by_size = classes;
    std::ranges::stable_sort(by_size, {}, &std::vector<int>::size);
    const std::vector<uint64_t>& odd = fingerprints_[by_size.front()[0]];
    const size_t first = std::ranges::mismatch(odd, fingerprints_[by_size.back()[0]]).in1 - odd.begin();
    if (first < global_passes_.size()) diverging_pass_ = global_passes_[first];
    diverging_rank_ = by_size.front()[0];
    return classes;
  }

  void NoteFailure(int rank, const PassName& pass, const std::string& message) {
    if (!failure_ || rank < failure_->rank) failure_ = {message, pass.index < 0 ? "" : pass.name, "", "", rank};
  }

  void NoteDeath(int rank, const std::string& how) {
    const PassName& pass = current_pass_[rank];
    const std::string subject = pass.name.empty() ? "compiling" : Str("the pass '", pass.name, "'");
    NoteFailure(rank, pass, Str(subject, " ", how, " on rank ", rank));
  }

  void Receive(Reader record) {
    const auto kind = record.Get<Kind>();
    const int rank = record.Get<int>();
    PassName pass;
    if (kind == Kind::kStarting) {
      record(pass.name, pass.index);
      if (pass.index >= 0 && std::ranges::count(order_, pass.index, &PassName::index) == 0) order_.push_back(pass);
      current_pass_[rank] = pass;
    } else if (kind == Kind::kFinished) {
      record(pass.index);
      if (record.Get<bool>() && pass.index >= 0) changing_passes_.insert(pass.index);
      current_pass_[rank] = {};
    } else if (kind == Kind::kFingerprint) {
      record(pass.name, pass.index);
      if (rank == 0) global_passes_.push_back(pass);
      fingerprints_[rank].push_back(record.Get<uint64_t>());
    } else if (kind == Kind::kRecording) {
      recordings_.Add(rank, record.Get<std::string_view>());
    } else if (kind == Kind::kError) {
      auto message = record.Get<std::string>();
      record(pass.name, pass.index);
      if (request_.world_size > 1 && pass.index >= 0) message = Str("on rank ", rank, ", ", message);
      NoteFailure(rank, pass, message);
    } else {
      NoteDeath(rank, record.Get<std::string>());
    }
  }

  const Request& request_;
  Recordings recordings_;
  // That of the lowest rank that could not be compiled.
  std::optional<Fault> failure_;
  std::vector<PassName> order_;
  std::set<int> changing_passes_;
  std::vector<PassName> current_pass_;
  // By rank, after each of `global_passes_`.
  std::vector<std::vector<uint64_t>> fingerprints_;
  std::vector<PassName> global_passes_;
  // The first pass after which the global program was no longer the same on all ranks, and one of the odd ranks.
  std::optional<PassName> diverging_pass_;
  int diverging_rank_ = -1;
};

// Compiles with ever more of the passes, until there is a fault.
std::string FindPassByCompiling(const Request& request, const std::vector<PassName>& order) {
  for (size_t kept = 0; kept < order.size(); ++kept) {
    Request fewer = request;
    fewer.show_output = false;
    fewer.options = [&](int rank, const Module& module) {
      CompileOptions options = request.options(rank, module);
      const std::vector<std::string> all = std::exchange(options.passes, {});
      for (size_t i = 0; i < kept; ++i) options.passes.push_back(all[order[i].index]);
      return options;
    };
    if (Survey(fewer).Conclude().findings.fault) return kept == 0 ? "" : order[kept - 1].name;
  }
  return order.empty() ? "" : order.back().name;
}

}  // namespace

Result CheckCommunication(const Request& request) {
  const Survey survey(request);
  Result result = survey.Conclude();
  if (std::optional<Fault>& fault = result.findings.fault; fault && !result.findings.pass_is_known) {
    fault->pass = FindPassByCompiling(request, survey.order());
    if (!fault->pass.empty()) fault->message.insert(0, Str("after the pass '", fault->pass, "', "));
  }
  return result;
}

}  // namespace tandem::static_check
