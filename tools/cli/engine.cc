#include "tools/cli/engine.h"

#include <unistd.h>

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

// A batch script has the variables of its allocation's first task, and so has the shell of `salloc` or `srun --pty`,
// though nothing has started this command in the other tasks.
bool IsOneOfSlurmsTasks() {
  const std::string_view step = Text("SLURM_STEP_ID");
  if (step.empty()) return Text("ENVIRONMENT") != "BATCH";
  // Slurm numbers its special steps from -1 down, and prints those with or without a sign.
  int32_t number = -1;
  std::from_chars(step.begin(), step.end(), number);
  const bool is_typed =
      !Text("SLURM_PTY_PORT").empty() && isatty(STDIN_FILENO) != 0 && Text("SLURM_TASK_PID") != Str(getpid());
  return number >= 0 && !is_typed;
}

}  // namespace

std::optional<harness::Engine> DetectEngine() {
  if (!Text("TANDEM_IGNORE_LAUNCHER").empty()) return std::nullopt;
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
    if (engine.name == "Slurm" && !IsOneOfSlurmsTasks()) break;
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
