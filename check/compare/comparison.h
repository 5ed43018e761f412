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

  bool is_of_sharding() const { return job.task == Task::kCompareSharding; }
  // Makes `step` the current one of both sides.
  std::optional<Fault> Prepare(int64_t step);
  // Takes the tested side's current step, on each schedule.
  std::optional<Fault> StepTested(const Tensors& variables, Tensors& results);
};

// Compares everything, and starts both sides of each step from one state.
std::optional<Fault> CompareInLockstep(Comparison& comparison);

// Compares the outputs alone, while each side keeps its own state.
std::optional<Fault> CompareTrajectories(Comparison& comparison, const Aligner& align);

// The programs in which a fault showed. A tapped program is the main one with its gradients fetched too.
enum class FaultSite : uint8_t { kStartup, kUntapped, kTapped };

// Completes the blame with the first value that differs at the current step, and the programs round it. If none does,
// or `searches` is false, it blames the result in which the fault shows.
void BlameOp(Comparison& comparison, FaultSite site, bool searches, Fault& fault);

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_COMPARISON_H_
