// Plans the way from one layout of a tensor to another.
#ifndef DISTRIBUTED_PARTITIONER_MOVES_H_
#define DISTRIBUTED_PARTITIONER_MOVES_H_

#include <string>
#include <vector>

#include "distributed/partitioner/layout.h"

namespace tandem::partitioner {

// What one `reshard` op does: its attribute `how`. Those from kAllReduce on communicate.
enum class How : uint8_t {
  kIdentity,
  // Keeps a part of the local shard.
  kSlice,
  // Makes a whole value one addend of a partial one.
  kMakePartial,
  // Reduces, or joins, the values of all micro-batches.
  kAccumulate,
  kJoin,
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kAllToAll,
  // Sends the overlapping ranges from one mesh to another.
  kTransfer,
};

std::string ToString(How how);
How ParseHow(const std::string& name);

struct Move {
  How how;
  const SharedLayout* to;
};

// Shrinks first and grows last. Where nothing better applies, such as between uneven splits that do not nest, it
// gathers and then slices. `to` may not be partial over micro-batches.
std::vector<Move> PlanMoves(const Layout& from, const Layout& to, const Shape& shape, const Topology& topology);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_MOVES_H_
