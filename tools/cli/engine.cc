#include "tools/cli/engine.h"

#include <charconv>
#include <cstdlib>
#include <functional>

#include "tandem/error.h"

namespace tandem::cli {
namespace {

struct Variables {
  const char* engine;
  const char* rank;
  const char* size;
  std::vector<const char*> job;
};

std::string_view Text(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

int Number(const char* variable) {
  const std::string_view text = Text(variable);
  int number = -1;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  Require(error == std::errc() && end == text.end() && number >= 0, variable, " must be a whole number, not '", text,
          "'");
  return number;
}

// A batch script has the variables of its allocation's first task, though nothing has started the others.
bool IsBatchScript() { return Text("ENVIRONMENT") == "BATCH" && Text("SLURM_STEP_ID").empty(); }

}  // namespace

std::optional<harness::Engine> DetectEngine() {
  // An engine that may run inside another comes before it.
  const Variables engines[] = {
      {"torchrun", "RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}},
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
      {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
      {"Slurm", "SLURM_PROCID", "SLURM_NTASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
  };
  for (const Variables& variables : engines) {
    if (Text(variables.rank).empty() || Text(variables.size).empty()) continue;
    harness::Engine engine{variables.engine, Number(variables.rank), Number(variables.size), ""};
    if (engine.name == "Slurm" && IsBatchScript()) break;
    Require(engine.rank < engine.size, variables.rank, " is ", engine.rank, ", but must be below ", variables.size,
            ", which is ", engine.size);
    if (engine.size == 1) break;
    std::string identity = Str(engine.name, engine.size);
    for (const char* variable : variables.job) identity += Str("/", Text(variable));
    engine.job = Str(std::hash<std::string>()(identity));
    return engine;
  }
  return std::nullopt;
}

}  // namespace tandem::cli
