// Turns the moves of `reshard` ops into local ops and communication, at the cursor.
#ifndef DISTRIBUTED_PARTITIONER_LOWERING_H_
#define DISTRIBUTED_PARTITIONER_LOWERING_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "distributed/partitioner/layout.h"
#include "distributed/partitioner/moves.h"
#include "tandem/ops/communication.h"

namespace tandem::partitioner {

// The module's groups. Asking for one adds all that are parallel to it, so ranks agree if they ask in one order.
class Groups {
 public:
  Groups(const Module& module, const Topology& topology);

  // The group of the positions that differ from `position` only along `axes`.
  int RingId(int mesh, const AxisList& axes, int position);

 private:
  const Module& module_;
  const Topology& topology_;
  std::vector<std::vector<int>> declared_;
  std::map<std::vector<int>, int> ring_ids_;
  // By mesh and axes, the ring_id of each position.
  std::map<std::pair<int, AxisList>, std::vector<int>> families_;
};

// One move of one micro-batch of a tensor of the whole type `type`.
struct Movement {
  How how;
  const Type& type;
  const Layout& from;
  const Layout& to;
  int micro;
};

// The axes along which a move within a mesh communicates.
AxisList CollectiveAxes(const Movement& movement);

// For a move other than kAccumulate, kJoin and kTransfer. The result may be `shard` itself.
Value LowerWithinMesh(const Movement& movement, Value shard, const Topology& topology, int position, int ring_id);

// Adds a micro-batch's partial value to the total of those before it, which is null for the first. The total of 16-bit
// floats is f32 until the last, lest small terms be lost.
Value Accumulate(Value total, Value next, Reduction reduction, bool is_last);

// Collects one rank's side of several transfers between meshes, which then happen in one op.
class Transfers {
 public:
  Transfers(Program program, const Topology& topology, int rank)
      : program_(program), topology_(topology), rank_(rank) {}

  // `shard` is null if this rank is not in the source's mesh.
  void Add(const Movement& movement, Value shard, const std::string& reason);
  // Communicates, and gives the new shard for each call of Add: null if this rank is not in the destination's mesh.
  Values Finish();

 private:
  // A new shard, as a row-major grid of pieces. A null piece is the next one that is received.
  struct Arrival {
    bool expected = false;
    Type type = {};
    Shape grid = {};
    Values pieces = {};
  };

  int Sender(const Movement& movement, int block, int destination) const;
  void AddSends(const Movement& movement, Value shard);
  Arrival AddReceives(const Movement& movement, Value shard);
  Values Communicate();

  Program program_;
  const Topology& topology_;
  int rank_;
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  std::vector<Arrival> arrivals_;
  std::string reasons_;
};

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_LOWERING_H_
