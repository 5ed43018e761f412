#include "plugins/importers/paddle/rings.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace tandem::importers::paddle_import {
namespace {

void AddRingOfFlag(const std::string& flag, Rings& rings) {
  std::vector<int> numbers;
  const char* const end = flag.data() + flag.size();
  for (const char* at = flag.data();; ++at) {
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    const bool is_first = numbers.size() == 1;
    Require(error == std::errc() && (next == end ? !is_first : *next == (is_first ? '=' : ',')),
            "a ring is ID=RANK,RANK,..., such as 12=0,1, not '", flag, "'");
    if ((at = next) == end) break;
  }
  rings[numbers[0]] = {numbers.begin() + 1, numbers.end()};
}

}  // namespace

RingTable::RingTable(Rings rings, const std::vector<std::string>& flags, const Module& module) : module_(module) {
  for (const std::string& flag : flags) AddRingOfFlag(flag, rings);
  std::vector<std::vector<int>> groups;
  for (const auto& [id, ranks] : rings) {
    const std::set<int> distinct(ranks.begin(), ranks.end());
    Require(!ranks.empty() && distinct.size() == ranks.size(), "ring ", id, " must have distinct ranks, unlike ", ranks);
    Require(*distinct.begin() >= 0 && *distinct.rbegin() < module.world_size(), "ring ", id, " has the ranks ", ranks,
            ", but the number of ranks is ", module.world_size(), "; set it with --ranks");
    if (id == 0 && ranks == module.Group(0)) continue;
    groups.push_back(ranks);
    groups_[id] = static_cast<int>(groups.size());
  }
  if (!groups.empty()) module.set("groups", groups);
}

Ring RingTable::Find(int64_t id) const {
  Require(groups_.contains(id), "Paddle does not save the ranks of a ring; give them as in --ring ", id, "=0,1");
  const std::vector<int> ranks = module_.Group(groups_.at(id));
  Require(std::ranges::count(ranks, module_.rank()) > 0, "rank ", module_.rank(), " is not in ring ", id, ", which has the ranks ", ranks);
  return {groups_.at(id), static_cast<int>(ranks.size())};
}

}  // namespace tandem::importers::paddle_import
