// What comes of a launch, a run and a check.
#ifndef TESTING_HARNESS_RESULTS_H_
#define TESTING_HARNESS_RESULTS_H_

#include <optional>
#include <string>
#include <vector>

#include "tandem/attr.h"
#include "testing/harness/options.h"

namespace tandem::harness {

struct LaunchResult {
  bool ok = true;
  // On failure: the rank that failed first, its error or signal, and where the logs are.
  std::string message;
  int failed_rank = -1;
  Code code = Code::kInternal;
  // Whether the options or input files were at fault, not the run.
  bool bad_input = false;
  // The step that failed, if it was one.
  int64_t failed_step = -1;
};

struct RunResult : LaunchResult {
  int64_t seed = 0;
  // The slowest rank's time for each step, and the largest rank's memory.
  std::vector<double> step_seconds;
  int64_t peak_rss_bytes = 0;
  // By step, the fetched values of one element, as numbers.
  std::vector<Attrs> scalars;
  // By step, the fetched values, whole. Where ranks hold different copies, the first keeps the name, and the others are
  // "NAME@rankR". The command line keeps only the last step's, and neither of the next two fields.
  std::vector<Attrs> outputs;
  // By rank and step, as each rank fetched them.
  std::vector<std::vector<Attrs>> rank_outputs;
  // After the last step, whole.
  Attrs variables;
};

// Where the two sides first part. Empty and -1 stand for unknown.
struct Blame {
  std::string pass;
  std::string op;
  std::string tensor;
  int rank = -1;
  int64_t step = -1;
};

struct CheckResult {
  Verdict verdict = Verdict::kSame;
  // For people: why, and what to look at.
  std::string message;
  int64_t seed = 0;
  // Whether every compared value was equal bit for bit.
  bool bit_exact = false;
  std::optional<Blame> blame;
};

inline const char* ToString(Verdict verdict) {
  constexpr const char* kNames[] = {"same", "different", "failed", "untested"};
  return kNames[static_cast<int>(verdict)];
}

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_RESULTS_H_
