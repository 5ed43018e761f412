// What comes of a launch, a run and a check.
#ifndef TESTING_HARNESS_RESULTS_H_
#define TESTING_HARNESS_RESULTS_H_

#include <map>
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
  // What the failed rank last said it was doing, and the signal that ended it, if any.
  std::string phase = {};
  int signal = 0;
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
  // A pass's name. It is "partition" if the sharded program differs from the unsharded one.
  std::string pass;
  // The name of the op, such as "all_reduce", that gives the value `tensor`.
  std::string op;
  std::string tensor;
  int rank = -1;
  int64_t step = -1;
  // The op's source line and scope path.
  std::string location = {};
  std::string scope = {};
  // The index of the worst element in the whole tensor, and its two values.
  std::optional<Shape> element = {};
  double off = 0;
  double on = 0;
  // A few lines round the value, before the pass and after it.
  std::string ir_before = {};
  std::string ir_after = {};
};

// How far one tensor was from its reference, and how far it might be. Both are L2 norms, or, under the fixed rule, of
// the worst element. A bound of 0 asks for equality.
struct ErrorPoint {
  std::string name;
  // The op that gives it.
  std::string op;
  int rank = -1;
  int64_t step = -1;
  double error = 0;
  double bound = 0;
  // The bound's name in docs/verdicts.md: exact, fixed, meaning, kernels, precision, optimizer, and so on.
  std::string test = {};

  // Above 1 is a fault.
  double share() const { return error == 0 ? 0 : error / bound; }
};

// What a step takes. Each figure is the largest of any rank's.
struct Cost {
  // Without inputs, outputs, reads, assignments and constants.
  int64_t ops = 0;
  // All ops that communicate.
  int64_t collectives = 0;
  // As a ring would send them.
  int64_t bytes_sent = 0;
  // Variables and temporaries.
  int64_t peak_bytes = 0;
  // The fastest step's. It is 0 if the side did not run.
  double step_seconds = 0;
  std::map<std::string, int64_t> op_counts = {};

  int64_t count(const std::string& op) const { return op_counts.contains(op) ? op_counts.at(op) : 0; }
};

// A folder that replays a fault, and the smallest case that still shows it.
struct Reproduction {
  std::string folder;
  int64_t ops = 0;
  std::string smallest = {};
  int64_t smallest_ops = 0;
  int smallest_ranks = 0;
};

struct CheckResult {
  Verdict verdict = Verdict::kSame;
  // For people: why, and what to look at.
  std::string message;
  int64_t seed = 0;
  // Whether every compared value was equal bit for bit.
  bool bit_exact = false;
  std::optional<Blame> blame;

  // "exact", "measured" or "fixed".
  std::string rule = {};
  // The tensor that came closest to its bound, or went furthest over it.
  std::optional<ErrorPoint> margin = {};
  // The same against the unsharded run, if there was one.
  std::optional<ErrorPoint> unsharded = {};
  // The same for each step, and for each tensor in the program's order.
  std::vector<ErrorPoint> by_step = {};
  std::vector<ErrorPoint> by_op = {};
  // What was moved, dropped or done without.
  std::vector<std::string> notes = {};
  // The names of the passes under test that changed some rank's program.
  std::vector<std::string> changed_passes = {};

  Cost off = {};
  Cost on = {};
  // A sentence for each of CheckOptions::asserts that does not hold.
  std::vector<std::string> unmet = {};
  std::optional<Reproduction> reproduction = {};

  // Only for a report: the programs of the blamed rank or rank 0, and by rank the events of Executor::TakeProfile.
  std::string ir_before = {};
  std::string ir_after = {};
  std::vector<std::vector<Attrs>> timeline_off = {};
  std::vector<std::vector<Attrs>> timeline_on = {};
};

inline bool IsFault(const CheckResult& result) {
  return result.verdict == Verdict::kDifferent || result.verdict == Verdict::kFailed;
}

inline const char* ToString(Verdict verdict) {
  constexpr const char* kNames[] = {"same", "different", "failed", "untested"};
  return kNames[static_cast<int>(verdict)];
}

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_RESULTS_H_
