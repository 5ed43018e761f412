// Takes a job's model to one rank's compiled program, for a run, a check and `tandem opt` alike.
#ifndef CHECK_MODEL_COMPILATION_H_
#define CHECK_MODEL_COMPILATION_H_

#include <functional>
#include <string>
#include <vector>

#include "check/model/model_source.h"
#include "tandem/compile.h"

namespace tandem::harness {

// What the pass manager makes of the lists of passes.
struct Pipeline {
  // A sentence for each pass that it moved or dropped.
  std::vector<std::string> notices;
  // The names of those of the user's `passes` that it dropped.
  std::vector<std::string> dropped;
};

// Expands -O, and leaves in the job's two lists the passes that will run, in their order. -O joins the base passes,
// unless `tests_optimize` and there are no others to test. Throws for a bad pass and for an unsolved conflict.
Pipeline SettlePasses(Job& job, bool tests_optimize);

// Merges the passes into the job's base passes, in the order in which they will run.
void AddBasePasses(const std::vector<std::string>& passes, Job& job);

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds);

// The fetches that this rank's own program lacks, and that another rank's may have.
std::vector<std::string> AbsentFetches(const Job& job, const Module& module);

// The fault of a fetch that no rank has.
[[noreturn]] void FailToFetch(const std::string& name);

// Throws if an input is used but not fed. The executor would refuse that too, but not as bad input.
void RequireFed(const Job& job, const Module& module, const Attrs& feeds);

// Feeds with equal signatures share a compilation.
std::string ShapeSignature(const Attrs& feeds);

// Keeps the feeds that the program takes. A rank of a pipeline has only some of the model's inputs.
Attrs FeedsFor(Program program, const Attrs& feeds);

// Whether a pass refuses a value that the user gave it. A pass says so by starting its error with "the option 'NAME'".
// This is the one place where the checker reads the text of an error.
bool RefusesOption(const PassError& error);

// Whether an error of a compilation is the fault of a pass that was asked for, and not of the input.
bool IsPassFault(const Error& error);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_COMPILATION_H_
