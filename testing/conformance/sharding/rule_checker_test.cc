#include "testing/conformance/sharding/rule_checker.h"

#include <gmock/gmock.h>

#include <string>

#include "testing/conformance/sharding/shardings.h"

namespace tandem {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

OpCase CaseOf(const std::string& op) {
  return {.name = "planted",
          .inputs = {{.shape = {3, 5}}},
          .build = [op](const CaseGraph& x) { return x.program.Create(op, x.inputs).results(); },
          .expect = nullptr,
          .check_gradient = false};
}

TEST(RuleChecker, PassesARightRuleAndKnowsWhatItHasNotSeen) {
  RuleChecker checker;
  EXPECT_THAT(checker.UncheckedOps(), Contains("planted.right"));
  EXPECT_THAT(checker.Check(CaseOf("planted.right")), IsEmpty());
  EXPECT_THAT(checker.UncheckedOps(), AllOf(Not(Contains("planted.right")), Contains("planted.local_mean")));
}

TEST(RuleChecker, CatchesEachWrongRuleOnEveryMesh) {
  RuleChecker checker;
  for (const char* fault :
       {"constant_once_a_rank", "local_row", "local_position", "local_mean", "summed_maxima", "swapped_factors"}) {
    const std::string op = Str("planted.", fault);
    EXPECT_THAT(checker.Check(CaseOf(op)), AllOf(SizeIs(3), Each(HasSubstr(op))));
  }
}

TEST(RuleChecker, NamesTheShardingThatFails) {
  EXPECT_THAT(RuleChecker().Check(CaseOf("planted.constant_once_a_rank")), Contains(HasSubstr("(m[_,_] sum(x))")));
}

TEST(AllShardings, HasEachAxisUnusedPartialOrAnywhere) {
  EXPECT_THAT(AllShardings(Mesh::Of("m", {{"x", 3}}), 2, false), SizeIs(3));
  // Four roles for each axis, and a second order where both are on one dimension.
  EXPECT_THAT(AllShardings(Mesh::Of("m", {{"x", 2}, {"y", 2}}), 2, true), SizeIs(4 * 4 + 2));
}

}  // namespace
}  // namespace tandem
