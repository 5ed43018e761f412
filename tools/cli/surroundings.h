// What the command line and the fixture take from their process, which the checker itself never looks at: environment
// variables, signals and the terminal. docs/command-line.md lists the variables.
#ifndef TOOLS_CLI_SURROUNDINGS_H_
#define TOOLS_CLI_SURROUNDINGS_H_

#include <signal.h>

#include <array>

#include "check/launch/context.h"

namespace tandem::cli {

// Fills in the options that environment variables give. A positive SEED overrides the options' seed if `heeds_seed`.
// It also takes spaces and empty items out of CUDA_VISIBLE_DEVICES, since the driver stops reading at the first.
void ApplyEnvironment(harness::RunOptions& options, bool heeds_seed = true);

// While it lives, SIGINT, SIGTERM, SIGHUP and SIGPIPE cancel the checker's work, so that no worker or work folder is
// left. The signal is raised again when the object goes. Only one may live at a time.
class Terminal {
 public:
  // If a rank runs under a debugger, Ctrl-C is left to that.
  explicit Terminal(const harness::LaunchOptions& options);
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal();

  // Gives a context that prints warnings and slow progress on the standard error, and that a signal cancels.
  harness::Context ContextFor(harness::WorkerProgram workers);

 private:
  void Show(const harness::Event& event);

  std::array<struct sigaction, 4> earlier_actions_;
  std::string last_progress_;
  double last_progress_time_ = 0;
};

}  // namespace tandem::cli

#endif  // TOOLS_CLI_SURROUNDINGS_H_
