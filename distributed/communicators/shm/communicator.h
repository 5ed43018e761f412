// One rank's end of the shared-memory communicator. It needs nothing of the core, and throws tandem::Error.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_COMMUNICATOR_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_COMMUNICATOR_H_

#include <string>

#include "distributed/communicators/common/call.h"
#include "distributed/communicators/shm/collective.h"
#include "distributed/communicators/shm/exchange.h"

namespace tandem::communicators::shm {

class Communicator {
 public:
  Communicator(const std::string& rendezvous, int rank, int world_size, double timeout_seconds)
      : segment_(rendezvous, rank, world_size), waiter_(segment_, timeout_seconds), mailbox_(segment_, waiter_) {}

  // Returns when this rank's buffers are done with.
  void Run(const TdmCollective& collective) {
    waiter_.ThrowIfFailed();
    const Call call(collective, segment_.rank(), segment_.world_size());
    if (call.kind() == TDM_EXCHANGE) {
      RunExchange(call, mailbox_, waiter_);
    } else {
      RunCollective(call, mailbox_, waiter_);
    }
  }

 private:
  Segment segment_;
  Waiter waiter_;
  Mailbox mailbox_;
};

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_COMMUNICATOR_H_
