// Telling a bug from rounding. docs/verdicts.md gives the rule, and the reason for each part of it.
#ifndef TESTING_HARNESS_JUDGE_REFEREE_H_
#define TESTING_HARNESS_JUDGE_REFEREE_H_

#include <functional>

#include "tandem/pass.h"
#include "testing/harness/judge/ledger.h"
#include "testing/harness/judge/subject.h"

namespace tandem::harness::judge {

// One side of a comparison.
struct Party {
  Subject& subject;
  // What it gave. Both sides' shards lie where those of the side with the passes do.
  const Tensors& results;
  // The same run again in another form, with the shards where the side has them.
  std::function<Tensors(Variation)> rerun;
};

// Its error is 0 if the two are identical. Otherwise it is their distance if `measures`, and some positive number if
// not.
ErrorPoint ExactPoint(const Tensor& off, const Tensor& on, bool measures);

// All ranks make the same calls.
class Referee {
 public:
  Referee(Peers& peers, Ledger& ledger, const Trial& trial) : peers_(peers), ledger_(ledger), trial_(trial) {}

  Numerics numerics() const { return numerics_; }
  // The loosest that has been asked for holds.
  void Allow(Numerics numerics) { numerics_ = std::max(numerics_, numerics); }

  // Whether the ranks' needs together fit in memory. If not, it notes that the verdict does without `what`.
  bool Fits(int64_t own_bytes, const std::string& what);
  // Decides once whether there is room for float64 runs.
  void PlanMemory(int64_t own_bytes);

  // A point for each result. `weights` has the old values, as the side with the passes holds them, of those that an
  // optimizer has updated from gradients that could not be compared.
  Points Measure(const Party& off, const Party& on, const Tensors& weights = {});

  // Compares `actual` with what the update `subject` makes of the inputs, which hold the gradients of `actual`'s side.
  // It gives the expected results too.
  Points MeasureUpdate(Subject& subject, const Tensors& inputs, const Tensors& actual, const Keys& weights,
                       Tensors& expected);

 private:
  class Measurement;

  bool CanWiden(Subject& subject);

  Peers& peers_;
  Ledger& ledger_;
  const Trial& trial_;
  Numerics numerics_ = Numerics::kExact;
  std::optional<bool> has_room_;
};

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_REFEREE_H_
