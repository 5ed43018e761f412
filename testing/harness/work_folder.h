// The files of a job.
#ifndef TESTING_HARNESS_WORK_FOLDER_H_
#define TESTING_HARNESS_WORK_FOLDER_H_

#include <string>

#include "tandem/error.h"

namespace tandem::harness {

// A fresh folder, which is removed at the end, unless it is kept or DEBUG is set.
class WorkFolder {
 public:
  // By default it is in the undeclared outputs under Bazel, and otherwise in TMPDIR.
  explicit WorkFolder(const std::string& parent = "");
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  const std::string& path() const { return path_; }
  void Keep() { keep_ = true; }

 private:
  std::string path_;
  bool keep_ = false;
};

// The files of one launch.
struct LaunchFiles {
  std::string folder;

  std::string job() const { return folder + "/job"; }
  std::string rendezvous() const { return folder + "/rendezvous"; }
  std::string log(int rank) const { return Str(folder, "/rank-", rank, ".log"); }
  // A record for each step.
  std::string fetched(int rank) const { return Str(folder, "/rank-", rank, ".fetched"); }
  // What rank 0 has to print about the passes.
  std::string printed() const { return folder + "/passes.txt"; }
  // One record, written last: what else the rank has to tell, or its error.
  std::string outcome(int rank) const { return Str(folder, "/rank-", rank, ".outcome"); }
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_WORK_FOLDER_H_
