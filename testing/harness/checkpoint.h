// Moving variables between a rank's scope and their whole, stored form.
#ifndef TESTING_HARNESS_CHECKPOINT_H_
#define TESTING_HARNESS_CHECKPOINT_H_

#include <string>
#include <vector>

#include "tandem/executor.h"
#include "testing/harness/records.h"

namespace tandem::harness {

// In a checkpoint's metadata. A file without it, such as another tool's, is read as format 1.
inline constexpr const char* kCheckpointFormatKey = "tandem.format";
inline constexpr int kCheckpointFormat = 1;

// Puts this rank's shards into the scope, and takes their initialisation out of `compiled`'s startup program. The file
// must have every trainable variable of `original`; other state that it lacks starts fresh. Names may differ by a
// leading "transformer.", as Hugging Face's do. `pattern` is a path that may hold "{rank}".
void LoadCheckpoint(const std::string& pattern, const Module& original, const Module& compiled, const Scope& scope);

// `layout` is the value or variable that `tensor` is this rank's part of.
Shard MakeShard(std::string name, Tensor tensor, Value layout);

std::vector<Shard> VariableShards(const Module& compiled, const Scope& scope);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_CHECKPOINT_H_
