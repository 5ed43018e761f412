#include "testing/static_check/recording.h"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_map>

#include "testing/static_check/match.h"
#include "testing/static_check/wire.h"

namespace tandem::static_check {

struct Recorder::State {
  bool is_per_rank;
  // Of the startup and the main program.
  std::vector<Origins> origins = {};
  std::set<uint64_t> known_groups = {};
  std::string last_programs = {};
  Writer snapshots = {};
};

Recorder::Recorder(bool is_global) : state_(new State{!is_global}) {}
Recorder::~Recorder() = default;

void Recorder::Observe(CompileOptions& options) {
  options.before_pass = [this, earlier = options.before_pass](const PassReport& pass, const Module& module) {
    if (earlier) earlier(pass, module);
    if (state_->is_per_rank && !pass.required) TakeSnapshot(nullptr, module);
  };
  options.after_pass = [this, earlier = options.after_pass](const PassReport& pass, const Module& module) {
    if (earlier) earlier(pass, module);
    if (state_->is_per_rank && !pass.required) TakeSnapshot(&pass, module);
    state_->is_per_rank |= pass.required && pass.stage == "partition";
  };
}

std::string Recorder::Finish(const Module& compiled) {
  TakeSnapshot(nullptr, compiled);
  return state_->snapshots.bytes();
}

void Recorder::TakeSnapshot(const PassReport* after, const Module& module) {
  Groups groups(module);
  Writer programs;
  std::vector<Groups::Group> new_groups;
  for (const Program program : module.programs()) {
    const size_t which = program == module.main() ? 1 : 0;
    if (state_->origins.size() == which) state_->origins.emplace_back(program, groups);
    const std::vector<TracedCall> calls = Trace(program, groups, state_->origins[which]);
    programs(calls.size());
    for (const auto& [call, group] : calls) {
      programs(Writer()(call).bytes(), group->key);
      if (state_->known_groups.insert(group->key).second) new_groups.push_back(*group);
    }
  }
  const bool is_new = programs.bytes() != state_->last_programs;
  state_->last_programs = programs.bytes();
  state_->snapshots(after == nullptr ? std::string() : after->name, after != nullptr && after->index >= 0, new_groups,
                    is_new ? programs.bytes() : std::string());
}

class Recordings::State {
 public:
  explicit State(int world_size) : snapshots_(world_size) {}

  bool Has(int rank) const { return !snapshots_[rank].empty(); }

  void Add(int rank, Reader recording) {
    for (Snapshot snapshot; !recording.empty(); snapshots_[rank].push_back(snapshot)) {
      recording(snapshot.pass, snapshot.pass_is_tested);
      for (Groups::Group& group : recording.Get<std::vector<Groups::Group>>()) {
        groups_.try_emplace(group.key, std::move(group));
      }
      Reader programs(recording.Get<std::string_view>());
      if (programs.empty()) continue;
      for (const Steps*& steps : snapshot.steps) steps = ReadSteps(programs);
    }
  }

  Findings Match() const {
    Findings findings;
    for (const std::vector<Snapshot>& snapshots : snapshots_) {
      for (const Steps* steps : snapshots.back().steps) findings.calls += std::ssize(*steps);
    }
    // Origins are positions in the first snapshot, so they mean something only if that matches.
    const bool compare_origins = !MatchAt(0, false);
    std::optional<Mismatch> mismatch = MatchAt(SIZE_MAX, compare_origins);
    if (mismatch && mismatch->is_undecided) findings.undecided = mismatch->message;
    if (!mismatch || mismatch->is_undecided) return findings;

    // The first moment from which it stays wrong, since a pass may mend what an earlier one left unfinished.
    size_t moment = snapshots_[0].size() - 1;
    for (; moment > 0; --moment) {
      std::optional<Mismatch> earlier = MatchAt(moment - 1, compare_origins);
      if (!earlier) break;
      mismatch = std::move(earlier);
    }
    Fault fault{mismatch->message, "", mismatch->op, mismatch->tensor, mismatch->ranks[0]};
    if (const Snapshot& first_wrong = At(0, moment); !first_wrong.pass.empty()) {
      findings.pass_is_known = true;
      fault.message.insert(0, Str("after the pass '", first_wrong.pass, "', "));
      if (first_wrong.pass_is_tested) fault.pass = first_wrong.pass;
      const auto changed = std::ranges::find_if(mismatch->ranks, [&](int rank) { return ChangedAt(rank, moment); });
      if (changed != mismatch->ranks.end()) fault.rank = *changed;
    }
    findings.fault = std::move(fault);
    return findings;
  }

 private:
  struct Snapshot {
    // The pass that has just run, if it is not a required one.
    std::string pass;
    bool pass_is_tested = false;
    // Of the startup and the main program.
    std::array<const Steps*, 2> steps = {};
  };

  const Steps* ReadSteps(Reader& programs) {
    Steps steps(programs.Get<size_t>());
    for (auto& [call, group] : steps) {
      const auto [entry, is_new] = calls_.try_emplace(programs.Get<std::string>());
      if (is_new) entry->second = Reader(entry->first).Get<Call>();
      call = &entry->second;
      group = &groups_.at(programs.Get<uint64_t>());
    }
    return &*steps_.insert(std::move(steps)).first;
  }

  const Snapshot& At(int rank, size_t moment) const {
    return snapshots_[rank][std::min(moment, snapshots_[rank].size() - 1)];
  }

  bool ChangedAt(int rank, size_t moment) const {
    return !std::ranges::equal(At(rank, moment - 1).steps, At(rank, moment).steps,
                               [](const Steps* before, const Steps* after) { return SayTheSame(*before, *after); });
  }

  std::optional<Mismatch> MatchAt(size_t moment, bool compare_origins) const {
    for (const int program : {0, 1}) {
      std::vector<const Steps*> by_rank(snapshots_.size());
      for (int rank = 0; rank < std::ssize(by_rank); ++rank) by_rank[rank] = At(rank, moment).steps[program];
      if (std::optional<Mismatch> mismatch = FindMismatch(by_rank, compare_origins)) {
        mismatch->message.insert(0, program == 0 ? "in the startup program, " : "");
        return mismatch;
      }
    }
    return std::nullopt;
  }

  // By rank. The last is of the program that would run.
  std::vector<std::vector<Snapshot>> snapshots_;
  std::unordered_map<std::string, Call> calls_;
  std::map<uint64_t, Groups::Group> groups_;
  std::set<Steps> steps_;
};

Recordings::Recordings(int world_size) : state_(std::make_unique<State>(world_size)) {}
Recordings::~Recordings() = default;
void Recordings::Add(int rank, std::string_view recording) { state_->Add(rank, Reader(recording)); }
bool Recordings::Has(int rank) const { return state_->Has(rank); }
Findings Recordings::Match() const { return state_->Match(); }

}  // namespace tandem::static_check
