// What the parts of a comparison share, and the ways to carry one out.
#ifndef CHECK_COMPARE_COMPARISON_H_
#define CHECK_COMPARE_COMPARISON_H_

#include <optional>

#include "check/compare/compare.h"
#include "check/compare/error_bounds.h"
#include "check/compare/side.h"

namespace tandem::harness::compare {

struct Comparison {
  const Job& job;
  Peers& peers;
  Findings& findings;
  ErrorBounds& bounds;
  Side& reference;
  Side& tested;
  // Each side's variables, at the start of the current step.
  Tensors reference_state = {};
  Tensors tested_state = {};
  // The keys under which the tapped programs give gradients.
  Keys gradients = {};
  // The variables of the reference side, and those that hold the same numbers on both sides, on any rank.
  Keys reference_variables = {};
  Keys shared_variables = {};
  // The variables and gradients that stand for different things on the two sides, and so are not compared.
  Keys unmatched = {};
  // Whether one checkpoint could serve both sides, so that situations may change the variables.
  bool varies_state = true;
  // The memory of the temporaries in a step of the reference side.
  int64_t step_bytes = 0;
  // What the comparison has to tell beside its findings.
  ComparisonResult summary = {};
  std::vector<Shard> exported = {};

  bool is_of_sharding() const { return job.task == Task::kCompareSharding; }
  // False if another tool may have folded the variables that never change into its rewrite. All ranks must call it.
  bool HoldsForAnyWeights();
  // Makes `step` the current one of both sides.
  std::optional<Fault> Prepare(int64_t step);
  // Takes the tested side's current step, on each schedule.
  std::optional<Fault> StepTested(const Tensors& variables, Tensors& results);
};

// Compares everything, and starts both sides of each step from one state.
std::optional<Fault> CompareInLockstep(Comparison& comparison);

// Compares the sides in the other situations, once they have agreed in the given one. `start` has the variables as they
// were before the first step, for each side. `compare_step` compares the current step, and goes on to the next state.
struct StartingState {
  Tensors reference;
  Tensors tested;
};
std::optional<Fault> CompareInSituations(Comparison& comparison, const StartingState& start,
                                         const std::function<std::optional<Fault>(bool checks_kernels)>& compare_step);
// Keeps no more of the current state than CompareInSituations will need.
StartingState StartOf(const Comparison& comparison);

// Compares the outputs alone, while each side keeps its own state.
std::optional<Fault> CompareTrajectories(Comparison& comparison, const Aligner& align);

// The programs in which a fault showed.
enum class FaultSite : uint8_t { kStartup, kUntapped, kTapped };

// Completes the blame with the first value that differs at the current step, and the programs round it. If none does,
// or `searches` is false, it blames the result in which the fault shows.
void BlameOp(Comparison& comparison, FaultSite site, bool searches, Fault& fault);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_COMPARISON_H_
