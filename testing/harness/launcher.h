// Starts a job's workers, and watches them to the end.
#ifndef TESTING_HARNESS_LAUNCHER_H_
#define TESTING_HARNESS_LAUNCHER_H_

#include <set>
#include <string>
#include <vector>

#include "testing/harness/job.h"
#include "testing/harness/results.h"
#include "testing/harness/work_folder.h"

namespace tandem::harness {

// How to start a process that will do Worker::Current()'s job.
struct WorkerCommand {
  std::vector<std::string> arguments;
  // Reaches the workers as Job::extra.
  Attrs extra = {};
  // How long the other ranks get to wind up by themselves after one has failed.
  double grace_seconds = 0;
};

// Thrown when SIGINT or SIGTERM arrives during a launch, once the workers are gone. Whoever catches it raises it again.
struct Interrupted {
  int signal;
};

class Launcher {
 public:
  explicit Launcher(WorkerCommand command) : command_(std::move(command)) {}

  // Returns when no worker is left. The job's files go into a folder called `name`, which is kept if the launch fails
  // for another reason than bad input. `label` starts the lines of progress.
  LaunchResult Launch(Job job, const std::string& name, const std::string& label = "");

  LaunchFiles files(const std::string& name) const { return {folder_.path() + "/" + name}; }
  WorkFolder& folder() { return folder_; }

 private:
  WorkerCommand command_;
  WorkFolder folder_;
  // Every rank of every launch tends to give the same ones.
  std::set<std::string> shown_warnings_;
};

// The path of this process's own program.
std::string OwnExecutable();

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_LAUNCHER_H_
