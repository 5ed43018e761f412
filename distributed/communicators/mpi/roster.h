// What the ranks show each other in the rendezvous folder, which still works when MPI's messages do not match.
#ifndef DISTRIBUTED_COMMUNICATORS_MPI_ROSTER_H_
#define DISTRIBUTED_COMMUNICATORS_MPI_ROSTER_H_

#include <optional>
#include <string>
#include <vector>

#include "distributed/communicators/common/explain.h"
#include "distributed/communicators/mpi/runtime.h"
#include "tandem/error.h"

namespace tandem::communicators::mpi {

// How far one rank has come with another, in one direction.
struct Progress {
  int peer;
  bool sends;
  uint64_t messages_done;
  // Of the next message, if it is under way.
  std::optional<uint64_t> fingerprint;
};

struct Notice {
  Presence presence = Presence::kNotJoined;
  Address address = {};
  // `activity` is empty unless the rank is in a long wait.
  std::vector<Progress> progress = {};
  std::string activity = {};
};

class Roster {
 public:
  // The n-th Roster that a rank makes in a folder meets the n-th of the other ranks.
  Roster(const std::string& folder, int rank);

  void Show(const Notice& notice) const;
  // Lets later reads see files that another host has made.
  void Refresh() const;
  Notice Read(int rank) const;

  // Makes this the job's failure, unless it has one already, and returns the job's.
  Error ShareFailure(const Error& error) const;
  std::optional<Error> ReadFailure() const;

 private:
  // Returns the path of the draft.
  std::string Draft(const std::string& text) const;

  std::string folder_;
  int rank_;
  // With a rank or "failure" after it, a file's path.
  std::string stem_;
};

// The rest takes every rank's notice. A notice may be old: what they find can never have changed since.

// A rank that has left without doing its part for `self`, or -1.
int FindDeserter(const std::vector<Notice>& notices, int self);
// Whether `self`, those that it waits for, and so on, all wait for parts that none of them is doing.
bool IsDeadlocked(const std::vector<Notice>& notices, int self);
std::vector<RankState> StatesOf(const std::vector<Notice>& notices);

}  // namespace tandem::communicators::mpi

#endif  // DISTRIBUTED_COMMUNICATORS_MPI_ROSTER_H_
