// Checks ops' sharding rules and distributed implementations against the unsharded ops. For ops of your own:
//
//   RuleChecker checker;
//   EXPECT_THAT(checker.Check({.name = "swish", .inputs = {{.shape = {3, 5}}}, .build = BuildSwish}), IsEmpty());
//
// The test's `data` needs your plugin and //testing/conformance/sharding:runtime_plugins.
#ifndef TESTING_CONFORMANCE_SHARDING_RULE_CHECKER_H_
#define TESTING_CONFORMANCE_SHARDING_RULE_CHECKER_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "testing/conformance/ops/op_case.h"
#include "testing/conformance/sharding/thread_ranks.h"

namespace tandem {

class RuleChecker {
 public:
  // An op is tried on 2, 3 and 2x2 ranks: under every sharding of each operand and result with the rest left to
  // completion, with each of its linear sets partial, and under every combination of its operands' shardings. Where
  // there are more than `max_combinations` of those, that many are drawn.
  explicit RuleChecker(int max_combinations = 256) : max_combinations_(max_combinations) {}

  // Leaves all but every `count`-th op to other checkers, so that `count` of them can share the work. They must get
  // the same cases in the same order, and each `index` from 0 to count - 1. UncheckedOps speaks for them all.
  void CheckOnlyPart(int index, int count) {
    part_index_ = index;
    part_count_ = count;
  }

  // Checks each op of the case and of its gradient on the operands that it has there, unless an op of the same name,
  // rule and attributes has been checked. Gives a line for each op and mesh that goes wrong. `expect` is not used.
  std::vector<std::string> Check(const OpCase& op_case);

  // The registered ops that have a sharding rule, but were in no case so far.
  std::vector<std::string> UncheckedOps() const;
  int64_t trial_count() const { return trial_count_; }

 private:
  void CheckOp(Op op, const std::vector<Tensor>& operands, std::vector<std::string>& problems);

  int max_combinations_;
  int part_index_ = 0;
  int part_count_ = 1;
  std::map<int, ThreadRanks> ranks_;
  std::set<std::string> checked_kinds_;
  std::set<std::string> checked_ops_;
  int64_t trial_count_ = 0;
};

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_SHARDING_RULE_CHECKER_H_
