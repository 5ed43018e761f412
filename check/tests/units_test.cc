// The parts of a verdict that need no worker.
#include <gmock/gmock.h>

#include <cmath>

#include "check/compare/tensors.h"
#include "check/messages/job.h"
#include "check/messages/wire.h"
#include "check/report/cost.h"
#include "check/report/ir_text.h"
#include "testing/support/matchers.h"

namespace tandem::harness::compare {
namespace {

Tensor Doubles(const std::vector<double>& values) { return Tensor::Of<double>({std::ssize(values)}, values); }

bool Agree(double off, double on, Tolerance tolerance = {}) {
  return CompareWithin(Doubles({off}), Doubles({on}), tolerance).count == 0;
}

TEST(Messages, KeepEveryKindOfFieldOnTheWire) {
  Job job{.task = Task::kCompareSharding, .found = CheckResult{.blame = Blame{.element = Shape{}, .off = INFINITY}}};
  job.request.device = "";
  job.request.seed = 0;
  job.request.model = std::string("\xFF\0", 2);
  job.request.batches = {{{{"x", Doubles({1, 2})}}, {}}};
  job.found->off.op_counts = {{"add", 2}};
  const auto copy = Parse<Job>(Serialize(job));
  EXPECT_EQ(internal::MessageToAttr(copy), internal::MessageToAttr(job));
  EXPECT_EQ(copy.request.device, "");
  EXPECT_EQ(copy.found.value().blame.value().element, Shape{});
  EXPECT_EQ(Parse<Job>(Serialize(Job())).request.seed, std::nullopt);
}

TEST(FixedRule, TheBoundIsRelativeToTheSideWithThePasses) {
  EXPECT_TRUE(Agree(1, 2, {0.5, 0}));
  EXPECT_FALSE(Agree(2, 1, {0.5, 0}));
  EXPECT_TRUE(Agree(2, 1, {0.5, 0.5}));
  EXPECT_TRUE(Agree(1.0000099, 1));
  EXPECT_FALSE(Agree(1.0000101, 1));
  EXPECT_TRUE(Agree(0.9e-8, 0));
  EXPECT_FALSE(Agree(1.1e-8, 0));
}

TEST(FixedRule, NanAndInfinity) {
  EXPECT_FALSE(Agree(NAN, NAN));
  EXPECT_TRUE(Agree(NAN, NAN, {.equal_nan = true}));
  EXPECT_FALSE(Agree(NAN, 1, {.equal_nan = true}));
  EXPECT_TRUE(Agree(INFINITY, INFINITY));
  EXPECT_FALSE(Agree(-INFINITY, INFINITY));
  EXPECT_FALSE(Agree(1e300, INFINITY));
  EXPECT_FALSE(Agree(INFINITY, 1e300));
}

TEST(FixedRule, FindsTheWorstElement) {
  const FixedComparison found = CompareWithin(Doubles({1, 2, 3, 4}), Doubles({1.5, 2, 7, 4}), {});
  EXPECT_EQ(found.count, 2);
  EXPECT_EQ(found.worst, 2);
  EXPECT_EQ(found.error, 4);
}

TEST(Tensors, LargeIntegersAreNotRounded) {
  const Tensor most = Tensor::Of<int64_t>({}, {INT64_MAX});
  const Tensor less = Tensor::Of<int64_t>({}, {INT64_MAX - 1});
  EXPECT_EQ(CompareWithin(most, less, {0, 0}).count, 1);
  EXPECT_EQ(FindDifferences(most, less).count, 1);
  EXPECT_GT(Distance(most, less, most), 0);
}

TEST(Tensors, AnyNanIsIdenticalButZerosHaveSigns) {
  EXPECT_TRUE(Identical(Doubles({NAN, 1}), Doubles({-NAN, 1})));
  EXPECT_FALSE(Identical(Doubles({NAN, 0.0}), Doubles({-NAN, -0.0})));
}

TEST(Tensors, ADistanceLeavesOutOnlyWhatItIsToldTo) {
  const Tensor zeros = Doubles({0, 0, 0});
  EXPECT_EQ(Distance(Doubles({3, 100, 4}), zeros, zeros, {1, 100}), 5);
  EXPECT_EQ(Distance(Doubles({0, 100, 4}), zeros, zeros, {1, 99}), 100);
  EXPECT_EQ(Distance(Doubles({3, INFINITY, 4}), zeros, zeros), INFINITY);
  EXPECT_EQ(Distance(Doubles({3, INFINITY, 4}), zeros, Doubles({0, INFINITY, 0})), 5);
  EXPECT_EQ(Distance(Doubles({1e300, 0, 0}), zeros, zeros), 1e300);
}

TEST(Tensors, JitterKeepsCopiesEqualAndWholeNumbersWhole) {
  const std::vector<double> moved = Jittered(Doubles({0.3, 7, 0.3}), 1e-3, 1).values();
  EXPECT_THAT(moved, ::testing::ElementsAre(::testing::DoubleNear(0.3, 3e-4), 7, moved[0]));
  EXPECT_NE(moved[0], 0.3);
  EXPECT_NE(Jittered(Doubles({0.3}), 1e-3, 2).at(0), moved[0]);
}

TEST(DiffLines, KeepsWhatStaysInOrder) {
  std::string text;
  for (const DiffLine& line : DiffLines("}\na\nb\nc\nd\n}\n", "}\nb\nx\nd\na\n}\n")) text += line.mark + line.text;
  EXPECT_EQ(text, " }-a b-c+x d+a }");
}

TEST(CostAssertion, ComparesWithANumberOrWithTheOtherSide) {
  const auto holds = [](const char* text) { return !CostAssertion(text).Violation({.ops = 10}, {.ops = 5}); };
  for (const char* text : {"ops<=5", "ops == 5", "ops<off", "ops<=0.5*off", "ops>4"}) EXPECT_TRUE(holds(text)) << text;
  for (const char* text : {"ops<5", "ops>=off", "ops<0.5*off", "ops==4"}) EXPECT_FALSE(holds(text)) << text;
  for (const char* text : {"ops", "ops<=", "<=4", "ops=<4", "ops<nan", "step_seconds<1"}) {
    EXPECT_THAT([&] { holds(text); }, FailsWith(Code::kInvalidArgument, "cannot assert")) << text;
  }
}

}  // namespace
}  // namespace tandem::harness::compare
