// Tells a bug from rounding. docs/verdicts.md gives the rule, and the reason for each part of it.
#ifndef CHECK_COMPARE_ERROR_BOUNDS_H_
#define CHECK_COMPARE_ERROR_BOUNDS_H_

#include <functional>

#include "check/compare/findings.h"
#include "check/compare/program_variants.h"
#include "tandem/pass.h"

namespace tandem::harness::compare {

// What one side gave, and how to run it again.
struct SideResults {
  ProgramVariants& variants;
  // Both sides' shards lie where those of the tested side do.
  const Tensors& results;
  // This repeats the run in another form, with the shards where the side has them.
  std::function<Tensors(Variation)> rerun;
};

// The point's error is 0 if the two are identical. Otherwise it is their distance if `measures`, and some positive
// number if not.
ErrorPoint ExactPoint(const Tensor& reference, const Tensor& tested, bool measures);

// All ranks make the same calls.
class ErrorBounds {
 public:
  ErrorBounds(Peers& peers, Findings& findings, const Job& job) : peers_(peers), findings_(findings), job_(job) {}

  Numerics numerics() const { return numerics_; }
  // The loosest claim that has been allowed holds.
  void Allow(Numerics numerics) { numerics_ = std::max(numerics_, numerics); }

  // Whether the ranks' needs together fit in memory. If not, it notes that the verdict does without `what`.
  bool Fits(int64_t own_bytes, const std::string& what);
  // Decides once whether there is room for float64 runs.
  void PlanMemory(int64_t own_bytes);

  // Gives a point for each result. `weights` has the old values, as the tested side holds them, of those that an
  // optimizer has updated from gradients that could not be compared.
  Points Measure(const SideResults& reference, const SideResults& tested, const Tensors& weights = {});

  // Compares `actual` with what the update `variants` makes of the inputs, which hold the gradients of `actual`'s side.
  // It gives the expected results too.
  Points MeasureUpdate(ProgramVariants& variants, const Tensors& inputs, const Tensors& actual, const Keys& weights,
                       Tensors& expected);

 private:
  class Measurement;

  bool CanWiden(ProgramVariants& variants);

  Peers& peers_;
  Findings& findings_;
  const Job& job_;
  Numerics numerics_ = Numerics::kExact;
  std::optional<bool> has_room_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_ERROR_BOUNDS_H_
