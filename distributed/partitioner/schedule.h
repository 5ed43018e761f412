// Unrolls micro-batches, and puts the work of all ranks in one order.
#ifndef DISTRIBUTED_PARTITIONER_SCHEDULE_H_
#define DISTRIBUTED_PARTITIONER_SCHEDULE_H_

#include <vector>

#include "distributed/partitioner/graph.h"

namespace tandem::partitioner {

// One run of a node.
struct Task {
  int node;
  // 0 for a node that runs once.
  int micro;
  int tick;
  bool is_transfer;
};

// Time passes in ticks. In a tick a rank takes one turn of the pipeline's schedule, and at its end the
// tick's transfers happen together. Every rank follows this one order, so sends that block cannot form a cycle.
// Where the data does not allow the pipeline's schedule, the data wins. With no pipeline, the order is the program's.
std::vector<Task> Schedule(const Graph& graph, const Topology& topology);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_SCHEDULE_H_
