// Finds out whether mpirun, Slurm or torchrun started this process as one of several.
#ifndef TESTING_HARNESS_ENGINE_H_
#define TESTING_HARNESS_ENGINE_H_

#include <optional>
#include <string>

namespace tandem::harness {

struct Engine {
  // "mpirun", "Slurm" or "torchrun".
  std::string name;
  int rank;
  int size;
  // The same on all ranks, and fit for a file's name. It tells jobs that run at one time apart, but may be used again.
  std::string job;
};

// From the environment. Nothing if there is no engine, or only one rank.
std::optional<Engine> DetectEngine();

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_ENGINE_H_
