// Random numbers from Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
#ifndef OPS_RANDOM_PHILOX_H_
#define OPS_RANDOM_PHILOX_H_

#include <cstdint>

namespace tandem {

// An endless sequence. Numbers 4b to 4b + 3 come from the four words of the counter {b's low half, b's high half, key,
// step}, under the seed as Philox's key. The top 24 bits of each word make a number u in [0, 1).
struct RandomSequence {
  uint64_t seed;
  uint32_t key;
  uint32_t step;
  // If set, each pair (u, v) becomes r * cos(2 pi v) and r * sin(2 pi v), with r = sqrt(-2 log(1 - u)).
  bool normal;
};

// Room for one call of Draw, which works in whole vectors of counters.
struct DrawBuffer {
  static constexpr int64_t kMaxCount = 1024;
  alignas(64) float numbers[kMaxCount + 64];
};

// Where in `buffer` it has put the numbers `first` to `first` + `count` - 1.
const float* Draw(const RandomSequence& sequence, int64_t first, int64_t count, DrawBuffer& buffer);

}  // namespace tandem

#endif  // OPS_RANDOM_PHILOX_H_
