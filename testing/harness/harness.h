// The one implementation behind the command line, the GoogleTest fixture and the Bazel macro.
#ifndef TESTING_HARNESS_HARNESS_H_
#define TESTING_HARNESS_HARNESS_H_

#include "testing/harness/launcher.h"
#include "testing/harness/options.h"
#include "testing/harness/results.h"

namespace tandem::harness {

struct Caller {
  WorkerCommand command;
  // Whether the workers bring a Model of their own.
  bool has_own_model = false;
  // Whether RunResult is to hold every step's tensors and the variables.
  bool wants_all_tensors = false;
};

// Both throw Error for bad options. Check also throws if the side without the passes cannot run.
RunResult Run(const RunOptions& options, const Caller& caller);
CheckResult Check(const CheckOptions& options, const Caller& caller);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_HARNESS_H_
