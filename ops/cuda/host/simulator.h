// Runs a kernel on the calling thread, with a fiber for each of its threads that waits for others.
//
// It takes liberties that a GPU may take. Only a few blocks run, so each strides over much work; a warp runs as far
// ahead of the others as barriers let it; every other block starts from its last thread; and shared memory starts as
// NaNs.
#ifndef OPS_CUDA_HOST_SIMULATOR_H_
#define OPS_CUDA_HOST_SIMULATOR_H_

#include <cstdint>

#include "ops/cuda/grid.h"

namespace tandem::cuda::host {

// Of the simulated thread that is running.
struct Place {
  int thread;
  int threads;
  int64_t block;
  int64_t blocks;
  void* shared_memory;
};
inline Place place;

// Calls body(self) as each thread. Throws if threads wait for others that never come, or an access is misaligned.
void Simulate(const Grid& grid, void (*body)(const void* self), const void* self);

void WaitForBlock();

inline constexpr int kMaxLaneBytes = 48;
const void* ShareBytesInWarp(const void* bytes, int size);

// Waits for the warp, and gives each lane's value. They last until the next call.
template <class T>
const T* ShareInWarp(const T& value) {
  static_assert(sizeof(T) <= kMaxLaneBytes);
  return static_cast<const T*>(ShareBytesInWarp(&value, sizeof(T)));
}

// A lane's elements of the operands of MultiplyMatrices.
struct Factors {
  float a[8];
  float b[4];
};
void AddProduct(const Factors& mine, float* c);

void ReportMisalignment();

inline void CheckAlignment(const void* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) ReportMisalignment();
}

}  // namespace tandem::cuda::host

#endif  // OPS_CUDA_HOST_SIMULATOR_H_
