// Plays all ranks' calls against each other. Every call blocks until its partners have reached theirs.
#ifndef CHECK_STATIC_MATCH_H_
#define CHECK_STATIC_MATCH_H_

#include <optional>
#include <string>
#include <vector>

#include "check/static/trace.h"

namespace tandem::harness::static_check {

// Equal groups must be one object.
struct Step {
  const Call* call;
  const Group* group;
  friend auto operator<=>(const Step&, const Step&) = default;
};
using Steps = std::vector<Step>;

struct Mismatch {
  // A headline, and a line for each rank that is involved.
  std::string message;
  // Those ranks, the likeliest culprit first.
  std::vector<int> ranks;
  std::string op;
  std::string tensor;
  // An outside op met another kind of op. It may be meant to, so nothing can be said of what follows.
  bool is_undecided = false;
};

// The first mismatch or wait cycle, in time that is linear in the steps.
std::optional<Mismatch> FindMismatch(const std::vector<const Steps*>& by_rank, bool compare_origins);

// Whether the two say the same to other ranks.
bool SayTheSame(const Steps& a, const Steps& b);

}  // namespace tandem::harness::static_check

#endif  // CHECK_STATIC_MATCH_H_
