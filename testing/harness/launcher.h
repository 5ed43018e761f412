// Hands jobs to workers, and watches them.
#ifndef TESTING_HARNESS_LAUNCHER_H_
#define TESTING_HARNESS_LAUNCHER_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "testing/harness/job.h"
#include "testing/harness/results.h"
#include "testing/harness/signal_trap.h"
#include "testing/harness/work_folder.h"

namespace tandem::harness {

// How to start a process that will do the jobs of WorkerLink::Current().
struct WorkerCommand {
  std::vector<std::string> arguments;
  // Reaches the workers as Job::extra.
  Attrs extra = {};
  // How long the other ranks get to wind up by themselves after one has failed.
  double grace_seconds = 0;
};

// Worker R is rank R of every job that has such a rank. It is started when first needed, and again after it has died
// or hung. A signal that would end the program comes out of the next launch as Interrupted. Under an outside engine, a
// launch ends the workers of any other launcher.
class Launcher {
 public:
  explicit Launcher(WorkerCommand command);
  ~Launcher();

  // Returns when no worker is busy. The job's files go into a new folder called `name`, which is kept if the job fails
  // for another reason than bad input. `label` starts the lines of progress. If the job's devices or workers are not
  // to be had, that is bad input with the code Unavailable.
  LaunchResult Launch(Job job, const std::string& name, const std::string& label = "");
  // The same, as the workers' last job: it succeeds only if they also exit well.
  LaunchResult LaunchOnce(Job job, const std::string& name, const std::string& label = "");
  // Lets the workers exit. Fails if one exits badly though its last job went well. A later job gets new workers.
  LaunchResult Finish();
  // Deletes a job's files. Its failure is then no reason to keep the work folder.
  void Discard(const std::string& name);

  LaunchFiles files(const std::string& name) const { return {folder_.path() + "/" + name}; }
  WorkFolder& folder() { return folder_; }

 private:
  class Pool;

  LaunchResult Dispatch(Job job, const std::string& name, const std::string& label, bool is_last);

  SignalTrap trap_;
  WorkerCommand command_;
  WorkFolder folder_;
  std::set<std::string> failed_jobs_;
  std::unique_ptr<Pool> pool_;
};

// The path of this process's own program.
std::string OwnExecutable();

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_LAUNCHER_H_
