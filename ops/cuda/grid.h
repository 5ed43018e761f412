// How many threads run a kernel.
#ifndef OPS_CUDA_GRID_H_
#define OPS_CUDA_GRID_H_

#include <cstdint>

#include "plugins/devices/cuda/context.h"

namespace tandem::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;
// What every GPU gives a kernel that does not ask for more.
inline constexpr int kMaxSharedBytes = 48 << 10;
inline constexpr int kMaxArgumentBytes = 4096;

struct Grid {
  // Fewer may run, so a kernel strides over its work, and what it computes does not depend on how many did. With none,
  // nothing is queued.
  int64_t blocks;
  // A multiple of kWarp.
  int threads = kBlockThreads;
  int shared_bytes = 0;
  // Whether a result may share an operand's memory. Such a kernel does nothing once the step has failed.
  bool overwrites = false;
};

constexpr int64_t CeilDiv(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

// A thread for each item.
constexpr Grid GridOver(int64_t items) { return {CeilDiv(items, kBlockThreads)}; }

constexpr Grid Overwriting(Grid grid) {
  grid.overwrites = true;
  return grid;
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_GRID_H_
