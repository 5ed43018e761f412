// A worker's end of its connection to the launcher.
#ifndef TESTING_HARNESS_WORKER_LINK_H_
#define TESTING_HARNESS_WORKER_LINK_H_

#include <optional>
#include <string>

#include "testing/harness/work_folder.h"

namespace tandem::harness {

// The connection is a socket. The launcher sends each job's folder, ended by a zero byte. The worker sends a line for
// each phase, and an empty line when a job is done. These variables give the rank and the socket's descriptor.
inline constexpr const char* kWorkerRankVariable = "TANDEM_WORKER_RANK";
inline constexpr const char* kWorkerSocketVariable = "TANDEM_WORKER_SOCKET";

class WorkerLink {
 public:
  // Null unless a launcher started this process.
  static WorkerLink* Current();

  int rank() const { return rank_; }
  // Reports the last job as done, so its files must be complete, and waits for the next. Nothing if there is none.
  std::optional<LaunchFiles> NextJob();
  // Tells the launcher what this rank is doing, which also renews the launcher's deadline.
  void Announce(std::string phase) const;

 private:
  WorkerLink(int rank, int socket);

  int rank_;
  int socket_;
  bool has_job_ = false;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_WORKER_LINK_H_
