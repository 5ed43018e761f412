// The connection between a worker and whoever watches it.
//
// It is a socket and a PhaseBoard. The watcher sends each job's folder, ended by a zero byte. The worker sends an empty
// line when the job is done, and before that a line for each message, in base64.
#ifndef CHECK_LAUNCH_WORKER_LINK_H_
#define CHECK_LAUNCH_WORKER_LINK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "check/launch/work_folder.h"
#include "check/messages/job.h"

namespace tandem::harness {

// This variable tells a new worker its rank and the descriptors of its socket and its board, separated by spaces.
inline constexpr const char* kWorkerVariable = "TANDEM_WORKER";

// A worker exits with this status if the disk is too full for it even to report that.
inline constexpr int kExitDiskFull = 74;

// What a worker is doing, in memory that it shares with its watcher. A message would wake the watcher at every step,
// and so take a core from a rank.
class PhaseBoard {
 public:
  // Makes a new board, and gives its descriptor.
  static int Create();
  explicit PhaseBoard(int descriptor);
  PhaseBoard(const PhaseBoard&) = delete;
  PhaseBoard& operator=(const PhaseBoard&) = delete;
  ~PhaseBoard();

  void Post(Phase phase) const;
  // Gives the last phase, if it has been posted since the last call.
  std::optional<Phase> ReadIfChanged();

 private:
  struct Shared;

  Shared* shared_;
  uint64_t seen_ = 0;
};

// Such as "compiling, in the pass dce with the passes".
std::string Describe(const Phase& phase);

// The worker's end.
class WorkerLink {
 public:
  WorkerLink(int rank, int socket, int board);

  int rank() const { return rank_; }
  // Waits for a job. Gives nothing if no more will come.
  std::optional<JobFiles> NextJob();
  void Send(std::string_view message) const;
  // Says that the job is done, so its files must be complete.
  void Done() const;

  const Phase& phase() const { return phase_; }
  // Tells the watcher what this rank is doing, which also renews the watcher's deadline.
  void Announce(Phase phase) {
    phase.situation = situation_;
    board_.Post(phase_ = std::move(phase));
  }
  // Every later phase belongs to this situation.
  void EnterSituation(std::string name) { situation_ = std::move(name); }
  // It is like Announce, for work that belongs to neither side, at the step of the last phase.
  void Announce(const char* activity) { Announce({.activity = activity, .step = phase_.step}); }

  // Does `work` as part of one side, so that a failure in it is put down to that side.
  template <class Work>
  auto OnSide(Role role, bool in_float64, const Work& work) {
    const Phase outer = phase_;
    Announce({outer.activity, role, outer.pass, outer.step, in_float64});
    auto result = work();
    Announce(outer);
    return result;
  }

 private:
  int rank_;
  int socket_;
  PhaseBoard board_;
  Phase phase_;
  std::string situation_;
};

// An error that the user's options or files cause, and not the run.
class BadInput : public Error {
 public:
  explicit BadInput(const Error& error) : Error(error) {}
};

[[noreturn]] void RethrowAsBadInput();

// Does `work`, and turns whatever it throws into BadInput.
template <class Work>
decltype(auto) ReadingInput(const Work& work) {
  try {
    return work();
  } catch (...) {
    RethrowAsBadInput();
  }
}

// Describes the exception that is being handled, as a failure in the link's current phase.
JobResult CurrentFailure(const WorkerLink& link);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_WORKER_LINK_H_
