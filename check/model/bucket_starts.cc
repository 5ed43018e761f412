#include "check/model/bucket_starts.h"

#include <algorithm>
#include <numeric>

#include "tandem/analysis.h"

namespace tandem::harness {
namespace {

// The positions of the collectives that can be merged into buckets, among the program's ops.
std::map<CollectiveKind, std::vector<size_t>> CollectivesOf(const Module& module, const std::vector<Op>& ops,
                                                            int ranks) {
  // A file need not say how many ranks there are.
  std::vector<int> world(ranks);
  std::iota(world.begin(), world.end(), 0);
  std::map<CollectiveKind, std::vector<size_t>> positions;
  for (size_t position = 0; position < ops.size(); ++position) {
    const Op op = ops[position];
    if (!op.is("all_reduce") && !op.is("all_gather") && !op.is("reduce_scatter")) continue;
    const int ring_id = op.get("ring_id", 0);
    positions[{std::string(op.name()), ring_id == 0 ? world : module.Group(ring_id)}].push_back(position);
  }
  return positions;
}

}  // namespace

BucketStarts::BucketStarts(int ranks, const std::function<Module(int rank)>& load) : ranks_(ranks) {
  // For each collective, the first of its kind that must come after its result, as each rank has it.
  std::map<decltype(starts_)::key_type, std::map<size_t, std::set<size_t>>> limits;
  for (int rank = 0; rank < ranks; ++rank) {
    const Module module = load(rank);
    for (size_t which = 0; which < module.programs().size(); ++which) {
      const std::vector<Op> ops = module.programs()[which].ops();
      const std::unordered_map<Op, size_t> needed_at = FirstCommunicationNeeding(ops);
      for (const auto& [kind, positions] : CollectivesOf(module, ops, ranks)) {
        for (size_t i = 0; i < positions.size(); ++i) {
          const auto next = std::ranges::lower_bound(positions, needed_at.at(ops[positions[i]]));
          limits[{which, kind}][i].insert(next - positions.begin());
        }
      }
    }
  }
  for (const auto& [key, by_collective] : limits) {
    for (const auto& [position, firsts] : by_collective) {
      if (firsts.size() > 1) starts_[key].insert(*firsts.begin());
    }
  }
}

void BucketStarts::Mark(const Module& module) const {
  for (size_t which = 0; which < module.programs().size(); ++which) {
    const std::vector<Op> ops = module.programs()[which].ops();
    for (const auto& [kind, positions] : CollectivesOf(module, ops, ranks_)) {
      const auto starts = starts_.find({which, kind});
      if (starts == starts_.end()) continue;
      for (const size_t start : starts->second) {
        if (start < positions.size()) ops[positions[start]].set("starts_bucket", true);
      }
    }
  }
}

}  // namespace tandem::harness
