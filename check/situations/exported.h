// Turns a situation that the workers have exported into the checkpoint and feeds of an ordinary job.
#ifndef CHECK_SITUATIONS_EXPORTED_H_
#define CHECK_SITUATIONS_EXPORTED_H_

#include "check/launch/records.h"
#include "check/launch/work_folder.h"

namespace tandem::harness::situations {

// `files` are those of the job that exported it, and get the checkpoint. Returns false if that job did not get as far.
bool TakeExported(const JobFiles& files, Job& job);

}  // namespace tandem::harness::situations

#endif  // CHECK_SITUATIONS_EXPORTED_H_
