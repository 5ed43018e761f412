// Loads one rank's model from a file, memory, the zoo or C++, with the mesh, shardings and training that the request
// asks for.
#ifndef CHECK_MODEL_MODEL_SOURCE_H_
#define CHECK_MODEL_MODEL_SOURCE_H_

#include <functional>
#include <string>
#include <vector>

#include "check/model/options.h"

namespace tandem::harness {

struct LoadedModel {
  Module module;
  // Gives the model's own data for a step, by input name. It is null if the model has none.
  std::function<Attrs(int64_t step)> batch;
};

// Fills an empty module with a model that the worker's own program brings, and gives that model's `batch`.
using ModelBuilder = std::function<decltype(LoadedModel::batch)(const Module& module, const Attrs& arguments)>;

// The request's modules come first, then `own`, and then the model that the request names.
LoadedModel LoadModel(const Job& job, int rank, const ModelBuilder& own = nullptr);

// Whether the sides of a check differ only by their passes.
inline bool IsOneModel(const Request& request) { return request.against.empty() && request.on_arguments.empty(); }

// Loads the tested side's model, if that is not `reference` itself.
LoadedModel LoadTestedModel(Job job, int rank, const ModelBuilder& own, const LoadedModel& reference);

// Whether the request's model is a file or lies in memory, and so is not one of the zoo's.
bool IsStoredModel(const RunOptions& options);
// Whether the zoo model of `spec`, such as "gpt:size=tiny", has an option of this name.
bool TakesOption(const std::string& spec, std::string_view name);
// The name of the importer that reads the request's model, or "" if it is in one of Tandem's own forms.
std::string ImporterOf(const RunOptions& options);

// What the launcher must know of a stored model before it can start the workers.
struct ModelFacts {
  // The model's attributes, meshes and groups give the ranks, or else the number of files that "{rank}" matches.
  int ranks = 1;
  // It is -1 if the model names none.
  int64_t seed = -1;
  bool has_mesh = false;
};
ModelFacts InspectModel(const RunOptions& options);

// Whether the module is for one rank, and so is not partitioned.
bool IsWrittenPerRank(const Module& module);

// A variable's own name, and then the others that it has as a tied weight.
std::vector<std::string> NamesOf(Value variable);

// The program's `input` ops, in order.
std::vector<Op> InputsOf(Program program);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_MODEL_SOURCE_H_
