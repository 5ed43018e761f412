#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using testing::HasSubstr;

Tensor State(int64_t seed = 5, int64_t step = 1) { return Tensor::Of<int64_t>({2}, {seed, step}); }

Attrs Draws(const Shape& shape, Attrs attrs = {}) {
  attrs.set("shape", shape);
  if (!attrs.has("dtype")) attrs.set("dtype", "f32");
  if (!attrs.has("key")) attrs.set("key", 0);
  return attrs;
}

Attrs Shard(const Shape& whole, const Shape& offsets) { return {{"global_shape", whole}, {"offsets", offsets}}; }

TEST(RandomTest, GivesPhiloxsPublishedAnswerForZeros) {
  const Tensor numbers = RunOp("random_uniform", {State(0, 0)}, Draws({4}));
  EXPECT_EQ(numbers.values(), (std::vector<double>{0x6627e8p-24, 0xe169c5p-24, 0xbc57acp-24, 0x9b00dbp-24}));
}

TEST(RandomTest, SeedStepAndKeyEachChangeTheNumbers) {
  const Tensor numbers = RunOp("random_uniform", {State(5, 1)}, Draws({8}));
  EXPECT_EQ(RunOp("random_uniform", {State(5, 1)}, Draws({8})), numbers);
  EXPECT_NE(RunOp("random_uniform", {State(6, 1)}, Draws({8})), numbers);
  EXPECT_NE(RunOp("random_uniform", {State(5 + (int64_t{1} << 32), 1)}, Draws({8})), numbers);
  EXPECT_NE(RunOp("random_uniform", {State(5, 2)}, Draws({8})), numbers);
  EXPECT_NE(RunOp("random_uniform", {State(5, 1)}, Draws({8}, {{"key", 1}})), numbers);
}

TEST(RandomTest, AShardIsItsPartOfTheWhole) {
  const Shape whole = {3, 5, 7};
  const std::pair<Shape, Shape> shards[] = {
      {{1, 0, 0}, {2, 5, 7}}, {{0, 2, 3}, {3, 2, 3}}, {{0, 0, 6}, {3, 5, 1}}, {{3, 0, 0}, {0, 5, 7}}};
  const Tensor x = RunOp("random_uniform", {State(1)}, Draws(whole, {{"low", 1}, {"high", 2}}));
  for (const auto& [offsets, shape] : shards) {
    for (const char* op : {"random_uniform", "random_normal"}) {
      EXPECT_EQ(RunOp(op, {State()}, Draws(shape, Shard(whole, offsets))),
                RunOp(op, {State()}, Draws(whole)).Block(offsets, shape));
    }
    EXPECT_EQ(RunOp("dropout", {x.Block(offsets, shape), State()},
                    {{"rate", 0.5}, {"key", 0}, {"global_shape", whole}, {"offsets", offsets}}),
              RunOp("dropout", {x, State()}, {{"rate", 0.5}, {"key", 0}}).Block(offsets, shape));
  }
}

TEST(RandomTest, TheCounterCarriesIntoItsHighWord) {
  constexpr int64_t kCarry = int64_t{4} << 32;
  const auto from = [](int64_t first, int64_t count) {
    return RunOp("random_uniform", {State()}, Draws({count}, Shard({2 * kCarry}, {first})));
  };
  EXPECT_EQ(from(kCarry - 4, 8).Block({4}, {4}), from(kCarry, 4));
  EXPECT_NE(from(kCarry, 4), from(0, 4));
}

TEST(RandomTest, EveryPrecisionDrawsTheSameNumbers) {
  for (const char* op : {"random_uniform", "random_normal"}) {
    EXPECT_EQ(RunOp(op, {State()}, Draws({9}, {{"dtype", "f64"}})).values(), RunOp(op, {State()}, Draws({9})).values());
  }
}

TEST(RandomTest, RoundingNeverReachesTheUpperBound) {
  for (const char* dtype : {"bf16", "f16"}) {
    const Tensor numbers = RunOp("random_uniform", {State()}, Draws({20'000}, {{"dtype", dtype}}));
    EXPECT_THAT(std::ranges::max(numbers.values()), testing::AllOf(testing::Lt(1), testing::Gt(0.99)));
  }
  EXPECT_EQ(RunOp("random_uniform", {State()}, Draws({}, {{"low", 2}, {"high", 2}})).at(0), 2);
}

TEST(RandomTest, NormalNumbersHaveTheRightMoments) {
  constexpr int64_t kCount = 200'000;
  double moments[5] = {};
  for (const double z : RunOp("random_normal", {State()}, Draws({kCount})).values()) {
    for (int power = 1; power <= 4; ++power) moments[power] += std::pow(z, power) / kCount;
  }
  // Four standard errors each.
  EXPECT_NEAR(moments[1], 0, 4 * std::sqrt(1.0 / kCount));
  EXPECT_NEAR(moments[2], 1, 4 * std::sqrt(2.0 / kCount));
  EXPECT_NEAR(moments[3], 0, 4 * std::sqrt(15.0 / kCount));
  EXPECT_NEAR(moments[4], 3, 4 * std::sqrt(96.0 / kCount));
}

TEST(RandomTest, ARateOfOneDropsEverything) {
  const Tensor x = Tensor::Of<float>({2}, {1, INFINITY});
  EXPECT_EQ(RunOp("dropout", {x, State()}, {{"rate", 1}, {"key", 0}}), Tensor::Zeros(x.type()));
}

TEST(RandomTest, RefusesBadAttributes) {
  EXPECT_THAT(InferTypes("random_uniform", {"i64[2]"}, Draws({2}, {{"low", 2}})), HasSubstr("in order"));
  EXPECT_THAT(InferTypes("random_normal", {"i64[2]"}, Draws({2}, {{"stddev", -1}})), HasSubstr("not negative"));
  EXPECT_THAT(InferTypes("random_normal", {"i64[2]"}, Draws({2}, {{"dtype", "i32"}})), HasSubstr("floating-point"));
  EXPECT_THAT(InferTypes("random_normal", {"i64[2]"}, Draws({2}, {{"key", -1}})), HasSubstr("'key'"));
  EXPECT_THAT(InferTypes("random_normal", {"i64[1]"}, Draws({2})), HasSubstr("must be i64[2]"));
  EXPECT_THAT(InferTypes("dropout", {"f32[?]", "i64[2]"}, {{"rate", 1.5}, {"key", 0}}), HasSubstr("from 0 to 1"));
}

}  // namespace
}  // namespace tandem
