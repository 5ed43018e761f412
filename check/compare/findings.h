// Keeps what a comparison has found, and makes the checks that need no further run.
#ifndef CHECK_COMPARE_FINDINGS_H_
#define CHECK_COMPARE_FINDINGS_H_

#include <optional>
#include <string>
#include <vector>

#include "check/compare/peers.h"
#include "check/messages/job.h"

namespace tandem::harness::compare {

// The error and the bound of each result, by key.
using Points = std::map<std::string, ErrorPoint>;

// Notes the shard's worst element.
void SetWorstElement(const Shard& reference, const Shard& tested, int64_t position, Blame& blame);

// All ranks make the same calls, and get the same faults.
class Findings {
 public:
  Findings(Peers& peers, const Job& job) : peers_(peers), job_(job), is_lenient_(job.request.is_situation) {}

  // Later findings belong to this situation. If it `is_lenient`, a result counts only where it is meaningful.
  void EnterSituation(const std::string& name, bool is_lenient);
  bool is_lenient() const { return is_lenient_; }
  // These two are of all ranks. The first says whether any result of the current situation has been finite.
  bool HasFiniteResults() { return peers_.Any(has_finite_results_); }
  bool IsBitExact() { return !peers_.Any(!bit_exact_); }

  // Sets the step and the tested program to which later findings refer. The startup program is step -1.
  void Begin(int64_t step, Program tested, const Keys& gradients = {});

  // Moves `reference` to where the shards of `tested` lie, once their names and types are seen to agree.
  std::optional<Fault> Align(Tensors& reference, const Tensors& tested);
  // Records the points. The tested side is at fault where one is over its bound.
  std::optional<Fault> ApplyBounds(const Points& points, const Tensors& reference, const Tensors& tested);
  std::optional<Fault> ApplyFixedRule(const Tensors& reference, const Tensors& tested);
  // Copies that are equal in `reference` must be equal in `tested`. Ranks that are written apart may differ in their
  // outputs.
  std::optional<Fault> CompareReplicas(const Tensors& reference, const Tensors& tested, bool is_global);
  // Two runs of one program from one state must be identical.
  std::optional<Fault> CompareSchedules(const Tensors& first, const Tensors& again, int schedule);

  // Gives every rank the most telling of the ranks' faults.
  std::optional<Fault> Agree(const std::optional<Fault>& own);

  // Counts what has been compared.
  void Count(const Tensors& reference, const Tensors& tested);
  void Note(const std::string& note);
  // Says why the comparison shows nothing, even if it finds no fault.
  void MarkUntested(const std::string& reason);

  // Merges the findings of all ranks into a verdict.
  CheckResult Conclude(const std::optional<Fault>& fault, int64_t steps);

 private:
  Fault FaultIn(const std::string& key, const std::string& description) const;
  std::string DescribeElements(const Shard& reference, const Shard& tested, Differences found, Blame& blame) const;
  std::optional<Fault> FindShapeMismatch(const Tensors& reference, const Tensors& tested);
  std::optional<Fault> FindLostOutput(const Tensors& reference, const Tensors& tested);
  // Completes the point with its place, and keeps it if it is among the worst.
  ErrorPoint Record(const std::string& key, ErrorPoint point);
  // Outputs come before gradients, and those before variables.
  int Precedence(const std::string& key) const;
  std::string Describe(const std::string& key) const;
  // A message uses these words for the reference side and for the tested side.
  std::string Without() const;
  std::string With() const;

  Peers& peers_;
  const Job& job_;
  bool is_lenient_;
  std::string situation_;
  bool has_finite_results_ = false;
  // The point that is nearest to its bound in all the other situations.
  ErrorPoint worst_in_situations_;
  int64_t step_ = -1;
  Keys gradients_;
  Program program_;
  // For each result, its op's name and the result's place in the program.
  std::map<std::string, std::pair<std::string, int>> producers_;

  std::map<int64_t, ErrorPoint> by_step_;
  std::map<std::string, std::pair<int, ErrorPoint>> by_key_;
  // The keys of the outputs, the gradients and the variables that have been compared.
  std::vector<std::string> compared_[3];
  Keys counted_;
  bool has_elements_ = false;
  bool bit_exact_ = true;
  std::vector<std::string> notes_;
  std::string why_untested_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_FINDINGS_H_
