// Tells a bug from rounding. docs/verdicts.md gives the rule, and the reason for each part of it.
#ifndef CHECK_COMPARE_ERROR_BOUNDS_H_
#define CHECK_COMPARE_ERROR_BOUNDS_H_

#include <functional>
#include <map>

#include "check/compare/findings.h"
#include "check/compare/program_variants.h"
#include "check/model/options.h"

namespace tandem::harness::compare {

// What one side gave, and how to run it again.
struct SideResults {
  ProgramVariants& variants;
  // Both sides' shards lie where those of the tested side do.
  const Tensors& results;
  // This repeats the run in another form, with the shards where the side has them.
  std::function<Tensors(const Variation&)> rerun;
};

// Gives an error of 0 for identical tensors. Otherwise it gives their distance or, without `computes_distance`, any
// positive number.
ErrorPoint ExactPoint(const Tensor& reference, const Tensor& tested, bool computes_distance);

// A step of an optimizer, to be held against what the reference side's update makes of the same gradients.
struct Update {
  // The reference side's state and feeds, with the tested side's gradients.
  const Tensors& inputs;
  const Tensors& actual;
  // The keys of the trainable variables.
  const Keys& weights;
  // If the tested side's update has values of 16 bits, `narrow` says so, and `wide` has its results in float64.
  bool is_narrow = false;
  Tensors wide = {};
};

// All ranks make the same calls.
class ErrorBounds {
 public:
  ErrorBounds(Peers& peers, Findings& findings, const Job& job);

  const Claim& claim() const { return claim_; }
  bool is_exact() const { return claim_.numerics == Numerics::kExact; }
  bool lowers_precision() const { return claim_.numerics == Numerics::kLowersPrecision; }
  // Loosens the claim to this one, unless the request has set it. It never tightens it.
  void Allow(const Claim& claim);
  // Names the variables that hold the same numbers on both sides.
  void ShareVariables(Keys keys) { shared_variables_ = std::move(keys); }

  // While this is on, the tested side's numbers may leave the range of their types, so only its meaning is judged.
  void ExcuseRange(bool excuses) { excuses_range_ = excuses; }

  // Whether the ranks' needs together fit in memory. If not, it notes that the verdict does without `what`.
  bool Fits(int64_t own_bytes, const std::string& what);
  // Decides once whether there is room for float64 runs.
  void PlanMemory(int64_t own_bytes);
  // Whether the program can run in float64. If not, it notes why.
  bool CanWiden(ProgramVariants& variants);

  // Gives a point for each result. For results that an optimizer has updated from gradients that were not compared,
  // `weights` has their values before the step. Of the results `overflowed`, only the meaning is judged.
  Points Measure(const SideResults& reference, const SideResults& tested, const Tensors& weights = {},
                 const Keys& overflowed = {});

  // Gives a point for each result of `variants`, which is part of the reference side's update, and those results.
  Points MeasureUpdate(ProgramVariants& variants, const Update& update, Tensors& expected);

 private:
  class Measurement;

  // A situation is more extreme than what the user gave, so a few samples say less of its noise. Its bounds are this
  // many times as wide.
  double slack() const { return findings_.is_lenient() ? 4 : 1; }

  // A result's norm in the given situation, and its noise there as a share of that.
  struct GivenFigures {
    double norm = 0;
    double relative_noise = 0x1p-20;
  };

  Peers& peers_;
  Findings& findings_;
  const Job& job_;
  Claim claim_;
  Keys shared_variables_;
  bool excuses_range_ = false;
  std::map<std::string, GivenFigures> given_;
  std::optional<bool> has_room_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_ERROR_BOUNDS_H_
