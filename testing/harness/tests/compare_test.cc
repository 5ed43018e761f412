#include "testing/harness/compare.h"

#include <gmock/gmock.h>

#include <cmath>

namespace tandem::harness {
namespace {

std::string Differences(const Tensor& off, const Tensor& on, Tolerance tolerance = {}) {
  const auto mismatch = Comparer(tolerance).Compare({{"y", off, {}, {}}}, {{"y", on, {}, {}}});
  return mismatch ? mismatch->description : "";
}

bool Agree(double off, double on, Tolerance tolerance = {}) {
  return Differences(Tensor::Of<double>({}, {off}), Tensor::Of<double>({}, {on}), tolerance).empty();
}

TEST(Compare, TheBoundIsRelativeToTheSideWithThePasses) {
  EXPECT_TRUE(Agree(1, 2, {0.5, 0}));
  EXPECT_FALSE(Agree(2, 1, {0.5, 0}));
  EXPECT_TRUE(Agree(2, 1, {0.5, 0.5}));
  EXPECT_TRUE(Agree(1.0000099, 1));
  EXPECT_FALSE(Agree(1.0000101, 1));
  EXPECT_TRUE(Agree(0.9e-8, 0));
  EXPECT_FALSE(Agree(1.1e-8, 0));
}

TEST(Compare, NanAndInfinity) {
  EXPECT_FALSE(Agree(NAN, NAN));
  EXPECT_TRUE(Agree(NAN, NAN, {.equal_nan = true}));
  EXPECT_FALSE(Agree(NAN, 1, {.equal_nan = true}));
  EXPECT_TRUE(Agree(INFINITY, INFINITY));
  EXPECT_FALSE(Agree(-INFINITY, INFINITY));
  EXPECT_FALSE(Agree(1e300, INFINITY));
  EXPECT_FALSE(Agree(INFINITY, 1e300));
}

TEST(Compare, LargeIntegersAreNotRounded) {
  EXPECT_NE(Differences(Tensor::Of<int64_t>({}, {INT64_MAX}), Tensor::Of<int64_t>({}, {INT64_MAX - 1}), {0, 0}), "");
}

TEST(Compare, ShowsTheWorstElementWithBothValues) {
  EXPECT_THAT(Differences(Tensor::Of<float>({2, 2}, {1, 2, 3, 4}), Tensor::Of<float>({2, 2}, {1.5, 2, 7, 4})),
              ::testing::StartsWith("2 of 4 elements differ; the worst is at [1,0]: 3 without the passes, 7 with"));
}

TEST(Compare, AnOutputMustBeOnBothSidesOrOnNeither) {
  const Shard y{"y", Tensor(), {}, {}};
  EXPECT_FALSE(Comparer({}).Compare({}, {}));
  EXPECT_TRUE(Comparer({}).Compare({y}, {}));
  EXPECT_TRUE(Comparer({}).Compare({}, {y}));
}

}  // namespace
}  // namespace tandem::harness
