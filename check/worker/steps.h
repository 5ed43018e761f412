// A worker's part in a run.
#ifndef CHECK_WORKER_STEPS_H_
#define CHECK_WORKER_STEPS_H_

#include <functional>
#include <string>

#include "check/launch/records.h"
#include "check/launch/worker_link.h"
#include "check/model/model_source.h"
#include "tandem/executor.h"

namespace tandem::harness {

// Compiles the model, runs its startup program and takes the job's steps. It appends each step's fetches, and the
// variables when they are due, to the rank's StepLog, and gives the rest of what the rank has to tell. `print` takes
// what the job's PassPrinting asks for.
Record RunSteps(const Job& job, const LoadedModel& model, const Executor& executor, WorkerLink& link,
                const JobFiles& files, const std::function<void(const std::string&)>& print);

}  // namespace tandem::harness

#endif  // CHECK_WORKER_STEPS_H_
