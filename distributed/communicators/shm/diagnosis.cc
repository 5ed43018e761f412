#include "distributed/communicators/shm/diagnosis.h"

#include <algorithm>
#include <bit>

#include "tandem/error.h"

namespace tandem::shm {
namespace {

std::vector<int> AwaitedBy(const Seat& seat) {
  std::vector<int> ranks;
  for (int word = 0; word < kMaxRanks / 64; ++word) {
    for (uint64_t bits = seat.awaited[word]; bits != 0; bits &= bits - 1) {
      ranks.push_back(64 * word + std::countr_zero(bits));
    }
  }
  return ranks;
}

// The lines of Condition::Activity; none unless the rank is in a long wait.
std::vector<std::string> ActivityOf(Seat& seat) {
  std::vector<std::string> lines;
  if (seat.stuck == 0 || seat.activity_locked.exchange(true)) return lines;
  lines.emplace_back();
  for (const char* at = seat.activity; *at != '\0'; ++at) {
    if (*at == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += *at;
    }
  }
  seat.activity_locked = false;
  return lines;
}

std::string StateOf(const Segment& segment, int rank) {
  const Presence presence = segment.Probe(rank);
  if (presence == Presence::kNotJoined) return "has not begun to communicate";
  if (presence == Presence::kClosed) return "has left the job";
  if (presence == Presence::kDied) return "died";
  Seat& seat = segment.seat(rank);
  const std::vector<std::string> activity = ActivityOf(seat);
  if (activity.empty()) return seat.listening != 0 ? "has just begun to wait" : "is busy, and waits for no rank";
  return Str("waits for ", NameRanks(AwaitedBy(seat)), " in ", activity[0]);
}

// Neighbours in one state share a line.
std::string StatesOfAll(const Segment& segment) {
  std::vector<std::pair<std::vector<int>, std::string>> runs;
  for (int rank = 0; rank < segment.world_size(); ++rank) {
    const std::string state = StateOf(segment, rank);
    if (runs.empty() || runs.back().second != state) runs.emplace_back(std::vector<int>(), state);
    runs.back().first.push_back(rank);
  }
  std::string text;
  for (const auto& [ranks, state] : runs) {
    text += Str("\n  ", ranks.size() > 1 ? "each of " : "", NameRanks(ranks), " ", state);
  }
  return text;
}

// Starts at its lowest rank, so that it reads the same whoever finds it.
std::vector<int> FindCycle(const Segment& segment) {
  std::vector<int> path;
  int rank = segment.rank();
  while (std::find(path.begin(), path.end(), rank) == path.end()) {
    path.push_back(rank);
    const std::vector<int> awaited = AwaitedBy(segment.seat(rank));
    if (!awaited.empty()) rank = awaited.front();
  }
  path.erase(path.begin(), std::find(path.begin(), path.end(), rank));
  std::rotate(path.begin(), std::min_element(path.begin(), path.end()), path.end());
  return path;
}

// For calls of many tensors, whose first lines may well be equal.
std::string FirstDifferingTensor(const Segment& segment, int a, int b) {
  const std::vector<std::string> of_a = ActivityOf(segment.seat(a));
  const std::vector<std::string> of_b = ActivityOf(segment.seat(b));
  for (size_t line = 1; line < std::min(of_a.size(), of_b.size()); ++line) {
    if (of_a[line] == of_b[line]) continue;
    return Str("\n  tensor ", line - 1, " has ", of_a[line], " on rank ", a, ", but ", of_b[line], " on rank ", b);
  }
  return "";
}

}  // namespace

bool IsDeadlocked(const Segment& segment) {
  std::vector<int> ranks = {segment.rank()};
  std::vector<uint64_t> waits;
  RankSet reached;
  reached[segment.rank()] = true;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Seat& seat = segment.seat(ranks[i]);
    waits.push_back(seat.stuck);
    if (waits.back() == 0) return false;
    for (const int rank : AwaitedBy(seat)) {
      if (!reached[rank]) ranks.push_back(rank);
      reached[rank] = true;
    }
  }
  // If none has moved or been rung since, there was a moment at which all were stuck with nothing on its way.
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Seat& seat = segment.seat(ranks[i]);
    if (seat.bell != static_cast<uint32_t>(waits[i]) || seat.stuck != waits[i]) return false;
  }
  // A rank that died in a wait still looks stuck.
  return std::all_of(ranks.begin(), ranks.end(), [&](int rank) { return segment.Probe(rank) == Presence::kJoined; });
}

std::string ExplainDeadlock(const Segment& segment) {
  const std::vector<int> cycle = FindCycle(segment);
  std::string arrows;
  for (const int rank : cycle) arrows += Str(rank, " -> ");
  return Str(
      "the ranks disagree on what comes next, which makes the wait cycle ", arrows, cycle.front(),
      ". Give the members of a group the same calls in the same order, and put sends that cross in one exchange.",
      StatesOfAll(segment), FirstDifferingTensor(segment, cycle.front(), cycle.back()));
}

std::string ExplainLoss(const Segment& segment, int gone) {
  return Str("rank ", gone, " ", StateOf(segment, gone), " while rank ", segment.rank(),
             " needed it; its own error or log says why.", StatesOfAll(segment));
}

std::string ExplainTimeout(const Segment& segment, double seconds) {
  return Str("rank ", segment.rank(), " timed out after ", seconds,
             " s; if the ranks that it waits for are only slow, raise the timeout.", StatesOfAll(segment));
}

std::string NameRanks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += Str(first > 0 ? ", " : "", ranks[first], last > first ? Str("-", ranks[last]) : "");
  }
  return text;
}

}  // namespace tandem::shm
