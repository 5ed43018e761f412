// Reads the parts of a request that are written as text.
#ifndef CHECK_MODEL_OPTIONS_H_
#define CHECK_MODEL_OPTIONS_H_

#include <optional>
#include <string>
#include <utility>

#include "check/messages/job.h"
#include "tandem/check.h"
#include "tandem/sharding.h"

namespace tandem::harness {

// The mesh that the options name, if any.
std::optional<Mesh> MeshOf(const LaunchOptions& options);

// The two parts of "NAME:OPTIONS".
std::pair<std::string, std::string> SplitSpec(const std::string& spec);

// A path with "{rank}" in it names a file for each rank.
inline bool IsPerRank(const std::string& path) { return path.find("{rank}") != std::string::npos; }
std::string ForRank(const std::string& path, int rank);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_OPTIONS_H_
