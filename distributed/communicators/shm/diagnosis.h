// Reading the ranks' seats: whether they can ever go on, and what to tell the user if not.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "distributed/communicators/shm/segment.h"

namespace tandem::shm {

// Whether this rank, those that it waits for, and so on, are all stuck. A slow rank never makes this true.
bool IsDeadlocked(const Segment& segment);

// Each ends with what every rank is doing.
std::string ExplainDeadlock(const Segment& segment);
std::string ExplainLoss(const Segment& segment, int gone);
std::string ExplainTimeout(const Segment& segment, double seconds);

// "rank 3", or "ranks 0-2, 7, 5".
std::string NameRanks(const std::vector<int>& ranks);

}  // namespace tandem::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_DIAGNOSIS_H_
