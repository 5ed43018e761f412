// A worker's part in a comparison. All ranks run it side by side, and no tensor leaves the workers.
#ifndef TESTING_HARNESS_JUDGE_JUDGE_H_
#define TESTING_HARNESS_JUDGE_JUDGE_H_

#include "testing/harness/compilation.h"
#include "testing/harness/judge/trial.h"

namespace tandem::harness::judge {

// Carries out the job's trial. `own` and `align` are those of the test that this worker is, if any.
Ruling Judge(const Job& job, ExecutorOptions executor, Progress& progress, const Model& own, const Alignment& align);

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_JUDGE_H_
