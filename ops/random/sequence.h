// Random numbers from Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).
#ifndef OPS_RANDOM_SEQUENCE_H_
#define OPS_RANDOM_SEQUENCE_H_

#include <cstdint>

namespace tandem {

inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxMultiplier0 = 0xD2511F53U;
inline constexpr uint32_t kPhiloxMultiplier1 = 0xCD9E8D57U;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9U;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85U;

// An endless sequence. Numbers 4b to 4b + 3 come from the four words of the counter {b's low half, b's high half, key,
// step}, under the seed as Philox's key. The top 24 bits of each word make a number u in [0, 1).
struct RandomSequence {
  uint64_t seed;
  uint32_t key;
  uint32_t step;
  // If set, each pair (u, v) becomes r * cos(2 pi v) and r * sin(2 pi v), with r = sqrt(-2 log(1 - u)).
  bool normal;
};

}  // namespace tandem

#endif  // OPS_RANDOM_SEQUENCE_H_
