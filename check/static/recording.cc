#include "check/static/recording.h"

#include <algorithm>

#include "check/messages/wire.h"

namespace tandem::harness::static_check {

void Recorder::Observe(CompileOptions& options) {
  options.before_pass = [this, earlier = options.before_pass](const PassReport& pass, const Module& module) {
    if (earlier) earlier(pass, module);
    if (is_per_rank_ && !pass.required) TakeSnapshot(nullptr, module);
  };
  options.after_pass = [this, earlier = options.after_pass](const PassReport& pass, const Module& module) {
    if (earlier) earlier(pass, module);
    if (is_per_rank_ && !pass.required) TakeSnapshot(&pass, module);
    is_per_rank_ |= pass.required && pass.stage == "partition";
  };
}

Recording Recorder::Finish(const Module& compiled) {
  TakeSnapshot(nullptr, compiled);
  return recording_;
}

void Recorder::TakeSnapshot(const PassReport* after, const Module& module) {
  Groups groups(module);
  Snapshot& snapshot = recording_.snapshots.emplace_back();
  if (after != nullptr) snapshot = {after->name, after->index >= 0};
  std::vector<ProgramCalls> programs;
  for (const Program program : module.programs()) {
    if (origins_.size() == programs.size()) origins_.emplace_back(program, groups);
    const std::vector<TracedCall> calls = Trace(program, groups, origins_[programs.size()]);
    ProgramCalls& traced = programs.emplace_back();
    for (const auto& [call, group] : calls) {
      traced.calls.push_back(Serialize(call));
      traced.groups.push_back(group->key);
      if (known_groups_.insert(group->key).second) snapshot.groups.push_back(*group);
    }
  }
  const auto are_equal = [](const ProgramCalls& a, const ProgramCalls& b) {
    return a.calls == b.calls && a.groups == b.groups;
  };
  if (!std::ranges::equal(programs, last_programs_, are_equal)) snapshot.programs = last_programs_ = programs;
}

void Recordings::Add(int rank, const Recording& recording) {
  std::vector<const Steps*> current;
  for (const Snapshot& snapshot : recording.snapshots) {
    for (const Group& group : snapshot.groups) groups_.try_emplace(group.key, group);
    if (!snapshot.programs.empty()) current.clear();
    for (const ProgramCalls& program : snapshot.programs) {
      Steps steps;
      for (size_t i = 0; i < program.calls.size(); ++i) {
        const auto [entry, is_new] = calls_.try_emplace(program.calls[i]);
        if (is_new) entry->second = Parse<Call>(entry->first);
        steps.push_back({&entry->second, &groups_.at(program.groups[i])});
      }
      current.push_back(&*steps_.insert(std::move(steps)).first);
    }
    moments_[rank].push_back({snapshot.pass, snapshot.pass_is_tested, current});
  }
}

MatchResult Recordings::Match() const {
  MatchResult result;
  for (const std::vector<CallsAfterPass>& moments : moments_) {
    for (const Steps* steps : moments.back().steps) result.calls += std::ssize(*steps);
  }
  // Origins are positions in the first snapshot, so they mean something only if that matches.
  const bool compare_origins = !MatchAt(0, false);
  std::optional<Mismatch> mismatch = MatchAt(SIZE_MAX, compare_origins);
  if (mismatch && mismatch->is_undecided) result.undecided = mismatch->message;
  if (!mismatch || mismatch->is_undecided) return result;

  // Find the first moment from which it stays wrong, since a pass may mend what an earlier one left unfinished.
  size_t moment = moments_[0].size() - 1;
  for (; moment > 0; --moment) {
    std::optional<Mismatch> earlier = MatchAt(moment - 1, compare_origins);
    if (!earlier) break;
    mismatch = std::move(earlier);
  }
  Fault fault{mismatch->message, "", {"", mismatch->op, mismatch->tensor, mismatch->ranks[0]}, Verdict::kFailed};
  if (const CallsAfterPass& first_wrong = At(0, moment); !first_wrong.pass.empty()) {
    result.pass_is_known = true;
    fault.message.insert(0, Str("after the pass '", first_wrong.pass, "', "));
    if (first_wrong.pass_is_tested) fault.blame.pass = first_wrong.pass;
    const auto changed = std::ranges::find_if(mismatch->ranks, [&](int rank) { return ChangedAt(rank, moment); });
    if (changed != mismatch->ranks.end()) fault.blame.rank = *changed;
  }
  result.fault = std::move(fault);
  return result;
}

const Recordings::CallsAfterPass& Recordings::At(int rank, size_t moment) const {
  return moments_[rank][std::min(moment, moments_[rank].size() - 1)];
}

bool Recordings::ChangedAt(int rank, size_t moment) const {
  return !std::ranges::equal(At(rank, moment - 1).steps, At(rank, moment).steps,
                             [](const Steps* before, const Steps* after) { return SayTheSame(*before, *after); });
}

std::optional<Mismatch> Recordings::MatchAt(size_t moment, bool compare_origins) const {
  for (const int program : {0, 1}) {
    std::vector<const Steps*> by_rank(moments_.size());
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) by_rank[rank] = At(rank, moment).steps[program];
    if (std::optional<Mismatch> mismatch = FindMismatch(by_rank, compare_origins)) {
      mismatch->message.insert(0, program == 0 ? "in the startup program, " : "");
      return mismatch;
    }
  }
  return std::nullopt;
}

}  // namespace tandem::harness::static_check
