#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using testing::HasSubstr;

Attrs Fill(const Shape& shape, const Attr& value) { return {{"shape", shape}, {"dtype", "i64"}, {"value", value}}; }

Attrs IotaShard(const Shape& offsets) {
  return {{"shape", Shape{2, 1}}, {"dtype", "i32"}, {"axis", 0}, {"global_shape", Shape{5, 4}}, {"offsets", offsets}};
}

TEST(CreationTest, RefusesBadAttributes) {
  EXPECT_THAT(InferTypes("fill_constant", {}, Fill({-1, 2}, 0)), HasSubstr("negative or unknown"));
  EXPECT_THAT(InferTypes("fill_constant", {}, Fill({INT64_MAX, 2}, 0)), HasSubstr("too many elements"));
  EXPECT_THAT(InferTypes("fill_constant", {}, Fill({2}, "one")), HasSubstr("expected a number"));
  EXPECT_THAT(InferTypes("fill_constant", {}, Fill({2}, {})), HasSubstr("'value' is missing"));
  EXPECT_THAT(InferTypes("iota", {}, {{"shape", Shape{}}, {"dtype", "i32"}, {"axis", 0}}), HasSubstr("out of range"));
  EXPECT_THAT(InferTypes("iota", {}, IotaShard({4, 0})), HasSubstr("does not lie inside"));
  EXPECT_THAT(InferTypes("iota", {}, IotaShard({0})), HasSubstr("does not lie inside"));
}

TEST(CreationTest, FillsWithEveryBitOfAnInteger) {
  EXPECT_EQ(RunOp("fill_constant", {}, Fill({1}, INT64_MAX - 1)), Tensor::Of<int64_t>({1}, {INT64_MAX - 1}));
}

TEST(CreationTest, AShardOfAnIotaCountsFromItsOffset) {
  EXPECT_EQ(DescribeRule("iota", {}, IotaShard({3, 2})), " -> [a,b] positional");
  EXPECT_EQ(RunOp("iota", {}, IotaShard({3, 2})), Tensor::Of<int32_t>({2, 1}, {3, 4}));
}

}  // namespace
}  // namespace tandem
