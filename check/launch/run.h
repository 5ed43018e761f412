// Follows a run step by step, and writes the files that its request asks for.
#ifndef CHECK_LAUNCH_RUN_H_
#define CHECK_LAUNCH_RUN_H_

#include <optional>
#include <string>
#include <vector>

#include "check/launch/launcher.h"
#include "check/launch/step_log.h"
#include "check/report/profile.h"

namespace tandem::harness {

class FollowedRun {
 public:
  // `name` is the job's. With `reports_steps`, each step becomes an event of the launcher's context.
  FollowedRun(Job job, Launcher& launcher, std::string name, bool reports_steps);

  FollowedRun(const FollowedRun&) = delete;
  FollowedRun& operator=(const FollowedRun&) = delete;
  ~FollowedRun();

  // Runs the job, and writes the outputs and the profile. A job that `saves_midway` also writes its checkpoints, and
  // if the call is cancelled, it saves the step that it is taking before this throws.
  JobResult Launch(bool is_last);
  // Writes the checkpoint of the variables that the ranks gave last. Throws if training has diverged.
  void Save();

  // Unless the job `keeps_outputs`, it has nothing by step but the last step's outputs.
  const RunResult& result() const { return result_; }
  int64_t steps_taken() const { return steps_taken_; }
  // The steps that had been taken at the last checkpoint, or 0 if there has been none.
  int64_t steps_saved() const { return steps_saved_; }
  // The cost of a step on the largest rank, once the job has succeeded.
  const Cost& cost() const { return cost_; }
  // By rank, the events of the last step that was profiled.
  const std::vector<std::vector<Attrs>>& timelines() const { return timelines_; }

 private:
  void Watch();
  // Returns false if some rank's next record has not come yet.
  bool TakeNextRecords();
  void TakeStep(const std::vector<Record>& records);
  void TakeOutcomes();
  void CopyEarlierCheckpoint();

  const Job job_;
  Launcher& launcher_;
  const std::string name_;
  const bool reports_steps_;
  std::vector<StepLog> logs_;
  // The records of the first ranks, while those of the others are awaited.
  std::vector<Record> waiting_;
  std::vector<Record> variables_;
  std::vector<std::vector<Shard>> last_outputs_;
  Profile profile_;
  std::optional<Cancelled> cancelled_;
  RunResult result_;
  int64_t steps_taken_ = 0;
  int64_t steps_saved_ = 0;
  // Copies of the files that the first save on the way replaced. They go in the end, unless training diverges.
  std::vector<std::string> earlier_copies_;
  Cost cost_;
  std::vector<std::vector<Attrs>> timelines_;
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_RUN_H_
