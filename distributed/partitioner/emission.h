// Has a distributed implementation build one rank's ops.
#ifndef DISTRIBUTED_PARTITIONER_EMISSION_H_
#define DISTRIBUTED_PARTITIONER_EMISSION_H_

#include <vector>

#include "distributed/partitioner/catalog.h"
#include "distributed/partitioner/lowering.h"

namespace tandem::partitioner {

class Emitter {
 public:
  // The program must still have its whole types.
  Emitter(const Graph& graph, const Topology& topology, const Catalog& catalog, Groups& groups);

  // Whether the node's implementation builds ops of its own, and looks at the whole types of the op's operands for
  // that.
  bool IsCustom(const Node& node) const { return facts(node).implementation != nullptr; }

  // Calls `set(name, value)` for each attribute in which the op on a shard of result 0 differs from the whole op.
  template <class Setter>
  void Adapt(const Node& node, const Box& shard, const Setter& set) const {
    const Shape& whole = graph_.data[node.results()[0]].type.shape;
    if (shard.shape == whole) return;
    if (node.op.has("shape")) set("shape", shard.shape);
    if (node.kind == Node::Kind::kInput && node.op.has("default")) {
      set("default", node.op.get<Tensor>("default").Block(shard.offsets, shard.shape));
    }
    if (!facts(node).positional) return;
    set("global_shape", whole);
    set("offsets", shard.offsets);
  }

  // Builds a computing node's ops at the end of the program, for one position of its mesh, and gives the shards of its
  // results.
  Values Emit(const Node& node, const Values& operands, int position, int micro);

  // For a rank outside the node's mesh: adds the groups that the ranks inside will add, and builds nothing.
  void Rehearse(const Node& node);

 private:
  struct Call;

  struct Facts {
    // Null if it is the op itself on the shards.
    const TdmDistributedImplementation* implementation = nullptr;
    bool positional = false;
  };

  const Facts& facts(const Node& node) const { return facts_[&node - graph_.nodes.data()]; }
  Values Emit(const Node& node, Program program, const Values& operands, int position, int micro);
  Values EmitSame(const Call& call, const Attrs& overrides);

  const Graph& graph_;
  const Topology& topology_;
  Groups& groups_;
  std::vector<Facts> facts_;
};

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_EMISSION_H_
