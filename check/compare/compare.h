// A worker's part in a comparison. All ranks run it side by side, and no tensor leaves the workers.
#ifndef CHECK_COMPARE_COMPARE_H_
#define CHECK_COMPARE_COMPARE_H_

#include <functional>
#include <vector>

#include "check/launch/records.h"
#include "check/launch/worker_link.h"
#include "check/model/model_source.h"
#include "tandem/executor.h"

namespace tandem::harness::compare {

// Makes one side's results comparable with the other's, as the fixture's Alignment does.
using Aligner = std::function<std::vector<Attrs>(bool with_passes, std::vector<Attrs> steps)>;

// Compares the job's two sides, whose models these are. The tested side has the job's passes, and the reference side
// only its base passes.
Record CompareSides(const Job& job, LoadedModel reference_model, LoadedModel tested_model, const Aligner& align,
                    const Executor& executor, WorkerLink& link, const std::function<void(const std::string&)>& print);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_COMPARE_H_
