#include "core/executor/arena.h"

#include <algorithm>

namespace tandem::core {
namespace {

int64_t Aligned(int64_t bytes) { return (bytes + 63) / 64 * 64; }

// Reusing memory that another stream has only just been given would stall this one, and undo the overlap.
bool WouldStall(const Clock& users, int now, const Clock& finished) {
  constexpr int kRecent = 4;
  for (size_t stream = 0; stream < users.size(); ++stream) {
    if (users[stream] > finished[stream] && now - users[stream] < kRecent) return true;
  }
  return false;
}

}  // namespace

void MergeInto(Clock& clock, const Clock& other) {
  for (size_t stream = 0; stream < clock.size(); ++stream) clock[stream] = std::max(clock[stream], other[stream]);
}

void ArenaPlanner::Insert(int64_t offset, Gap gap) {
  gaps_by_size_.emplace(gap.bytes, offset);
  gaps_.emplace(offset, std::move(gap));
}

ArenaPlanner::Gap ArenaPlanner::Remove(Gaps::iterator gap) {
  gaps_by_size_.erase({gap->second.bytes, gap->first});
  return std::move(gaps_.extract(gap).mapped());
}

int64_t ArenaPlanner::Allocate(int64_t bytes, int now, const Clock& finished, Clock& needed) {
  constexpr int kMostCandidates = 16;
  bytes = Aligned(bytes);
  auto chosen = gaps_.end();
  auto candidate = gaps_by_size_.lower_bound({bytes, 0});
  for (int i = 0; i < kMostCandidates && chosen == gaps_.end() && candidate != gaps_by_size_.end(); ++i, ++candidate) {
    const auto gap = gaps_.find(candidate->second);
    if (!WouldStall(gap->second.users, now, finished)) chosen = gap;
  }
  if (chosen == gaps_.end() && !gaps_.empty()) {
    const auto last = std::prev(gaps_.end());
    if (last->first + last->second.bytes == size_ && !WouldStall(last->second.users, now, finished)) chosen = last;
  }
  if (chosen == gaps_.end()) return std::exchange(size_, size_ + bytes);

  const int64_t offset = chosen->first;
  Gap gap = Remove(chosen);
  MergeInto(needed, gap.users);
  if (gap.bytes > bytes) Insert(offset + bytes, {gap.bytes - bytes, std::move(gap.users)});
  size_ = std::max(size_, offset + bytes);
  return offset;
}

void ArenaPlanner::Free(int64_t offset, int64_t bytes, const Clock& users) {
  Gap freed{Aligned(bytes), users};
  const auto absorb = [&](Gaps::iterator neighbour) {
    offset = std::min(offset, neighbour->first);
    const Gap gap = Remove(neighbour);
    freed.bytes += gap.bytes;
    MergeInto(freed.users, gap.users);
  };
  if (const auto after = gaps_.find(offset + freed.bytes); after != gaps_.end()) absorb(after);
  if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
    --before;
    if (before->first + before->second.bytes == offset) absorb(before);
  }
  Insert(offset, std::move(freed));
}

}  // namespace tandem::core
