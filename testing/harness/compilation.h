// From a job to one rank's compiled program, as a run, a check and `tandem opt` all need it.
#ifndef TESTING_HARNESS_COMPILATION_H_
#define TESTING_HARNESS_COMPILATION_H_

#include <functional>
#include <string>
#include <vector>

#include "tandem/compile.h"
#include "testing/harness/model_source.h"

namespace tandem::harness {

// What the pass manager makes of the lists of passes.
struct Pipeline {
  // Sentences on the passes that it moved or dropped.
  std::vector<std::string> notices;
  // The names of those of the user's `passes` that it dropped.
  std::vector<std::string> dropped;
};

// Expands -O, and leaves in the job's two lists the passes that will run, in their order. -O joins the base passes,
// unless `tests_optimize` and there are no others to test. Throws for a bad pass and for an unsolved conflict.
Pipeline SettlePasses(Job& job, bool tests_optimize);

void AddBasePasses(const std::vector<std::string>& passes, Job& job);

// The model called `name`, with the data of `first`.
LoadedModel OtherModel(Job job, const std::string& name, int rank, const LoadedModel& first);

// The model that the job holds in memory, if any, and otherwise as LoadModel.
LoadedModel ModelOfJob(const Job& job, int rank, const Model& own);

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds);

// The fetches that another rank may have instead.
std::vector<std::string> AbsentFetches(const Job& job, const Module& module);

// With no fetches, everything that is read counts. The executor has the last word; this only makes it a usage error.
void RequireFed(const Job& job, const Module& module, const Attrs& feeds);

// Feeds of equal signatures share a compilation.
std::string ShapeSignature(const Attrs& feeds);

// A rank of a pipeline has only some of the model's inputs.
Attrs FeedsFor(Program program, const Attrs& feeds);

// Whether a pass's error is about a value that the user gave it. A pass says so by starting with "the option 'NAME'".
bool RefusesOption(std::string_view message);

// Whether a compilation's error came from a pass that was asked for, and so is no fault of the input.
bool IsPassFault(const Error& error);

// What a worker is doing, which decides how an error is to be taken.
struct Progress {
  std::function<void(const std::string& phase)> announce;
  // Takes what PassPrinting asks for.
  std::function<void(const std::string& text)> print;
  bool reading_input = true;
  int64_t step = -1;
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_COMPILATION_H_
