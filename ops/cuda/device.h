// What every .cu file builds on. A kernel is a struct of its arguments whose operator() each thread calls; the same
// source compiles with nvcc, and for the host, where it runs in a simulator.
#ifndef OPS_CUDA_DEVICE_H_
#define OPS_CUDA_DEVICE_H_

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/cuda/grid.h"
#include "tandem/error.h"

#ifdef __CUDACC__
#include "ops/cuda/gpu_platform.h"
#else
#include "ops/cuda/host/platform.h"
#endif

namespace tandem::cuda {

// Queues `body`. It neither waits nor allocates, so it can be recorded in a graph.
template <int kMaxThreads = kBlockThreads, class Body>
void Start(const StreamContext& stream, const Grid& grid, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) + sizeof(void*) <= kMaxArgumentBytes);
  static_assert(kMaxThreads <= 1024);
  if (grid.threads <= 0 || grid.threads > kMaxThreads || grid.threads % kWarp != 0 ||
      grid.shared_bytes > kMaxSharedBytes) {
    Fail(Code::kInternal, "a kernel cannot run in blocks of ", grid.threads, " threads that share ", grid.shared_bytes,
         " bytes");
  }
  if (grid.blocks == 0) return;
  StartGrid<kMaxThreads>(stream, grid, body, grid.overwrites ? &stream.device->fault->claimed : nullptr);
}

// For `for (int64_t item = FirstItem(); item < count; item += ItemStride())`.
TANDEM_DEVICE int64_t FirstItem() { return BlockIndex() * ThreadCount() + ThreadIndex(); }
TANDEM_DEVICE int64_t ItemStride() { return BlockCount() * ThreadCount(); }

// How many of `left` items there are among the next `most`.
TANDEM_DEVICE int AtMost(int most, int64_t left) { return left >= most ? most : left > 0 ? static_cast<int>(left) : 0; }

// Shared memory that AcrossBlock needs.
inline constexpr int kAcrossBlockBytes = kWarp * sizeof(double);

// Gives every thread of the block the same combination of their values. `combine` must be commutative.
template <class T, class Combine>
TANDEM_DEVICE T AcrossBlock(T value, Combine combine) {
  TANDEM_UNROLL
  for (int mask = kWarp / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  if (ThreadCount() == kWarp) return value;
  T* of_warps = SharedMemory<T>();
  if (ThreadIndex() % kWarp == 0) of_warps[ThreadIndex() / kWarp] = value;
  SyncBlock();
  value = of_warps[0];
  for (int warp = 1; warp < ThreadCount() / kWarp; ++warp) value = combine(value, of_warps[warp]);
  SyncBlock();
  return value;
}

template <class T>
TANDEM_DEVICE T SumOverBlock(T value) {
  return AcrossBlock(value, [](T a, T b) { return a + b; });
}

// For the thread that has claimed `fault`.
TANDEM_DEVICE void DescribeBadInput(DeviceFault* fault, const char* label, const char* format, int64_t first,
                                    int64_t second = 0, int64_t third = 0) {
  fault->code = TDM_INVALID_ARGUMENT;
  fault->label = label;
  fault->format = format;
  fault->values[0] = first;
  fault->values[1] = second;
  fault->values[2] = third;
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_DEVICE_H_
