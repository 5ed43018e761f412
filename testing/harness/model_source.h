// One rank's model, from a file, the zoo or C++, with the mesh, shardings and training that the options ask for.
#ifndef TESTING_HARNESS_MODEL_SOURCE_H_
#define TESTING_HARNESS_MODEL_SOURCE_H_

#include <functional>
#include <string>
#include <utility>

#include "testing/harness/job.h"

namespace tandem::harness {

struct LoadedModel {
  Module module;
  // The model's own data for a step, by input name. Null if it has none.
  std::function<Attrs(int64_t step)> batch;
};

// `own` is used if it has a `build`, and otherwise the model that the options name.
LoadedModel LoadModel(const Job& job, int rank, const Model& own);

bool IsModelFile(const std::string& model);
// Whether an importer reads the file, going by its extension.
bool IsImported(const std::string& path);

struct ModelFileFacts {
  // Going by its attributes, meshes and groups, or by how many files "{rank}" matches.
  int ranks;
  // -1 if it names none.
  int64_t seed;
};
ModelFileFacts InspectModelFile(const std::string& path);

// Whether the module is for one rank, and so is not partitioned.
bool IsWrittenPerRank(const Module& module);

// The `input` ops, in order.
std::vector<Op> InputsOf(Program program);

// The two parts of "NAME:OPTIONS".
std::pair<std::string, std::string> SplitSpec(const std::string& spec);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_MODEL_SOURCE_H_
