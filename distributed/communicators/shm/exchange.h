// Sends and receives.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_EXCHANGE_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_EXCHANGE_H_

#include "distributed/communicators/common/call.h"
#include "distributed/communicators/shm/mailbox.h"

namespace tandem::communicators::shm {

// Messages to one peer go in order, as do those from it; all else is in the order in which the peers turn up. A send,
// even an empty one, completes only after its receive has begun.
void RunExchange(const Call& call, Mailbox& mailbox, Waiter& waiter);

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_EXCHANGE_H_
