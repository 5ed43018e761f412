// A model and its feeds in memory, where they can be generated and edited.
#ifndef CHECK_MODEL_CASE_H_
#define CHECK_MODEL_CASE_H_

#include <functional>
#include <vector>

#include "check/model/model_source.h"

namespace tandem::harness {

struct Case {
  Request options;
  // There is one global module, or one for each rank, with its shardings and training applied. The options give the
  // number of ranks. With no module, the model is the one that the options name, or the workers' own.
  std::vector<Module> modules = {};
  // The feeds of the modules, by rank and step. One rank's serve all, and the steps wrap round.
  std::vector<std::vector<Attrs>> feeds = {};
};

// Loads the job's model and feeds. `load` gives a rank's model. The options are the job's, with the seed and the ranks
// settled, and without all that the modules and feeds already contain.
Case LoadCase(const Job& job, const std::function<LoadedModel(int rank)>& load);

// Gives the verdict on a case. With `blames`, it also finds the pass and the op at fault, which takes more runs.
using CaseChecker = std::function<CheckResult(const Case&, bool blames)>;

}  // namespace tandem::harness

#endif  // CHECK_MODEL_CASE_H_
