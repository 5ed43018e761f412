// One rank's process, which does the jobs that a launcher hands it.
#ifndef CHECK_WORKER_WORKER_H_
#define CHECK_WORKER_WORKER_H_

#include <functional>
#include <optional>
#include <string>

#include "check/compare/compare.h"
#include "check/launch/records.h"

namespace tandem::harness {

class Worker {
 public:
  // Gives null unless a launcher started this process. Otherwise the worker has its first job.
  static Worker* Current();

  const Job& job() const { return job_; }
  ExecutorOptions executor_options() const;

  // Both do job after job, tell the launcher how each went, and return whether the last went well. `own` and `align`
  // are those of the test that this process is, if any. The second calls `body` in place of the job's task.
  bool Serve(const ModelBuilder& own = nullptr, const compare::Aligner& align = nullptr);
  bool ServeWith(const std::function<void()>& body);

 private:
  Worker(int rank, int socket, int board);

  // Returns false if the launcher has no more jobs.
  bool TakeJob();
  bool ForEachJob(const std::function<Record()>& work);
  Record DoTask(const ModelBuilder& own, const compare::Aligner& align);
  // Loads this rank's model for one side, unless an earlier job of the same check has loaded it.
  const LoadedModel& ModelOf(Role role, const ModelBuilder& own);

  WorkerLink link_;
  JobFiles files_;
  Job job_;
  std::optional<LoadedModel> reference_model_;
  std::optional<LoadedModel> tested_model_;
};

}  // namespace tandem::harness

#endif  // CHECK_WORKER_WORKER_H_
