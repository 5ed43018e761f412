#include "check/model/bucket_starts.h"

#include <algorithm>
#include <numeric>

#include "tandem/analysis.h"

namespace tandem::harness {
namespace {

// By the group's members, the positions of its all-reduces among the program's ops.
std::map<std::vector<int>, std::vector<size_t>> AllReducesOf(const Module& module, const std::vector<Op>& ops,
                                                             int ranks) {
  // A file need not say how many ranks there are.
  std::vector<int> world(ranks);
  std::iota(world.begin(), world.end(), 0);
  std::map<std::vector<int>, std::vector<size_t>> positions;
  for (size_t position = 0; position < ops.size(); ++position) {
    if (!ops[position].is("all_reduce")) continue;
    const int ring_id = ops[position].get("ring_id", 0);
    positions[ring_id == 0 ? world : module.Group(ring_id)].push_back(position);
  }
  return positions;
}

}  // namespace

BucketStarts::BucketStarts(int ranks, const std::function<Module(int rank)>& load) : ranks_(ranks) {
  // For each all-reduce, the first of its group that must come after its result, as each rank has it.
  std::map<decltype(starts_)::key_type, std::map<size_t, std::set<size_t>>> limits;
  for (int rank = 0; rank < ranks; ++rank) {
    const Module module = load(rank);
    for (size_t which = 0; which < module.programs().size(); ++which) {
      const std::vector<Op> ops = module.programs()[which].ops();
      const std::unordered_map<Op, size_t> needed_at = FirstCommunicationNeeding(ops);
      for (const auto& [group, positions] : AllReducesOf(module, ops, ranks)) {
        for (size_t i = 0; i < positions.size(); ++i) {
          const auto next = std::ranges::lower_bound(positions, needed_at.at(ops[positions[i]]));
          limits[{which, group}][i].insert(next - positions.begin());
        }
      }
    }
  }
  for (const auto& [key, by_all_reduce] : limits) {
    for (const auto& [position, firsts] : by_all_reduce) {
      if (firsts.size() > 1) starts_[key].insert(*firsts.begin());
    }
  }
}

void BucketStarts::Mark(const Module& module) const {
  for (size_t which = 0; which < module.programs().size(); ++which) {
    const std::vector<Op> ops = module.programs()[which].ops();
    for (const auto& [group, positions] : AllReducesOf(module, ops, ranks_)) {
      const auto starts = starts_.find({which, group});
      if (starts == starts_.end()) continue;
      for (const size_t start : starts->second) {
        if (start < positions.size()) ops[positions[start]].set("starts_bucket", true);
      }
    }
  }
}

}  // namespace tandem::harness
