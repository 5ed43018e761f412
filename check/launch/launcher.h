// Starts workers, and hands them jobs.
#ifndef CHECK_LAUNCH_LAUNCHER_H_
#define CHECK_LAUNCH_LAUNCHER_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "check/launch/job.h"
#include "check/launch/records.h"
#include "check/launch/supervisor.h"

namespace tandem::harness {

// A job could not be done, for a cause outside the programs that it ran. So it says nothing of a pass.
class MachineFault : public Error {
 public:
  explicit MachineFault(JobResult failure) : Error(failure.code, failure.message), failure_(std::move(failure)) {}
  const JobResult& failure() const { return failure_; }

 private:
  JobResult failure_;
};

// Worker R is rank R of every job that has such a rank. It is started when it is first needed, and again after it has
// died or hung. While a launcher lives, what its thread logs becomes the context's events.
class Launcher {
 public:
  // The options say where the work folder goes, and whether it stays.
  Launcher(const Context& context, const LaunchOptions& options);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher();

  // Returns when no worker is busy. The job's files go into a new folder called `name`. If the job fails for another
  // reason than bad input, the folder is kept. If the job's devices or workers are not to be had, that is bad input
  // with the code Unavailable. A job that `is_last` succeeds only if its workers also exit well. Throws MachineFault.
  // If there is an `on_wake`, it is called several times a second, and must itself ask whether the call is cancelled.
  JobResult Launch(Job job, const std::string& name, bool is_last = false,
                   const std::function<void()>& on_wake = nullptr);
  // Lets the workers exit. Fails if one exits badly though its last job went well. A later job gets new workers.
  JobResult Finish();
  // Deletes a job's files. Its failure is then no reason to keep the work folder.
  void Discard(const std::string& name);
  void KeepFolder() { folder_.Keep(); }

  JobFiles files(const std::string& name) const { return {folder_.path() + "/" + name}; }
  Record Result(const std::string& name, int rank) const { return RecordReader(files(name).outcome(rank)).Next(); }
  const std::string& folder() const { return folder_.path(); }
  const Context& context() const { return context_; }

 private:
  // Waits for the workers of the first `ranks` ranks.
  JobResult Wait(int ranks, const JobFiles* files, bool until_exit, const std::string& label,
                 const std::function<void()>& watch);
  // Returns false if the job needs a worker that cannot be started.
  bool StartWorkers(const Job& job, int ranks);
  void Log(int level, const std::string& message);

  const Context& context_;
  WorkFolder folder_;
  const TdmLogSink sink_;
  const TdmLogSink* const outer_sink_;
  // By rank. A rank that has no worker has null.
  std::vector<std::unique_ptr<WatchedWorker>> workers_;
  // The ranks whose last job failed. If their workers exit badly, that has been reported already.
  std::set<int> failed_ranks_;
  std::set<std::string> failed_jobs_;
  // Every rank of every job tends to give the same warnings, which are passed on once.
  std::set<std::string> warnings_;
  double timeout_ = 0;
  bool is_quiet_ = false;
  bool has_joined_mpi_ = false;
};

// Adds to a failed job's message where its logs are, if they were kept.
std::string WithLogs(const JobResult& failure, const JobFiles& files);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_LAUNCHER_H_
