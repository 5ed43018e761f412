#ifndef CHECK_STATIC_FINGERPRINT_H_
#define CHECK_STATIC_FINGERPRINT_H_

#include <cstdint>

#include "tandem/ir.h"

namespace tandem::harness::static_check {

// It gives the same in every process, which a library's seeded hash is not.
inline uint64_t Mix(uint64_t hash, uint64_t number) {
  hash = (hash + number + 1) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29);
}

// A hash of everything in a module but its rank and the elements of its large tensors.
uint64_t Fingerprint(const Module& module);

}  // namespace tandem::harness::static_check

#endif  // CHECK_STATIC_FINGERPRINT_H_
