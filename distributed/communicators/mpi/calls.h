// Collectives and exchanges, as messages. MPI's own reductions are not used: they lack the 16-bit floats, drop NaN from
// a maximum, sum in an order that depends on an element's position, and cannot be left at a deadline.
#ifndef DISTRIBUTED_COMMUNICATORS_MPI_CALLS_H_
#define DISTRIBUTED_COMMUNICATORS_MPI_CALLS_H_

#include "distributed/communicators/common/call.h"
#include "distributed/communicators/mpi/lanes.h"

namespace tandem::communicators::mpi {

// For a group of two or more. Returns when this rank's buffers are done with.
void RunCall(const Call& call, Lanes& lanes);

}  // namespace tandem::communicators::mpi

#endif  // DISTRIBUTED_COMMUNICATORS_MPI_CALLS_H_
