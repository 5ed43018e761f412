// Drawing from a RandomSequence on the host's vector units.
#ifndef OPS_RANDOM_PHILOX_H_
#define OPS_RANDOM_PHILOX_H_

#include <cstdint>

#include "ops/random/sequence.h"

namespace tandem {

// Room for one call of Draw, which works in whole vectors of counters.
struct DrawBuffer {
  static constexpr int64_t kMaxCount = 1024;
  alignas(64) float numbers[kMaxCount + 64];
};

// Where in `buffer` it has put the numbers `first` to `first` + `count` - 1.
const float* Draw(const RandomSequence& sequence, int64_t first, int64_t count, DrawBuffer& buffer);

}  // namespace tandem

#endif  // OPS_RANDOM_PHILOX_H_
