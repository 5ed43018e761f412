// Sees to the files that a request names, before any work is done.
#ifndef CHECK_LAUNCH_REQUEST_FILES_H_
#define CHECK_LAUNCH_REQUEST_FILES_H_

#include <string>
#include <vector>

#include "check/messages/job.h"

namespace tandem::harness {

// Throws unless the files that a run of the job writes could be written.
void RequireRunFilesWritable(const Job& job);

// A file that a command reads or writes, and the flag that names it.
struct NamedFile {
  std::string flag;
  std::string path;
};

// Throws if a file that the request writes, or one of `more_outputs`, is also read or is written twice. Only a
// checkpoint may replace the one that it was resumed from.
void RequireDistinctFiles(const Request& request, const std::vector<NamedFile>& more_outputs = {});

// A pipe can be read only once, and only by this process. So this copies each that the request reads into `folder`, and
// names the copy in its place.
Request WithPipesCopied(Request request, const std::string& folder);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_REQUEST_FILES_H_
