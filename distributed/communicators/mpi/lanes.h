// Messages between this rank and each other, one at a time in each direction.
#ifndef DISTRIBUTED_COMMUNICATORS_MPI_LANES_H_
#define DISTRIBUTED_COMMUNICATORS_MPI_LANES_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "distributed/communicators/mpi/roster.h"

namespace tandem::communicators::mpi {

// A message is its call's fingerprint and then its bytes, which the other side takes only if its own fingerprint is the
// same. So calls that do not match never complete, and are reported as a wait cycle. MPI cannot take a send back, so it
// only ever sees buffers of the lanes' own. The first failure is the whole job's: every rank throws it, from then on.
class Lanes {
 public:
  // A `timeout_seconds` of 0 is no limit.
  Lanes(const std::string& rendezvous, int rank, int world_size, double timeout_seconds);
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes();

  // Each begins a message on an idle lane, and returns its buffer. The caller fills that of a send before it waits,
  // and reads that of a receive once the lane is idle again.
  char* Send(int peer, uint64_t fingerprint, int64_t bytes) { return Begin(peer, true, fingerprint, bytes); }
  const char* Receive(int peer, uint64_t fingerprint, int64_t bytes) { return Begin(peer, false, fingerprint, bytes); }

  bool is_idle() const { return busy_.empty(); }
  bool is_idle(int peer, bool sends) const;
  // Returns when a lane has become idle. `activity` gives Call::Describe's text.
  void AwaitAny(const std::function<std::string()>& activity);
  void ThrowIfFailed() const;

 private:
  struct Lane;

  Error LateStart() const;
  char* Begin(int peer, bool sends, uint64_t fingerprint, int64_t bytes);
  bool Locate(int peer);
  // Returns whether the lane's message is done.
  bool Advance(Lane& lane);
  void Wait(const std::function<std::string()>& activity);
  void Show(Presence presence, std::string activity) const;
  void ThrowIfInVain(double waited_seconds) const;

  int rank_;
  double timeout_seconds_;
  Roster roster_;
  // By rank. The process is -1 until the rank has been found.
  std::vector<Address> addresses_;
  // Two for each rank, made when first used.
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Lane*> busy_;
  std::optional<Error> failure_;
};

}  // namespace tandem::communicators::mpi

#endif  // DISTRIBUTED_COMMUNICATORS_MPI_LANES_H_
