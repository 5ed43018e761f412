// Verdicts on any number of cases, from one set of live workers.
#ifndef TESTING_HARNESS_SESSION_H_
#define TESTING_HARNESS_SESSION_H_

#include <vector>

#include "testing/harness/harness.h"

namespace tandem::harness {

struct Case {
  CheckOptions options;
  // One global module, or one a rank, with shardings and training applied; the options give the number of ranks. With
  // none, the model is the one that the options name, or the workers' own.
  std::vector<Module> modules = {};
  // For the modules, by rank and step. One rank's serve all, and steps wrap round.
  std::vector<std::vector<Attrs>> feeds = {};
};

// The job of the side with the passes, before -O and conflicts are settled.
Job JobOf(const Case& judged, bool has_own_model);

struct JudgeOptions {
  // Whether to find the pass and the first value at fault, which takes more runs.
  bool blame = true;
  // Whether to go on to plain runs of both sides, for their cost and for the files that the options ask for, and to
  // keep the logs of a fault.
  bool is_full = false;
};

// Workers that crash or hang are replaced.
class Session {
 public:
  explicit Session(const Caller& caller) : caller_(caller), launcher_(caller.command) {}

  // Throws Error for bad options, and if the side without the passes cannot run.
  CheckResult Judge(const Case& judged, const JudgeOptions& how = {});

  Launcher& launcher() { return launcher_; }

 private:
  Caller caller_;
  Launcher launcher_;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_SESSION_H_
