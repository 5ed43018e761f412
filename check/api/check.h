// The checker's entry points, which the C ABI, the command line and the fixture all call. tandem/check.h describes
// them. They use nothing of the process's surroundings but the context.
#ifndef CHECK_API_CHECK_H_
#define CHECK_API_CHECK_H_

#include <string>

#include "check/launch/launcher.h"
#include "check/model/case.h"

namespace tandem::harness {

CheckResult RunCheck(const Request& request, const Context& context);
CheckResult RunFuzz(const Request& request, const Context& context);
CheckResult RunReplay(const std::string& folder, const LaunchOptions& options, const Context& context);
// Without `all_tensors`, the result has only the last step's outputs. The context's events have each step's scalars.
RunResult RunModel(const RunOptions& options, const Context& context, bool all_tensors);

// Writes the request's report, if it asks for one. This is a call of its own, so that a failure loses no verdict.
void WriteReport(const Request& request, const CheckResult& result);

enum class Depth : uint8_t {
  kVerdict,
  // It also finds the pass and the first value at fault, which takes more runs.
  kBlame,
  // It also runs each side by itself, for its cost and for the files that the request asks for, and keeps the logs of a
  // fault.
  kCosts,
  // It also writes a reproduction of a fault that is not expected.
  kReproduction,
};

// Checks one case on the launcher's workers, which can go on to further cases. Throws Error for bad input, and if the
// reference side cannot run.
CheckResult CheckCase(const Case& checked, Launcher& launcher, Depth depth);

}  // namespace tandem::harness

#endif  // CHECK_API_CHECK_H_
