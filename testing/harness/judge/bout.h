// What the parts of a comparison share, and the ways to carry one out.
#ifndef TESTING_HARNESS_JUDGE_BOUT_H_
#define TESTING_HARNESS_JUDGE_BOUT_H_

#include <optional>

#include "testing/harness/judge/referee.h"
#include "testing/harness/judge/side.h"

namespace tandem::harness::judge {

struct Bout {
  const Trial& trial;
  Peers& peers;
  Ledger& ledger;
  Referee& referee;
  Side& off;
  Side& on;
  // Each side's variables, at the start of the current step.
  Tensors off_state = {};
  Tensors on_state = {};
  // The keys under which the tapped programs give gradients.
  Keys gradients = {};

  // Makes `step` the current one of both sides.
  std::optional<Fault> Prepare(int64_t step);
  // Takes the current step with the passes, on each schedule.
  std::optional<Fault> StepOn(const Tensors& variables, Tensors& results);
};

// Compares everything, starting both sides of each step from one state.
std::optional<Fault> CompareInLockstep(Bout& bout);

// Compares the outputs alone, with each side going its own way.
std::optional<Fault> CompareTrajectories(Bout& bout, const Alignment& align);

// Which programs a fault showed in.
enum class Scene : uint8_t { kStartup, kUntapped, kTapped };

// Completes the blame with the first value that differs at the current step, and the programs round it. If none does,
// or `searches` is false, that is the result in which the fault shows.
void Localise(Bout& bout, Scene scene, bool searches, Fault& fault);

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_BOUT_H_
