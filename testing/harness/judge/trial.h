// What the launcher asks of the workers in a comparison, and what they answer.
#ifndef TESTING_HARNESS_JUDGE_TRIAL_H_
#define TESTING_HARNESS_JUDGE_TRIAL_H_

#include <string>
#include <vector>

#include "testing/harness/packing.h"

namespace tandem::harness::judge {

// The job gives the side with the passes. The other side has only its base passes.
struct Trial {
  // Compares the sharded program with the unsharded one, in place of the passes off and on.
  bool is_of_sharding = false;
  // As in CheckOptions.
  bool measured = true;
  Tolerance tolerance;
  std::string against;
  Attrs on_arguments;
  int64_t on_steps = 0;
  int schedules = 1;
  int64_t memory = 0;

  bool uses_float64 = true;
  // Whether to look for the first value that differs.
  bool localises = true;
  bool keeps_programs = false;
};

inline auto Fields(Trial& t) {
  return std::tie(t.is_of_sharding, t.measured, t.tolerance, t.against, t.on_arguments, t.on_steps, t.schedules,
                  t.memory, t.uses_float64, t.localises, t.keeps_programs);
}

// Rank 0's outcome holds it, for all ranks. The verdict takes no account of idle passes.
struct Ruling {
  CheckResult result;
  // Positions among the job's passes: those that changed some rank's program, and those that did so inexactly.
  std::vector<int> changing;
  std::vector<int> inexact;
  // Whether the model is global and has a mesh, so that it can be compared with its unsharded run.
  bool is_sharded = false;
};

inline auto Fields(Ruling& r) { return std::tie(r.result, r.changing, r.inexact, r.is_sharded); }

// The ends of the workers' phases, from which the launcher tells whose fault a failure is.
inline constexpr const char* kOffPhase = " without the passes";
inline constexpr const char* kOnPhase = " with the passes";
inline constexpr const char* kUnshardedPhase = " unsharded";
inline constexpr const char* kWidePhase = " in float64";
inline std::string PassPhase(const std::string& pass) { return "compiling, in the pass " + pass; }

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_TRIAL_H_
