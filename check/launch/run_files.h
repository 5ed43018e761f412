// Collects the results of a run, and writes the files that its request asks for.
#ifndef CHECK_LAUNCH_RUN_FILES_H_
#define CHECK_LAUNCH_RUN_FILES_H_

#include "check/launch/launcher.h"

namespace tandem::harness {

// Throws unless the job's files could be written. This is for checking before the work is done.
void RequireRunFilesWritable(const Job& job);

// Reads the results of a run that succeeded, and writes the outputs, the checkpoint and the profile. Without
// `all_tensors`, the result has only the last step's outputs.
RunResult CollectRun(const Job& job, const JobFiles& files, bool all_tensors);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_RUN_FILES_H_
