// Finds out whether mpirun, Slurm or torchrun started this process as one of several.
#ifndef TOOLS_CLI_ENGINE_H_
#define TOOLS_CLI_ENGINE_H_

#include <optional>

#include "check/launch/cluster.h"

namespace tandem::cli {

// Reads the environment. Gives nothing if there is no engine, or only one rank.
std::optional<harness::Engine> DetectEngine();

}  // namespace tandem::cli

#endif  // TOOLS_CLI_ENGINE_H_
