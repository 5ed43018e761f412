// One rank's process.
#ifndef TESTING_HARNESS_WORKER_H_
#define TESTING_HARNESS_WORKER_H_

#include <functional>
#include <string>

#include "tandem/compile.h"
#include "testing/harness/job.h"
#include "testing/harness/records.h"
#include "testing/harness/worker_link.h"

namespace tandem::harness {

class Worker {
 public:
  // Null unless a launcher started this process.
  static Worker* Current();

  const Job& job() const { return job_; }
  ExecutorOptions executor_options() const { return job_.ExecutorOptionsFor(rank_, files_.rendezvous()); }

  // Each does the rank's work for job after job, tells the launcher how each went, and returns whether the last went
  // well.
  bool RunModel(const Model& own);
  bool RunBody(const std::function<void()>& body);

 private:
  explicit Worker(WorkerLink& link);

  // False if the launcher has no more.
  bool TakeJob();
  bool Serve(const std::function<Record()>& work);
  bool Attempt(const std::function<Record()>& work);
  void Announce(const std::string& phase) const { link_.Announce(phase); }
  Record RunSteps(const Model& own);
  Compiled CompileFor(const Module& module, const Attrs& feeds);

  WorkerLink& link_;
  int rank_;
  LaunchFiles files_;
  Job job_;
  // How an error is to be taken, at this point of the work.
  bool reading_input_ = true;
  int64_t step_ = -1;
};

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds);

// Whether a compilation's error came from one of the job's passes, and so is no fault of the input.
bool IsPassFault(const Job& job, const Error& error);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_WORKER_H_
