#include "core/compiler/conflicts.h"

#include <algorithm>

#include "tandem/error.h"

namespace tandem::core {
namespace {

// The search is exponential in the number of passes dropped. This allows some 17 drops.
constexpr int kMaxSearchSteps = 1 << 19;

}  // namespace

void Rules::Order(int earlier, int later, std::string reason) {
  orders_.try_emplace({later, earlier}, std::move(reason));
}

void Rules::Exclude(int one, int other, std::string reason) {
  exclusions_.try_emplace({std::min(one, other), std::max(one, other)}, std::move(reason));
}

const std::string* Rules::WhyBefore(int earlier, int later) const {
  const auto found = orders_.find({later, earlier});
  return found == orders_.end() ? nullptr : &found->second;
}

std::vector<int> Rules::Sorted(const Set& among) const {
  std::vector<int> waits_for(pass_count_);
  std::vector<std::vector<int>> followers(pass_count_);
  for (const auto& [pair, reason] : orders_) {
    if (!among[pair.first] || !among[pair.second]) continue;
    ++waits_for[pair.first];
    followers[pair.second].push_back(pair.first);
  }
  std::vector<int> sorted;
  for (int pass = 0; pass < pass_count_;) {
    if (!among[pass] || waits_for[pass] != 0) {
      ++pass;
      continue;
    }
    sorted.push_back(pass);
    waits_for[pass] = -1;
    int next = pass;
    for (const int follower : followers[pass]) {
      if (--waits_for[follower] == 0) next = std::min(next, follower);
    }
    pass = next;
  }
  return sorted;
}

Rules::Conflict Rules::FindConflict(const Set& among) const {
  for (const auto& [pair, reason] : exclusions_) {
    if (among[pair.first] && among[pair.second]) return {{pair.first, pair.second}, reason};
  }
  Set stuck = among;
  for (const int pass : Sorted(among)) stuck[pass] = false;
  // Every pass that could not be sorted waits for another such, so walking back from one ends in a circle.
  std::vector<int> walk;
  auto pass = static_cast<int>(std::find(stuck.begin(), stuck.end(), true) - stuck.begin());
  if (pass == pass_count_) return {};
  while (std::ranges::count(walk, pass) == 0) {
    walk.push_back(pass);
    auto rule = orders_.lower_bound({pass, 0});
    while (!stuck[rule->first.second]) ++rule;
    pass = rule->first.second;
  }
  Conflict circle{{std::ranges::find(walk, pass), walk.end()}, ""};
  for (size_t i = 0; i < circle.passes.size(); ++i) {
    circle.reason +=
        (i == 0 ? "" : ", but ") + *WhyBefore(circle.passes[(i + 1) % circle.passes.size()], circle.passes[i]);
  }
  return circle;
}

// Whatever settles a conflict drops one of its passes.
void Rules::Search(Set& kept, int first_optional, int drops_left, Set& best, int& steps_left) const {
  if (--steps_left < 0) Fail(Code::kResourceExhausted, "the passes have too many conflicts to solve; list fewer");
  const Conflict conflict = FindConflict(kept);
  if (conflict.passes.empty()) best = std::max(best, kept);
  if (drops_left == 0) return;
  for (const int pass : conflict.passes) {
    if (pass < first_optional) continue;
    kept[pass] = false;
    Search(kept, first_optional, drops_left - 1, best, steps_left);
    kept[pass] = true;
  }
}

Rules::Set Rules::LargestSet(const Set& among, int first_optional) const {
  Set kept = among;
  Set best;
  int steps_left = kMaxSearchSteps;
  for (int drops = 0; best.size() != among.size(); ++drops) Search(kept, first_optional, drops, best, steps_left);
  return best;
}

}  // namespace tandem::core
