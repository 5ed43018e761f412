// One rank's NCCL communicators, and the watch over what is queued on them.
#ifndef DISTRIBUTED_COMMUNICATORS_NCCL_SESSION_H_
#define DISTRIBUTED_COMMUNICATORS_NCCL_SESSION_H_

#include <nccl.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "distributed/communicators/nccl/deadline.h"
#include "distributed/communicators/nccl/meeting.h"
#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"

namespace tandem::communicators::nccl {

// A call that fails usually never ends, and the thread that queued it may be blocked anywhere in CUDA. So a thread of
// the session's own polls each call. At an error or at the deadline it fails the device's work, and aborts every
// communicator, which frees the streams. From then on, everything throws that error.
//
// Its functions are called one at a time, with the member's GPU current.
class Session {
 public:
  // Ranks of the world, in the order of their positions.
  using Group = std::vector<int32_t>;

  explicit Session(const Member& self);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void ThrowIfFailed();

  // Null if the group has not been joined.
  ncclComm_t Find(const Group& group);
  // Waits for the other members.
  ncclComm_t Join(const Group& group, int position, const ncclUniqueId& id);

  // Orders what `queue` puts on the stream after all earlier calls, and watches it. `where.device` may be null.
  void Watch(ncclComm_t comm, const cuda::StreamContext& where, std::string what, const std::function<void()>& queue);
  // From within `queue`: makes the NCCL calls of `body` as one group, and returns once they are on their stream.
  void Submit(ncclComm_t comm, const std::function<ncclResult_t()>& body);

 private:
  struct Watched {
    ncclComm_t comm;
    cuda::StreamContext where;
    std::string what;
    cuda::OwnedEvent started;
    cuda::OwnedEvent finished;
    // From when it was first seen to have started.
    std::optional<Deadline> deadline = {};
  };
  using Lock = std::unique_lock<std::mutex>;

  // These need the lock.
  void Settle(Lock& lock, ncclComm_t comm, ncclResult_t result);
  Error Failure(ncclResult_t result, const std::string& what) const;
  Error Timeout(const std::string& what) const;
  cuda::OwnedEvent TakeEvent();
  void DropFinished();
  void Inspect();
  void Abort(const Error& error);

  void Patrol();

  Member self_;
  // Held for each NCCL call, as an abort is safe only while no other thread is in one.
  std::mutex mutex_;
  std::condition_variable closing_changed_;
  bool closing_ = false;
  std::optional<Error> failure_;
  // Sorted, so that all ranks close them in one order.
  std::map<Group, ncclComm_t> comms_;
  // What the caller's thread is doing.
  std::string current_;
  std::deque<Watched> watched_;
  std::vector<cuda::OwnedEvent> idle_events_;
  std::thread patrol_;
};

}  // namespace tandem::communicators::nccl

#endif  // DISTRIBUTED_COMMUNICATORS_NCCL_SESSION_H_
