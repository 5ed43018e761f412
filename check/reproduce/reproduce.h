// After a fault, writes a folder that replays it, and one with the smallest case that fails in the same way.
#ifndef CHECK_REPRODUCE_REPRODUCE_H_
#define CHECK_REPRODUCE_REPRODUCE_H_

#include "check/launch/launcher.h"
#include "check/model/case.h"

namespace tandem::harness::reproduce {

// Notes the folders in `result.reproduction`, or in a note why they could not be written. `job` is the one that showed
// the fault. The case is shrunk only if there is a `check`.
void Reproduce(Job job, Launcher& launcher, const CaseChecker& check, CheckResult& result);

}  // namespace tandem::harness::reproduce

#endif  // CHECK_REPRODUCE_REPRODUCE_H_
