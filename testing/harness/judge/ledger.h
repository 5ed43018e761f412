// The record of a comparison, and the checks that need no further run.
#ifndef TESTING_HARNESS_JUDGE_LEDGER_H_
#define TESTING_HARNESS_JUDGE_LEDGER_H_

#include <optional>
#include <string>
#include <vector>

#include "testing/harness/judge/peers.h"
#include "testing/harness/judge/trial.h"

namespace tandem::harness::judge {

struct Fault {
  std::string message;
  // The result in which it shows.
  std::string key;
  Blame blame;
  Verdict verdict = Verdict::kDifferent;
  std::optional<ErrorPoint> point = {};
};

inline auto Fields(Fault& f) { return std::tie(f.message, f.key, f.blame, f.verdict, f.point); }

// By key.
using Points = std::map<std::string, ErrorPoint>;

// Notes the shard's worst element.
void SetWorstElement(const Shard& off, const Shard& on, int64_t position, Blame& blame);

// All ranks make the same calls, and get the same faults.
class Ledger {
 public:
  Ledger(Peers& peers, const Trial& trial) : peers_(peers), trial_(trial) {}

  // What follows is about this step of this program of the side with the passes. The startup program is step -1.
  void Begin(int64_t step, Program on, const Keys& gradients = {});

  // Moves `off` to where the shards of `on` lie, once their names and types are seen to agree.
  std::optional<Fault> Align(Tensors& off, const Tensors& on);
  // Takes the points down. `on` is at fault where one is over its bound.
  std::optional<Fault> Settle(const Points& points, const Tensors& off, const Tensors& on);
  std::optional<Fault> ApplyFixedRule(const Tensors& off, const Tensors& on);
  // Copies that are equal in `off` must be equal in `on`. Ranks that are written apart may differ in their outputs.
  std::optional<Fault> CompareReplicas(const Tensors& off, const Tensors& on, bool is_global);
  // Two runs of one program from one state.
  std::optional<Fault> CompareSchedules(const Tensors& first, const Tensors& again, int schedule);

  // Counts what has been compared.
  void Count(const Tensors& off, const Tensors& on);
  void Note(const std::string& note);
  // Why a comparison that finds no fault has shown nothing.
  void Doubt(const std::string& reason);

  // Of all ranks.
  CheckResult Close(const std::optional<Fault>& fault, int64_t steps);

 private:
  std::optional<Fault> Agree(const std::optional<Fault>& own);
  Fault FaultIn(const std::string& key, const std::string& description) const;
  std::string DescribeElements(const Shard& off, const Shard& on, Differences found, Blame& blame) const;
  std::optional<Fault> FindMisfit(const Tensors& off, const Tensors& on);
  void Record(const std::string& key, ErrorPoint point);
  // Outputs come before gradients, and those before variables.
  int Precedence(const std::string& key) const;
  std::string Describe(const std::string& key) const;
  std::string Without() const;
  std::string With() const;

  Peers& peers_;
  const Trial& trial_;
  int64_t step_ = -1;
  Keys gradients_;
  Program program_;
  // For each result, its op's name and the result's place in the program.
  std::map<std::string, std::pair<std::string, int>> producers_;

  std::map<int64_t, ErrorPoint> by_step_;
  std::map<std::string, std::pair<int, ErrorPoint>> by_key_;
  // Outputs, gradients and variables.
  std::vector<std::string> compared_[3];
  Keys counted_;
  bool has_elements_ = false;
  bool bit_exact_ = true;
  std::vector<std::string> notes_;
  std::string doubt_;
};

}  // namespace tandem::harness::judge

#endif  // TESTING_HARNESS_JUDGE_LEDGER_H_
