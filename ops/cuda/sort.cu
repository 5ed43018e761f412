#include <utility>

#include "ops/cuda/check_ids.h"
#include "ops/cuda/packs.h"
#include "ops/cuda/sort.h"

namespace tandem::cuda {
namespace {

struct IdKeysKernel {
  TANDEM_DEVICE void operator()() const {
    CheckIds(ids);
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t index = item % lines.length;
      entries[item] = {static_cast<uint64_t>(ids.Place(lines.At(item / lines.length, index))), index};
    }
  }

  Lines lines;
  Ids ids;
  SortEntry* entries;
};

// A number that is ordered as `value` is.
template <class C>
TANDEM_DEVICE uint64_t KeyOf(C value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<C>) {
    if (value != value) return ~uint64_t{0};
    if (value == 0) return kSign;
    const auto bits = Reinterpret<uint64_t>(static_cast<double>(value));
    return value < 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(value) ^ (std::is_signed_v<C> ? kSign : 0);
  }
}

struct ValueKeysKernel {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t index = item % lines.length;
      const int64_t at = lines.At(item / lines.length, index);
      VisitStored<void>(dtype, [&](auto zero) {
        using T = decltype(zero);
        const uint64_t key = KeyOf(Load<T, 1>(static_cast<const T*>(values) + at, 1)[0]);
        entries[item] = {descending ? ~key : key, index};
      });
    }
  }

  Lines lines;
  DType dtype;
  const void* values;
  bool descending;
  SortEntry* entries;
};

// Merges each `ways` sorted runs into one. An entry goes behind all those of its group that come before it, and these
// it counts by a search of each run.
struct MergeKernel {
  static TANDEM_DEVICE int64_t CountBefore(const SortEntry& entry, const SortEntry* run, int64_t length) {
    int64_t low = 0;
    for (int64_t high = length; low < high;) {
      const int64_t middle = (low + high) / 2;
      const SortEntry other = run[middle];
      if (other.key < entry.key || (other.key == entry.key && other.index < entry.index)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < lines.elements(); item += ItemStride()) {
      const int64_t index = item % lines.length;
      const int64_t line_end = item - index + lines.length;
      const int64_t group = item - index % (run * ways);
      const int64_t group_end = Minimum(group + run * ways, line_end);
      const SortEntry entry = from[item];
      int64_t place = group;
      for (int64_t first = group; first < group_end; first += run) {
        place += CountBefore(entry, from + first, Minimum(run, group_end - first));
      }
      to[place] = entry;
    }
  }

  Lines lines;
  int64_t run;
  int64_t ways;
  const SortEntry* from;
  SortEntry* to;
};

const SortEntry* Merge(const StreamContext& stream, const Lines& lines, SortEntry* entries) {
  SortEntry* spare = entries + lines.elements();
  for (int64_t run = 1, ways = 32; run < lines.length; run *= std::exchange(ways, 8)) {
    Start(stream, GridOver(lines.elements()), MergeKernel{lines, run, ways, entries, spare});
    std::swap(entries, spare);
  }
  return entries;
}

}  // namespace

const SortEntry* SortIds(const StreamContext& stream, const Lines& lines, const Ids& ids, void* workspace) {
  auto* entries = static_cast<SortEntry*>(workspace);
  Start(stream, GridOver(lines.elements()), IdKeysKernel{lines, ids, entries});
  return Merge(stream, lines, entries);
}

const SortEntry* SortValues(const StreamContext& stream, const Lines& lines, DType dtype, const void* values,
                            bool descending, void* workspace) {
  auto* entries = static_cast<SortEntry*>(workspace);
  Start(stream, GridOver(lines.elements()), ValueKeysKernel{lines, dtype, values, descending, entries});
  return Merge(stream, lines, entries);
}

}  // namespace tandem::cuda
