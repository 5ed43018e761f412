// Reads the parts of a request that are written as text.
#ifndef CHECK_MODEL_OPTIONS_H_
#define CHECK_MODEL_OPTIONS_H_

#include <optional>
#include <string>
#include <utility>

#include "check/messages/job.h"
#include "tandem/check.h"
#include "tandem/pass.h"
#include "tandem/sharding.h"

namespace tandem::harness {

// The mesh that the options name, if any.
std::optional<Mesh> MeshOf(const LaunchOptions& options);

// The two parts of "NAME:OPTIONS".
std::pair<std::string, std::string> SplitSpec(const std::string& spec);

// A path with "{rank}" in it names a file for each rank.
inline bool IsPerRank(const std::string& path) { return path.find("{rank}") != std::string::npos; }
std::string ForRank(const std::string& path, int rank);
// Counts the files that such a path names, from rank 0 on. It gives at least 1.
int CountRankFiles(const std::string& path);

// What the tested side promises of its results.
struct Claim {
  // This is the loosest of its passes' promises, apart from an approximation.
  Numerics numerics = Numerics::kExact;
  // The share of its norm by which a result may be off on top of that.
  double approximation = 0;
};
// Reads the option `numerics`. Gives nothing if that is empty.
std::optional<Claim> ClaimOf(const Request& request);

// The kinds of situation beside the given one, in the order in which they are reported.
inline constexpr const char* kSituationKinds[] = {"aged", "large", "edges", "thresholds", "sizes"};
// Whether the request asks for this kind of situation. Throws if it names an unknown one.
bool WantsSituations(const Request& request, const std::string& kind);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_OPTIONS_H_
