// `tandem check --static`.
#ifndef TESTING_STATIC_CHECK_VERDICT_H_
#define TESTING_STATIC_CHECK_VERDICT_H_

#include "testing/harness/session.h"

namespace tandem::static_check {

// `own` is the model if it has a `build` and the case has no modules. Throws if the fault is there without the passes.
harness::CheckResult JudgeStatically(const harness::Case& subject, const harness::Model& own);

}  // namespace tandem::static_check

#endif  // TESTING_STATIC_CHECK_VERDICT_H_
