// How the ranks of a job find each other, before NCCL can carry anything.
#ifndef DISTRIBUTED_COMMUNICATORS_NCCL_MEETING_H_
#define DISTRIBUTED_COMMUNICATORS_NCCL_MEETING_H_

#include <nccl.h>

#include <string>

namespace tandem::communicators::nccl {

struct Member {
  int rank;
  int world_size;
  int gpu;
  // Seconds for any one wait; 0 for no limit.
  double timeout;
};

// Waits for all ranks, through files in a folder that they share, and returns the id of their communicator. If some of
// them share a GPU, it first sets the environment so that NCCL allows that. A folder serves one meeting after another.
ncclUniqueId Meet(const Member& self, const std::string& folder);

ncclUniqueId NewId();

}  // namespace tandem::communicators::nccl

#endif  // DISTRIBUTED_COMMUNICATORS_NCCL_MEETING_H_
