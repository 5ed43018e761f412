// Sharing a kernel's work among the device's threads.
#ifndef OPS_COMMON_TASKS_H_
#define OPS_COMMON_TASKS_H_

#include <algorithm>
#include <cstdint>

#include "tandem/kernel.h"

namespace tandem {

// How many elements of cheap work repay handing them to another thread.
inline constexpr int64_t kElementsPerTask = int64_t{1} << 15;

constexpr int64_t DivideRoundingUp(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

// How many items, such as rows, make a task if each has this many elements.
constexpr int64_t ItemsPerTask(int64_t elements_per_item) {
  return DivideRoundingUp(kElementsPerTask, std::max<int64_t>(elements_per_item, 1));
}

// Cuts the items 0 to `count` - 1 into ranges of `per_task`, and calls body(begin, end, thread) for each. The cuts do
// not depend on the number of threads. `body` must not throw.
template <class Body>
void ParallelRanges(const Launch& launch, int64_t count, int64_t per_task, const Body& body) {
  if (count <= 0) return;
  launch.ParallelFor(count <= per_task ? 1 : DivideRoundingUp(count, per_task), [&](int64_t task, int thread) {
    body(task * per_task, std::min(count, (task + 1) * per_task), thread);
  });
}

}  // namespace tandem

#endif  // OPS_COMMON_TASKS_H_
