// Finds and reads the files of a checkpoint, which is one file, an index of shards, or a folder that holds either.
#ifndef CHECK_MODEL_CHECKPOINT_FILES_H_
#define CHECK_MODEL_CHECKPOINT_FILES_H_

#include <string>
#include <vector>

#include "io/tensor_file.h"

namespace tandem::harness {

inline constexpr int kCheckpointFormat = 1;

// What a checkpoint says beside its tensors.
struct CheckpointFacts {
  // How far the run that wrote it had come. Another tool's file has no seed, which is -1 here, and no steps.
  int64_t seed = -1;
  int64_t steps = 0;
  // The model's architecture, as in Hugging Face's config.json. It is empty if that is unknown.
  Attrs config = {};
};
// Throws if the checkpoint is of a newer format.
CheckpointFacts InspectCheckpoint(const std::string& path);
Attrs CheckpointMetadata(const CheckpointFacts& facts);

// Gives the tensors of all shards, and the metadata of the first.
io::TensorFile ReadCheckpoint(const std::string& path);

struct CheckpointFiles {
  std::vector<std::string> shards;
  // The index and the config.json, where there are any.
  std::vector<std::string> others;
};
CheckpointFiles FindCheckpointFiles(const std::string& path);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_CHECKPOINT_FILES_H_
