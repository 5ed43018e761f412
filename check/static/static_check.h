// `tandem check --static`, which compiles every rank and matches their communication, and runs nothing.
#ifndef CHECK_STATIC_STATIC_CHECK_H_
#define CHECK_STATIC_STATIC_CHECK_H_

#include <functional>

#include "check/launch/worker_link.h"
#include "check/model/model_source.h"

namespace tandem::harness::static_check {

// A worker calls this, and must have only one thread, since it forks. `first` is the model of rank 0, and `load` gives
// another rank's. Throws BadInput if the fault is there without the job's passes too.
ComparisonResult CheckCommunication(const Job& job, const LoadedModel& first,
                                    const std::function<LoadedModel(int rank)>& load, WorkerLink& link);

}  // namespace tandem::harness::static_check

#endif  // CHECK_STATIC_STATIC_CHECK_H_
