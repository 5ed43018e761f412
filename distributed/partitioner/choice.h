// Chooses how each op of a completed program runs.
#ifndef DISTRIBUTED_PARTITIONER_CHOICE_H_
#define DISTRIBUTED_PARTITIONER_CHOICE_H_

#include <vector>

#include "distributed/partitioner/catalog.h"
#include "distributed/partitioner/graph.h"

namespace tandem::partitioner {

struct Choice {
  // In the order of Node::data: what the op needs of its operands, and what it makes of its results. Empty for an
  // `output`, which takes its operand as it comes.
  Layouts layouts;
  ImplementationId implementation = {"default", 0};
};

// One for each node. A partial sum is carried through a linear op only where that pays: on the way to being added to
// another, to shrinking, or to a value that is annotated as partial.
std::vector<Choice> ChooseImplementations(const Graph& graph, const Topology& topology, const Catalog& catalog);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_CHOICE_H_
