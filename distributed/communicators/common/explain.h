// What to tell the user when the ranks cannot go on.
#ifndef DISTRIBUTED_COMMUNICATORS_COMMON_EXPLAIN_H_
#define DISTRIBUTED_COMMUNICATORS_COMMON_EXPLAIN_H_

#include <cstdint>
#include <string>
#include <vector>

namespace tandem::communicators {

enum class Presence : uint32_t { kNotJoined, kJoined, kClosed, kDied };

struct RankState {
  Presence presence = Presence::kNotJoined;
  // In a long wait: the ranks whose part is missing, and Call::Describe's text. Otherwise `activity` is empty.
  std::vector<int> awaited = {};
  std::string activity = {};
  bool is_in_short_wait = false;
};

// Each ends with what every rank is doing. `states` are by rank, and `self` is the one that noticed.
std::string ExplainDeadlock(const std::vector<RankState>& states, int self);
std::string ExplainLoss(const std::vector<RankState>& states, int self, int gone);
std::string ExplainTimeout(const std::vector<RankState>& states, int self, double seconds);

// "rank 3", or "ranks 0-2, 7, 5".
std::string NameRanks(const std::vector<int>& ranks);

}  // namespace tandem::communicators

#endif  // DISTRIBUTED_COMMUNICATORS_COMMON_EXPLAIN_H_
