// Runs the rule checker on every standard op.
#include <gmock/gmock.h>

#include <iostream>
#include <string>
#include <vector>

#include "tandem/plugin.h"
#include "testing/conformance/sharding/rule_checker.h"

namespace tandem {
namespace {

using ::testing::IsEmpty;

// The ops are checked in parts, which Bazel runs side by side.
constexpr int kParts = 4;
class ShardingRulesPart : public ::testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, ShardingRulesPart, ::testing::Range(0, kParts));

TEST_P(ShardingRulesPart, GivesWhatTheUnshardedOpsGive) {
  RuleChecker checker;
  checker.CheckOnlyPart(GetParam(), kParts);
  for (const OpCase& op_case : AllOpCases()) {
    if (op_case.large) continue;
    EXPECT_THAT(checker.Check(op_case), IsEmpty()) << "in the case " << op_case.name;
  }
  EXPECT_THAT(checker.UncheckedOps(), IsEmpty()) << "add a case to the op's family";
  std::cout << checker.trial_count() << " shardings were tried\n";
}

// An op with neither would run replicated. Those with effects are for programs that are written per rank.
TEST(ShardingRules, ExistForEveryOpThatHasAKernelAndNoDecomposition) {
  std::vector<std::string> lacking;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != TDM_INTERFACE_OP) continue;
    const auto has = [](const char* interface, const std::string& name) { return FindEntry<void>(interface, name); };
    const auto flags = GetEntry<TdmOpDefinition>(TDM_INTERFACE_OP, entry.name).flags;
    if ((flags & (TDM_OP_COMMUNICATES | TDM_OP_HAS_EFFECT)) == 0 && has(TDM_INTERFACE_KERNEL, "cpu:" + entry.name) &&
        !has(TDM_INTERFACE_SHARDING_RULE, entry.name) && !has(TDM_INTERFACE_DECOMPOSITION, entry.name)) {
      lacking.push_back(entry.name);
    }
  }
  EXPECT_THAT(lacking, IsEmpty());
}

}  // namespace
}  // namespace tandem
