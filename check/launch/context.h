// What a caller gives the checker beside its request. Nothing else of the process's surroundings is used.
#ifndef CHECK_LAUNCH_CONTEXT_H_
#define CHECK_LAUNCH_CONTEXT_H_

#include <functional>
#include <string>
#include <vector>

#include "check/messages/job.h"

namespace tandem::harness {

class Cluster;

// Says how to start a process that will do jobs.
struct WorkerProgram {
  std::vector<std::string> arguments;
  // Each is "NAME=VALUE".
  std::vector<std::string> environment = {};
  // Whether the program brings a model of its own, and a function that aligns the two sides' results.
  bool has_model = false;
  bool has_alignment = false;
  // This reaches the workers as Job::extra.
  Attrs extra = {};
  // How long the other ranks get to wind up by themselves after one has failed.
  double grace_seconds = 0;
};

// The worker that came with the standard plugins, to run in this process's environment. Throws if there is none.
WorkerProgram InstalledWorker();
// This process's own program, in its environment.
WorkerProgram ThisProgram();

// Whether the plugin in this file comes with Tandem.
bool IsStandardPlugin(const std::string& file);

// Ends a call early. It is no Error, so that nothing on the way out takes it for the failure of one job.
struct Cancelled {
  // Completes "rank 0 ...", as in "was stopped by signal 2".
  std::string how;
  // Whether the user will not wait for a run to finish its step and save.
  bool is_urgent = false;
};

struct Context {
  WorkerProgram workers;
  std::function<void(const Event&)> on_event = [](const Event&) {};
  // This is called during every wait, and may throw Cancelled.
  std::function<void()> throw_if_cancelled = [] {};
  // The other hosts, if mpirun or the like started this process.
  Cluster* cluster = nullptr;
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_CONTEXT_H_
