// What becomes of a finished launch: its results, and the files that the options ask for.
#ifndef TESTING_HARNESS_RUN_FILES_H_
#define TESTING_HARNESS_RUN_FILES_H_

#include "testing/harness/job.h"
#include "testing/harness/records.h"
#include "testing/harness/results.h"
#include "testing/harness/work_folder.h"

namespace tandem::harness {

// Throws unless the job's files could be written. For checking before the work is done.
void RequireRunFilesWritable(const Job& job);

// Reads all ranks' results in step.
class StepReader {
 public:
  StepReader(const Job& job, const LaunchFiles& files);
  // By rank.
  std::vector<Record> Next();

 private:
  std::vector<RecordReader> readers_;
};

std::vector<Record> ReadOutcomes(const Job& job, const LaunchFiles& files);

// Copies what the job's PassPrinting asked for to the standard error.
void ShowPrinted(const Job& job, const LaunchFiles& files);

// Reads the results of a launch that succeeded, and writes the outputs, the checkpoint and the profile.
RunResult CollectRun(const Job& job, const LaunchFiles& files, bool all_tensors);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_RUN_FILES_H_
