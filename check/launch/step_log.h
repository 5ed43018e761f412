// The records that a rank writes as a run goes on, and that the launcher reads meanwhile. They go into a series of
// small files, each of which is deleted once it has been read, so that the disk does not fill with the steps.
#ifndef CHECK_LAUNCH_STEP_LOG_H_
#define CHECK_LAUNCH_STEP_LOG_H_

#include <optional>
#include <string>

#include "check/launch/records.h"
#include "check/launch/work_folder.h"

namespace tandem::harness {

class StepLog {
 public:
  StepLog(const JobFiles& files, int rank) : stem_(files.steps(rank)) {}

  // One object either appends or takes.
  void Append(const Record& record);
  // Gives nothing if the next record is not whole yet. Its tensors are mapped, not copied.
  std::optional<Record> Take();

 private:
  std::string path() const { return Str(stem_, "-", file_number_); }

  std::string stem_;
  int64_t file_number_ = 0;
  size_t position_ = 0;
  std::optional<RecordReader> reader_;
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_STEP_LOG_H_
