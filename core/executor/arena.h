// Chooses offsets for temporaries within one block of memory.
#ifndef CORE_EXECUTOR_ARENA_H_
#define CORE_EXECUTOR_ARENA_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace tandem::core {

// For each stream, the position in the plan of an instruction on it, or -1. As what is known to have finished, or as
// what must have, it covers the stream's earlier instructions too.
using Clock = absl::InlinedVector<int, 4>;

void MergeInto(Clock& clock, const Clock& other);

class ArenaPlanner {
 public:
  // For the instruction at position `now`, which knows `finished`. The last users of the memory are added to `needed`.
  int64_t Allocate(int64_t bytes, int now, const Clock& finished, Clock& needed);
  void Free(int64_t offset, int64_t bytes, const Clock& users);
  int64_t size() const { return size_; }

 private:
  struct Gap {
    int64_t bytes;
    Clock users;
  };
  using Gaps = std::map<int64_t, Gap>;

  void Insert(int64_t offset, Gap gap);
  Gap Remove(Gaps::iterator gap);

  int64_t size_ = 0;
  Gaps gaps_;
  // Sizes and offsets.
  std::set<std::pair<int64_t, int64_t>> gaps_by_size_;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_ARENA_H_
