// Waits for workers, and says how the first of them failed. Every wait has a deadline.
#ifndef CHECK_LAUNCH_SUPERVISOR_H_
#define CHECK_LAUNCH_SUPERVISOR_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "check/launch/process.h"

namespace tandem::harness {

// What the supervisor waits for.
struct Supervision {
  // By rank. A null worker is not waited for.
  std::vector<WatchedWorker*> workers;
  // The files of the workers' job. It is null if they have no job, and are only to exit.
  const JobFiles* files = nullptr;
  bool until_exit = false;
  // The seconds that may pass with no rank making progress, or 0 for no limit.
  double timeout = 0;
  // How long the other ranks get to wind up by themselves after one has failed.
  double grace_seconds = 0;
  std::function<void(int rank, const std::string& line)> on_output;
  // This is called several times a second.
  std::function<void()> on_wake;
  // This is called as each rank ends its job or exits, and returns false to ignore a failure that was already reported.
  std::function<bool(int rank, bool ok)> on_end;
};

// Returns once all workers are done, or once one has failed and the others have had their grace.
JobResult Supervise(const Supervision& supervision);

// Forks a worker for each of `ranks`, as many at a time as there are cores. Like fork, it returns in each of them, with
// the link to this process, and such a worker must end with _exit. Here it returns null, once all have ended.
//
// `on_message` returns whether to start further workers. `on_failure` is for a worker that died, or that went `timeout`
// seconds without progress. `own` is this process's link to its own watcher, whose deadline is renewed meanwhile.
std::unique_ptr<WorkerLink> ForkWorkers(const std::vector<int>& ranks, double timeout, WorkerLink& own,
                                        const std::function<bool(const std::string& message)>& on_message,
                                        const std::function<void(const JobResult&)>& on_failure);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_SUPERVISOR_H_
