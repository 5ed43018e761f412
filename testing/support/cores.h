#ifndef TESTING_SUPPORT_CORES_H_
#define TESTING_SUPPORT_CORES_H_

#include <sched.h>

namespace tandem {

// Those that this process may run on.
inline int CoreCount() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

}  // namespace tandem

#endif  // TESTING_SUPPORT_CORES_H_
