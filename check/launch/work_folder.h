// The folder in which a call keeps its jobs' files.
#ifndef CHECK_LAUNCH_WORK_FOLDER_H_
#define CHECK_LAUNCH_WORK_FOLDER_H_

#include <string>

#include "tandem/error.h"

namespace tandem::harness {

// A fresh folder in `parent`. It is removed with this object, unless it is kept.
class WorkFolder {
 public:
  explicit WorkFolder(const std::string& parent);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder();

  const std::string& path() const { return path_; }
  void Keep() { keep_ = true; }

 private:
  std::string path_;
  bool keep_ = false;
};

// The files of one job.
struct JobFiles {
  std::string folder;

  std::string job() const { return folder + "/job"; }
  std::string rendezvous() const { return folder + "/rendezvous"; }
  std::string log(int rank) const { return Str(folder, "/rank-", rank, ".log"); }
  // The names of a StepLog's files start with this.
  std::string steps(int rank) const { return Str(folder, "/rank-", rank, ".steps"); }
  // The launcher makes this file to ask a run to give its variables and stop.
  std::string stop() const { return folder + "/stop"; }
  // It has what PassPrinting asks of rank 0.
  std::string printed() const { return folder + "/passes.txt"; }
  // It has one record, which is written last, with what else the rank has to tell or with its failure.
  std::string outcome(int rank) const { return Str(folder, "/rank-", rank, ".outcome"); }
};

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_WORK_FOLDER_H_
