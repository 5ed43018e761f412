#include "distributed/implementations/ring.h"

#include <algorithm>
#include <map>

#include "tandem/ops/communication.h"
#include "tandem/ops/shape.h"

namespace tandem::ring {
namespace {

Type WithLength(Type type, int axis, int64_t length) {
  type.shape[axis] = length;
  return type;
}

// If there is none, an empty range within `held`.
Range Overlap(Range held, Range wanted) {
  return {std::clamp(wanted.start, held.start, held.stop), std::clamp(wanted.stop, held.start, held.stop)};
}

// The messages of a redistribution. Sender and receiver both list a pair's messages by the range that is held, and then
// by the range that is wanted. A rank's messages to itself are listed even if they are empty.
class Messages {
 public:
  explicit Messages(int self) : self_(self) {}

  void AddSends(const Redistribution& tensor) {
    for (size_t i = 0; i < tensor.parts.size(); ++i) {
      const Range held = (*tensor.from)[self_][i];
      for (int peer = 0; peer < std::ssize(*tensor.to); ++peer) {
        for (const Range wanted : (*tensor.to)[peer]) {
          const Range piece = Overlap(held, wanted);
          if (piece.length() == 0 && peer != self_) continue;
          Value value = tensor.parts[i];
          if (piece.length() < held.length()) {
            value = Slice(value, tensor.axis, piece.start - held.start, piece.stop - held.start);
          }
          sends.push_back({value, peer});
        }
      }
    }
  }

  // Gives, for each range that this rank wants, the indices in `receives` of its pieces, by where they start.
  std::vector<std::map<int64_t, size_t>> AddReceives(const Redistribution& tensor) {
    const std::vector<Range>& wanted = (*tensor.to)[self_];
    std::vector<std::map<int64_t, size_t>> pieces(wanted.size());
    for (int peer = 0; peer < std::ssize(*tensor.from); ++peer) {
      for (const Range held : (*tensor.from)[peer]) {
        for (size_t i = 0; i < wanted.size(); ++i) {
          const Range piece = Overlap(held, wanted[i]);
          if (piece.length() == 0 && peer != self_) continue;
          // An empty range takes one of the empty messages as its only piece.
          if (piece.length() > 0 || (wanted[i].length() == 0 && pieces[i].empty())) {
            pieces[i].emplace(piece.start, receives.size());
          }
          receives.push_back({WithLength(tensor.parts[0].type(), tensor.axis, piece.length()), peer});
        }
      }
    }
    return pieces;
  }

  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;

 private:
  int self_;
};

}  // namespace

Range PartOf(int64_t length, int64_t count, int64_t index) {
  const int64_t share = (length + count - 1) / count;
  return {std::min(length, index * share), std::min(length, (index + 1) * share)};
}

Ring::Ring(const ShardedOp& op, const AxisNames& axes)
    : program_(op.program()),
      ring_id_(op.RingId(axes)),
      position_(op.Position(axes)),
      size_(static_cast<int>(op.op().program().module().Group(ring_id_).size())) {}

Distribution Ring::Shards(int64_t length) const {
  Distribution shards(size_);
  for (int position = 0; position < size_; ++position) shards[position] = {PartOf(length, size_, position)};
  return shards;
}

Values Ring::Pass(const Values& values, int axis, const Shape& lengths, int direction) const {
  std::vector<Outgoing> sends;
  std::vector<Incoming> receives;
  for (size_t i = 0; i < values.size(); ++i) {
    sends.push_back({values[i], Position(direction)});
    receives.push_back({WithLength(values[i].type(), axis, lengths[i]), Position(-direction)});
  }
  return Exchange(program_, sends, receives, ring_id_);
}

std::vector<Values> Ring::Redistribute(const std::vector<Redistribution>& tensors) const {
  Messages messages(position_);
  std::vector<std::vector<std::map<int64_t, size_t>>> pieces;
  for (const Redistribution& tensor : tensors) {
    messages.AddSends(tensor);
    pieces.push_back(messages.AddReceives(tensor));
  }
  const Values received = Exchange(program_, messages.sends, messages.receives, ring_id_);
  std::vector<Values> results(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    for (const auto& of_range : pieces[i]) {
      Values run;
      for (const auto& [start, index] : of_range) run.push_back(received[index]);
      results[i].push_back(run.size() == 1 ? run[0] : Concat(run, tensors[i].axis));
    }
  }
  return results;
}

}  // namespace tandem::ring
