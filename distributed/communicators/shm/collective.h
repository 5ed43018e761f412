// The calls in which all members of a group take part.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_COLLECTIVE_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_COLLECTIVE_H_

#include "distributed/communicators/common/call.h"
#include "distributed/communicators/shm/mailbox.h"

namespace tandem::communicators::shm {

// Goes in rounds: each member posts a chunk to all the others, and reads theirs. There is always a first round, so
// that members who disagree never complete the call.
void RunCollective(const Call& call, Mailbox& mailbox, Waiter& waiter);

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_COLLECTIVE_H_
