// Has a distributed implementation build one rank's ops.
#ifndef DISTRIBUTED_PARTITIONER_EMISSION_H_
#define DISTRIBUTED_PARTITIONER_EMISSION_H_

#include "distributed/partitioner/catalog.h"
#include "distributed/partitioner/factors.h"
#include "distributed/partitioner/lowering.h"

namespace tandem::partitioner {

class Emitter {
 public:
  Emitter(const Graph& graph, const Topology& topology, const Catalog& catalog, Groups& groups)
      : graph_(graph), topology_(topology), catalog_(catalog), groups_(groups) {}

  // Builds a node's ops at the end of the program, for one position of its mesh, and gives the shards of its results.
  Values Emit(const Node& node, const Values& operands, int position, int micro);

  // For a rank outside the node's mesh: adds the groups that the ranks inside will add, and builds nothing.
  void Rehearse(const Node& node);

 private:
  struct Call;

  const TdmDistributedImplementation& ImplementationOf(const Node& node) const;
  Values Emit(const Node& node, Program program, const Values& operands, int position, int micro);
  Values EmitSame(const Call& call, const Attrs& overrides);

  const Graph& graph_;
  const Topology& topology_;
  const Catalog& catalog_;
  Groups& groups_;
  RuleBook book_;
};

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_EMISSION_H_
