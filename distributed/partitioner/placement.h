// Decides on which mesh each op runs. Pipeline stages are meshes.
#ifndef DISTRIBUTED_PARTITIONER_PLACEMENT_H_
#define DISTRIBUTED_PARTITIONER_PLACEMENT_H_

#include "distributed/partitioner/graph.h"

namespace tandem::partitioner {

// If the module has a pipeline, declares a mesh for each stage: the whole mesh, with its pipeline axis cut down to the
// position that the schedule gives the stage.
void DeclareStages(const Module& module);

// Gives every op, value and variable a mesh; what nothing decides goes to `default_mesh`. An op runs where its
// annotated result is, else with its forward op, else with its weight or largest operand, else with its first user.
void Place(Graph& graph, const Topology& topology, int default_mesh);

// The same for the main program of a pipeline, whose annotations name the whole mesh. What descends from the cut k runs
// in stage k + 1 or later. A variable that several stages use, such as a tied weight, belongs to the first of them.
void PlaceInStages(Graph& graph, const Topology& topology);

}  // namespace tandem::partitioner

#endif  // DISTRIBUTED_PARTITIONER_PLACEMENT_H_
