// Asks a pipeline's schedule for every rank's turns, checks them, and works out when each can be taken.
#ifndef DISTRIBUTED_PARTITIONER_TIMETABLE_H_
#define DISTRIBUTED_PARTITIONER_TIMETABLE_H_

#include <cstdint>
#include <vector>

#include "distributed/partitioner/layout.h"

namespace tandem::partitioner {

// The most ops that unrolling micro-batches may make.
inline constexpr int64_t kMaxTasks = 10'000'000;

// Where and when a stage works.
struct StageTimes {
  // Along the pipeline's axis.
  int position = -1;
  // The tick of each micro-batch.
  std::vector<int> forward;
  std::vector<int> input_gradient;
  std::vector<int> weight_gradient;
};

// One entry for each stage, on an axis of `ranks` positions. A turn takes one tick. It waits for the rank's turn before
// it, and for the turns whose results it needs. Throws if the cuts do not suit the schedule, or if the schedule leaves
// work out, repeats it or cannot end.
std::vector<StageTimes> MakeTimetable(const Pipeline& pipeline, int ranks);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_TIMETABLE_H_
