// One rank's process.
#ifndef TESTING_HARNESS_WORKER_H_
#define TESTING_HARNESS_WORKER_H_

#include <functional>
#include <string>

#include "testing/harness/compilation.h"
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
  bool RunModel(const Model& own, const Alignment& align = nullptr);
  bool RunBody(const std::function<void()>& body);

 private:
  explicit Worker(WorkerLink& link);

  // False if the launcher has no more.
  bool TakeJob();
  bool Serve(const std::function<Record()>& work);
  bool Attempt(const std::function<Record()>& work);
  void Announce(const std::string& phase) const { link_.Announce(phase); }
  Record RunSteps(const Executor& executor, const Model& own);
  Attrs RunProgram(const Executor& executor, Program program, const Attrs& feeds);
  Module CompileFor(const Module& module, const Attrs& feeds, bool prints);

  WorkerLink& link_;
  int rank_;
  LaunchFiles files_;
  Job job_;
  Progress progress_;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_WORKER_H_
