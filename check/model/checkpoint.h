// Moves variables between a rank's scope and their whole, stored form.
#ifndef CHECK_MODEL_CHECKPOINT_H_
#define CHECK_MODEL_CHECKPOINT_H_

#include <string>
#include <vector>

#include "check/model/shard.h"
#include "tandem/executor.h"

namespace tandem::harness {

inline constexpr int kCheckpointFormat = 1;

// How far the run that wrote a checkpoint had come. Another tool's file has no seed, which is -1 here, and no steps.
struct CheckpointFacts {
  int64_t seed = -1;
  int64_t steps = 0;
};
// Throws if the file is of a newer format.
CheckpointFacts InspectCheckpoint(const std::string& path);
Attrs CheckpointMetadata(const CheckpointFacts& facts);

// Puts this rank's shards into the scope, and takes their initialisation out of `compiled`'s startup program. The file
// must have every trainable variable of `original`; other state that it lacks starts fresh. Names may differ by a
// leading "transformer.", as Hugging Face's do. `pattern` is a path that may hold "{rank}".
void LoadCheckpoint(const std::string& pattern, const Module& original, const Module& compiled, const Scope& scope);

std::vector<Shard> VariableShards(const Module& compiled, const Scope& scope);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_CHECKPOINT_H_
