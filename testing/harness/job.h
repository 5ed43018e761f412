// What the launcher tells its workers.
#ifndef TESTING_HARNESS_JOB_H_
#define TESTING_HARNESS_JOB_H_

#include <string>
#include <vector>

#include "tandem/executor.h"
#include "tandem/sharding.h"
#include "testing/harness/options.h"
#include "testing/harness/placement.h"

namespace tandem::harness {

struct Job {
  RunOptions options;

  // What the options and the environment come to.
  int world_size = 1;
  int64_t seed = 0;
  // The steps that a loaded checkpoint has been through, so that its data go on where they stopped.
  int64_t first_step = 0;
  Placement placement = {};
  bool sequential = false;
  std::string statistics_file = {};

  // Whether the outcomes hold a profile even if no file is to.
  bool records_timeline = false;
  // A model to run in place of the job's, on the data of the job's.
  std::string against = {};
  bool keep_variables = false;
  // Whether a model file that is given no feed gets seeded inputs.
  bool draws_feeds = false;
  // The pipeline that `options.passes` are merged into.
  std::vector<std::string> base_passes = {};
  // A model in memory, in place of the one that the options name: one global module or one a rank, in binary form.
  std::vector<std::string> modules = {};
  // Its feeds by rank and step. One rank's serve all.
  std::vector<std::vector<Attrs>> feeds = {};
  // If not empty, the workers compare two sides, as this judge::Trial says.
  Attrs trial = {};
  // For whoever starts the workers.
  Attrs extra = {};

  // Checks the options, and settles the rest. `has_own_model` says that the options need not name a model.
  static Job Resolve(const RunOptions& options, bool has_own_model);
  Attrs ToAttrs() const;
  static Job FromAttrs(const Attrs& fields);

  ExecutorOptions ExecutorOptionsFor(int rank, const std::string& rendezvous) const;
};

// The mesh that the options name, if any.
std::optional<Mesh> MeshOf(const LaunchOptions& options);

// Replaces "{rank}".
std::string ForRank(const std::string& path, int rank);
inline bool IsPerRank(const std::string& path) { return path.find("{rank}") != std::string::npos; }

// Whether an environment variable is set to something other than "", 0, false, no or off.
bool EnvironmentFlag(const char* name);

// The keys of a checkpoint's metadata.
inline constexpr const char* kSeedKey = "tandem.seed";
inline constexpr const char* kStepsKey = "tandem.steps";

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_JOB_H_
