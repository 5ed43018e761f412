// Works out which variables of another tool's rewrite stand for which of the model's.
#ifndef CHECK_COMPARE_PARTNERS_H_
#define CHECK_COMPARE_PARTNERS_H_

#include "check/compare/comparison.h"

namespace tandem::harness::compare {

// If one side holds in shards what the other holds whole under the same name, this marks where each shard lies, as the
// partitioner would have. It gives copies of the modules that it changes. All ranks must call it.
void MarkShards(Module& reference, Module& tested, Peers& peers);

// Each set has the variables of all ranks.
struct Partners {
  // They have the same name and whole shape on both sides, and start equal.
  Keys matched = {};
  // The other variables that the reference side updates, and those that the tested side does.
  Keys reference_only = {};
  Keys tested_only = {};
  // Whether a name stands for different things on the two sides.
  bool has_clash = false;
};
// Both sides must have started.
Partners MatchVariables(Comparison& comparison);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_PARTNERS_H_
