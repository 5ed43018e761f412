// Reading the ranks' seats: whether they can ever go on, and what each is doing.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_

#include <vector>

#include "distributed/communicators/shm/segment.h"

namespace tandem::communicators::shm {

// Whether this rank, those that it waits for, and so on, are all stuck. A slow rank never makes this true.
bool IsDeadlocked(const Segment& segment);

std::vector<RankState> StatesOfAll(const Segment& segment);

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_
