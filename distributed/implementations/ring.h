// The ranks that split a sequence, and the ways in which its parts travel among them.
#ifndef DISTRIBUTED_IMPLEMENTATIONS_RING_H_
#define DISTRIBUTED_IMPLEMENTATIONS_RING_H_

#include <cstdint>
#include <vector>

#include "tandem/distributed_implementation.h"

namespace tandem::ring {

// The indices from `start` to `stop` - 1 of a sequence.
struct Range {
  int64_t start;
  int64_t stop;

  int64_t length() const { return stop - start; }
};

// For each position in the ring, the ranges that it holds. Together they cover the sequence once.
using Distribution = std::vector<std::vector<Range>>;

// Part `index` of a sequence that is cut into `count`, as a sharding cuts it. The last parts may be short or empty.
Range PartOf(int64_t length, int64_t count, int64_t index);

// A tensor on its way from one distribution to another.
struct Redistribution {
  // One for each range that this rank holds in `from`.
  Values parts;
  // The dimension that is the sequence.
  int axis;
  const Distribution* from;
  const Distribution* to;
};

// Every call builds one exchange on every rank, which takes all the operands and gives all the results, even empty
// ones. Per-rank passes therefore see the same dependencies on all ranks.
class Ring {
 public:
  // The ranks that differ from this one only along `axes`.
  Ring(const ShardedOp& op, const AxisNames& axes);

  int size() const { return size_; }
  // The position that is `steps` further round than this rank's.
  int Position(int steps = 0) const { return ((position_ + steps) % size_ + size_) % size_; }
  // How a sharding distributes a sequence.
  Distribution Shards(int64_t length) const;

  // Sends `values` to the next rank if `direction` is 1, or to the one before if it is -1. Gives those of the other
  // neighbour, which have the given `lengths` along `axis`.
  Values Pass(const Values& values, int axis, const Shape& lengths, int direction) const;
  // Gives, for each tensor, a part for each range that this rank holds in `to`.
  std::vector<Values> Redistribute(const std::vector<Redistribution>& tensors) const;

 private:
  Program program_;
  int ring_id_;
  int position_;
  int size_;
};

}  // namespace tandem::ring

#endif  // DISTRIBUTED_IMPLEMENTATIONS_RING_H_
