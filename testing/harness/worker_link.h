// A worker's end of its connection to the launcher.
#ifndef TESTING_HARNESS_WORKER_LINK_H_
#define TESTING_HARNESS_WORKER_LINK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "testing/harness/work_folder.h"

namespace tandem::harness {

// The connection is a socket and a PhaseBoard. The launcher sends each job's folder, ended by a zero byte, and the
// worker an empty line when the job is done. These variables give the rank and the two descriptors.
inline constexpr const char* kWorkerRankVariable = "TANDEM_WORKER_RANK";
inline constexpr const char* kWorkerSocketVariable = "TANDEM_WORKER_SOCKET";
inline constexpr const char* kWorkerBoardVariable = "TANDEM_WORKER_BOARD";

// What a worker is doing, in memory that it shares with the launcher. A message would wake the launcher at every step,
// to take a core from a rank.
class PhaseBoard {
 public:
  // Of a new board.
  static int NewDescriptor();
  explicit PhaseBoard(int descriptor);
  PhaseBoard(const PhaseBoard&) = delete;
  PhaseBoard& operator=(const PhaseBoard&) = delete;
  ~PhaseBoard();

  // The end of a long phase is kept.
  void Post(std::string_view phase) const;
  // The last phase, if it has been posted since the last call.
  std::optional<std::string> TakeNews();

 private:
  struct Shared;

  Shared* shared_;
  uint64_t seen_ = 0;
};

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
  WorkerLink(int rank, int socket, int board);

  int rank_;
  int socket_;
  PhaseBoard board_;
  bool has_job_ = false;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_WORKER_LINK_H_
