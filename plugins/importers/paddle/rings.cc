#include "plugins/importers/paddle/rings.h"

#include <algorithm>
#include <charconv>
#include <set>

namespace tandem::importers::paddle_import {
namespace {

SavedRing ParseRing(const std::string& flag) {
  std::vector<int> numbers;
  const char* const end = flag.data() + flag.size();
  for (const char* at = flag.data();; ++at) {
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    const bool is_first = numbers.size() == 1;
    Require(error == std::errc() && (next == end ? !is_first : *next == (is_first ? '=' : ',')),
            "a ring is ID=RANK,RANK,..., such as 12=0,1, not '", flag, "'");
    if ((at = next) == end) break;
  }
  return {numbers[0], {numbers.begin() + 1, numbers.end()}};
}

}  // namespace

RingTable::RingTable(Rings rings, const std::vector<std::string>& flags, const Module& module) : module_(module) {
  for (const std::string& flag : flags) rings.push_back(ParseRing(flag));
  std::vector<std::vector<int>> groups;
  for (const auto& [id, ranks] : rings) {
    const std::set<int> distinct(ranks.begin(), ranks.end());
    Require(!ranks.empty() && distinct.size() == ranks.size(), "ring ", id, " must have distinct ranks, unlike ",
            ranks);
    Require(*distinct.begin() >= 0 && *distinct.rbegin() < module.world_size(), "a ring has the ranks ", ranks,
            ", but the number of ranks is ", module.world_size(), "; set it with --ranks");
    groups.push_back(ranks);
    const Ring ring{static_cast<int>(groups.size()), static_cast<int>(ranks.size())};
    if (distinct.contains(module.rank())) own_.emplace(id, ring);
  }
  if (!groups.empty()) module.set("groups", groups);
  const auto is_zero = [](const SavedRing& ring) { return ring.id == 0; };
  if (std::ranges::none_of(rings, is_zero)) own_.emplace(0, Ring{0, module.world_size()});
}

Ring RingTable::Find(int64_t id) const {
  Require(own_.contains(id), "rank ", module_.rank(), " is in no ring with the id ", id,
          ". Paddle does not save a ring's ranks; give them as in --ring ", id, "=0,1, or with tandem.paddle.set_ring");
  Require(own_.count(id) == 1, "rank ", module_.rank(), " is in more than one ring with the id ", id);
  return own_.find(id)->second;
}

}  // namespace tandem::importers::paddle_import
