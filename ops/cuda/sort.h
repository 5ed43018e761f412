// A stable sort along one axis. With it, kernels add up by id in a fixed order, where others would use atomics.
// CUB's device-wide sorts cannot run in the host simulator, which is where these kernels are tested.
#ifndef OPS_CUDA_SORT_H_
#define OPS_CUDA_SORT_H_

#include <cstdint>

#include "ops/cuda/ids.h"
#include "ops/cuda/walk.h"
#include "tandem/type.h"

namespace tandem::cuda {

struct alignas(16) SortEntry {
  uint64_t key;
  // Along its line.
  int64_t index;
};

// The key of an id that is outside the window.
inline constexpr uint64_t kNoPlace = ~uint64_t{0};

constexpr int64_t SortWorkspaceBytes(const Lines& lines) {
  return 2 * lines.elements() * static_cast<int64_t>(sizeof(SortEntry));
}

// Each gives the address, in the workspace, at which the entries will lie, one sorted line after another.

// Checks the ids. A key is an id's place.
const SortEntry* SortIds(const StreamContext& stream, const Lines& lines, const Ids& ids, void* workspace);
// NaN is the greatest value.
const SortEntry* SortValues(const StreamContext& stream, const Lines& lines, DType dtype, const void* values,
                            bool descending, void* workspace);

}  // namespace tandem::cuda

#endif  // OPS_CUDA_SORT_H_
