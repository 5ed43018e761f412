// The functions of gpu_platform.h on the host, where breaking one of their rules is an error.
#ifndef OPS_CUDA_HOST_PLATFORM_H_
#define OPS_CUDA_HOST_PLATFORM_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "ops/cuda/grid.h"
#include "ops/cuda/host/simulator.h"
#include "tandem/half.h"

#define TANDEM_DEVICE inline
#define TANDEM_DEVICE_CALL inline
#define TANDEM_UNROLL

namespace tandem::cuda {

inline int ThreadIndex() { return host::place.thread; }
inline int ThreadCount() { return host::place.threads; }
inline int64_t BlockIndex() { return host::place.block; }
inline int64_t BlockCount() { return host::place.blocks; }

inline void SyncBlock() { host::WaitForBlock(); }

template <class T>
T ShuffleXor(T value, int mask) {
  return host::ShareInWarp(value)[ThreadIndex() % kWarp ^ mask];
}

template <class T>
T* SharedMemory() {
  return static_cast<T*>(host::place.shared_memory);
}

inline bool Claim(unsigned int* flag) { return std::exchange(*flag, 1U) == 0U; }

template <int kWords>
void LoadWords(const void* from, uint32_t* words) {
  host::CheckAlignment(from, 4 * kWords);
  std::memcpy(words, from, sizeof(uint32_t) * kWords);
}

template <int kWords>
void StoreWords(const uint32_t* words, void* to) {
  host::CheckAlignment(to, 4 * kWords);
  std::memcpy(to, words, sizeof(uint32_t) * kWords);
}

inline float FromFloat16Bits(uint16_t bits) { return internal::BitCast<Float16>(bits); }
inline uint16_t ToFloat16Bits(float x) { return Float16(x).bits; }
inline uint16_t ToBFloat16Bits(float x) { return BFloat16(x).bits; }

template <class T>
uint32_t ToPairBits(float low, float high) {
  return T(low).bits | static_cast<uint32_t>(T(high).bits) << 16;
}

template <bool kTransposed>
void LoadMatrices(const void* row, uint32_t* words) {
  host::CheckAlignment(row, 16);
  std::array<uint16_t, 8> elements;
  std::memcpy(elements.data(), row, sizeof elements);
  const auto* rows = host::ShareInWarp(elements);
  const int r = ThreadIndex() % kWarp / 4;
  const int c = ThreadIndex() % 4 * 2;
  for (int j = 0; j < 4; ++j, rows += 8) {
    const uint32_t high = kTransposed ? rows[c + 1][r] : rows[r][c + 1];
    words[j] = (kTransposed ? rows[c][r] : rows[r][c]) | high << 16;
  }
}

template <class T>
void MultiplyMatrices(const uint32_t* a, const uint32_t* b, float* c) {
  const uint32_t words[] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  T elements[12];
  std::memcpy(elements, words, sizeof elements);
  host::Factors mine;
  std::copy_n(elements, 8, mine.a);
  std::copy_n(elements + 8, 4, mine.b);
  host::AddProduct(mine, c);
}

template <int kMaxThreads, class Body>
void StartGrid(const StreamContext& /*stream*/, const Grid& grid, const Body& body, const unsigned int* failed) {
  if (failed != nullptr && *failed != 0) return;
  host::Simulate(grid, [](const void* self) { (*static_cast<const Body*>(self))(); }, &body);
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_HOST_PLATFORM_H_
