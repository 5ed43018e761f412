// Decides after which steps a run gives its variables, and whether it stops early. All ranks decide alike.
#ifndef CHECK_WORKER_SAVE_SCHEDULE_H_
#define CHECK_WORKER_SAVE_SCHEDULE_H_

#include <signal.h>

#include "check/launch/process.h"
#include "tandem/executor.h"

namespace tandem::harness {

class SaveSchedule {
 public:
  // While it lives, a job that `saves_midway` takes SIGTERM as a request to stop. A scheduler sends that to every
  // process.
  SaveSchedule(const Job& job, const Executor& executor, const JobFiles& files, int rank);
  SaveSchedule(const SaveSchedule&) = delete;
  SaveSchedule& operator=(const SaveSchedule&) = delete;
  ~SaveSchedule();

  enum class Decision : uint8_t { kGoOn, kSave, kSaveAndStop };
  // Every rank must call this after every step.
  Decision After(int64_t steps_taken);

 private:
  // Gives, for each number, the greatest of any rank's.
  std::vector<int64_t> Greatest(const std::vector<int64_t>& own) const;

  const Job& job_;
  const Executor& executor_;
  const std::string stop_file_;
  Module agreement_;
  struct sigaction earlier_action_{};
  // The ranks meet a few times a second, so that a short step does not pay for it.
  int64_t next_meeting_ = 1;
  int64_t last_meeting_ = 0;
  double last_meeting_time_ = Now();
  double last_save_time_ = Now();
};

}  // namespace tandem::harness

#endif  // CHECK_WORKER_SAVE_SCHEDULE_H_
