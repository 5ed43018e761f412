// The gradient of a result that all members of a group share, in a program that is written per rank.
//
// The job has one loss. If that depends on the result directly, every member computes the same, whole gradient. If it
// does so through another collective of the group, each member computes only its own addend, and these are summed.
#ifndef PLUGINS_PASSES_DIFFERENTIATE_REPLICAS_H_
#define PLUGINS_PASSES_DIFFERENTIATE_REPLICAS_H_

#include <set>

#include "tandem/op_definition.h"

namespace tandem {

// The groups, by ring_id, through whose collectives the loss depends on a value.
struct Crossings {
  std::set<int> on_some_path;
  std::set<int> on_every_path;
  // Whether some path stays on this rank, and whether some path goes through a message.
  bool has_own_path = true;
  bool has_message = false;

  void AddOtherPaths(const Crossings& other);
  // Extends every path back over the op.
  void Cross(Op op);
};

// Whether the op gives the same result to several ranks.
bool Replicates(Op op);

// Builds the whole gradient of such an op's result from this rank's. Throws, or builds a check that fails when the
// program runs, if the loss is not the same on all members.
Value WholeGradient(Op op, Value gradient, const Crossings& crossings, bool is_needed_here);

// Whether this rank's paths show that the loss is one number for all members of the group.
bool Covers(const Crossings& crossings, const Module& module, int ring_id);

// Fails with `problem`, and advises a loss that has no such doubt in it.
[[noreturn]] void RefuseAmbiguousLoss(const char* problem);

void AddAssertOp(Registrar& registrar);

}  // namespace tandem

#endif  // PLUGINS_PASSES_DIFFERENTIATE_REPLICAS_H_
