// Turns a request into what the workers are told.
#ifndef CHECK_LAUNCH_JOB_H_
#define CHECK_LAUNCH_JOB_H_

#include <string>

#include "check/launch/context.h"
#include "check/model/case.h"
#include "tandem/executor.h"

namespace tandem::harness {

// Checks the request, loads its plugins, and settles the ranks, the seed and the first step. With `has_model`, the
// workers bring a model, so the case need not have one.
Job ResolveJob(const Case& checked, bool has_model, const Cluster* cluster);

// Whether every rank needs a worker. The other tasks only compile or write, in one worker.
inline bool RunsOnEveryRank(const Job& job) {
  return job.task != Task::kMatchCommunication && job.task != Task::kWriteReproduction;
}

ExecutorOptions ExecutorOptionsFor(const Job& job, int rank, const std::string& rendezvous);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_JOB_H_
