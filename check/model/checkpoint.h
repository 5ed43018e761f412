// Moves variables between a rank's scope and their whole, stored form.
#ifndef CHECK_MODEL_CHECKPOINT_H_
#define CHECK_MODEL_CHECKPOINT_H_

#include <string>
#include <vector>

#include "check/model/checkpoint_files.h"
#include "check/model/shard.h"
#include "tandem/executor.h"

namespace tandem::harness {

// Puts this rank's shards of a checkpoint into the scope, and takes their initialisation out of `compiled`'s
// startup program. docs/command-line.md says which variables of `original` the checkpoint must have, and how its names
// may differ. `pattern` is a path that may hold "{rank}". Returns the name of a tensor that the model has no use for,
// or "".
std::string LoadCheckpoint(const std::string& pattern, const Module& original, const Module& compiled,
                           const Scope& scope);

// Gives the name of a variable that the main program has made NaN or, if it is trainable, infinite. Otherwise gives "".
std::string FindDiverged(const Module& compiled, const std::vector<Shard>& variables);

std::vector<Shard> VariableShards(const Module& compiled, const Scope& scope);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_CHECKPOINT_H_
