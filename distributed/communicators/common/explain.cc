#include "distributed/communicators/common/explain.h"

#include <algorithm>

#include "tandem/error.h"

namespace tandem::communicators {
namespace {

std::vector<std::string> Lines(const std::string& text) {
  std::vector<std::string> lines(1);
  for (const char character : text) {
    if (character == '\n') {
      lines.emplace_back();
    } else {
      lines.back() += character;
    }
  }
  return lines;
}

std::string Describe(const RankState& state) {
  if (state.presence == Presence::kNotJoined) return "has not begun to communicate";
  if (state.presence == Presence::kClosed) return "has left the job";
  if (state.presence == Presence::kDied) return "died";
  if (!state.activity.empty()) return Str("waits for ", NameRanks(state.awaited), " in ", Lines(state.activity)[0]);
  return state.is_in_short_wait ? "has just begun to wait" : "is busy, and waits for no rank";
}

// Neighbours in one state share a line.
std::string DescribeAll(const std::vector<RankState>& states) {
  std::vector<std::pair<std::vector<int>, std::string>> runs;
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    const std::string state = Describe(states[rank]);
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
std::vector<int> FindCycle(const std::vector<RankState>& states, int rank) {
  std::vector<int> path;
  while (std::find(path.begin(), path.end(), rank) == path.end()) {
    path.push_back(rank);
    if (!states[rank].awaited.empty()) rank = states[rank].awaited.front();
  }
  path.erase(path.begin(), std::find(path.begin(), path.end(), rank));
  std::rotate(path.begin(), std::min_element(path.begin(), path.end()), path.end());
  return path;
}

// For calls of many tensors, whose first lines may well be equal.
std::string FirstDifferingTensor(const std::vector<RankState>& states, int a, int b) {
  const std::vector<std::string> of_a = Lines(states[a].activity);
  const std::vector<std::string> of_b = Lines(states[b].activity);
  for (size_t line = 1; line < std::min(of_a.size(), of_b.size()); ++line) {
    if (of_a[line] == of_b[line]) continue;
    return Str("\n  tensor ", line - 1, " has ", of_a[line], " on rank ", a, ", but ", of_b[line], " on rank ", b);
  }
  return "";
}

}  // namespace

std::string ExplainDeadlock(const std::vector<RankState>& states, int self) {
  const std::vector<int> cycle = FindCycle(states, self);
  std::string arrows;
  for (const int rank : cycle) arrows += Str(rank, " -> ");
  return Str(
      "the ranks disagree on what comes next, which makes the wait cycle ", arrows, cycle.front(),
      ". Give the members of a group the same calls in the same order, and put sends that cross in one exchange.",
      DescribeAll(states), FirstDifferingTensor(states, cycle.front(), cycle.back()));
}

std::string ExplainLoss(const std::vector<RankState>& states, int self, int gone) {
  return Str("rank ", gone, " ", Describe(states[gone]), " while rank ", self,
             " needed it; its own error or log says why.", DescribeAll(states));
}

std::string ExplainTimeout(const std::vector<RankState>& states, int self, double seconds) {
  return Str("rank ", self, " timed out after ", seconds,
             " s; if the ranks that it waits for are only slow, raise the timeout.", DescribeAll(states));
}

std::string NameRanks(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += Str(first > 0 ? ", " : "", ranks[first], last > first ? Str("-", ranks[last]) : "");
  }
  return text;
}

}  // namespace tandem::communicators
