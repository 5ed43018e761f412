#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using testing::HasSubstr;

Attrs Over(const Shape& axes, bool keep_dims = false) { return {{"axes", axes}, {"keep_dims", keep_dims}}; }

Tensor Filled(const Type& type, double value) {
  return RunOp("fill_constant", {}, {{"shape", type.shape}, {"dtype", type.dtype}, {"value", value}});
}

TEST(ReduceTest, UnknownDimensionsPassThrough) {
  EXPECT_EQ(InferTypes("reduce_sum", {"f32[?,?,3]"}, Over({1})), "f32[?,3]");
  EXPECT_EQ(InferTypes("reduce_mean", {"f32[?,?,3]"}, Over({1}, /*keep_dims=*/true)), "f32[?,1,3]");
}

TEST(ReduceTest, RefusesBadOperands) {
  EXPECT_THAT(InferTypes("reduce_sum", {"f32[2,3]"}, Over({2})), HasSubstr("axis 2 is out of range"));
  EXPECT_THAT(InferTypes("reduce_max", {"f32[2,3]"}, Over({1, -1})), HasSubstr("names axis 1 twice"));
  EXPECT_THAT(InferTypes("reduce_sum", {"bool[2]"}, Over({0})), HasSubstr("cannot sum bool"));
  EXPECT_THAT(InferTypes("reduce_mean", {"i32[2]"}, Over({0})), HasSubstr("floating-point"));
}

TEST(ReduceTest, ShardingRules) {
  EXPECT_EQ(DescribeRule("reduce_sum", {"f32[2,3]"}, Over({0})), "[a,b] -> [b] sum linear [[0]]");
  EXPECT_EQ(DescribeRule("reduce_max", {"f32[2,3]"}, Over({1}, /*keep_dims=*/true)), "[a,b] -> [a,_] max");
  EXPECT_EQ(DescribeRule("reduce_mean", {"f32[2,3]"}, Over({0})), "none");
}

TEST(ReduceTest, NoElementsGiveTheIdentityOfTheirOwnType) {
  const auto identity = [](const char* op, DType dtype) { return RunOp(op, {Tensor({dtype, {0}})}, Over({0})); };
  EXPECT_EQ(identity("reduce_max", DType::kI32), Tensor::Of<int32_t>({}, {INT32_MIN}));
  EXPECT_EQ(identity("reduce_min", DType::kI64), Tensor::Of<int64_t>({}, {INT64_MAX}));
  EXPECT_EQ(identity("reduce_max", DType::kU8), Tensor::Of<uint8_t>({}, {0}));
  EXPECT_EQ(identity("reduce_max", DType::kBool), Tensor::Of<bool>({}, {false}));
  EXPECT_EQ(identity("reduce_min", DType::kBool), Tensor::Of<bool>({}, {true}));
}

TEST(ReduceTest, LongSumsAreAccurateAndDoNotDependOnThreads) {
  constexpr int64_t kCount = 3'000'000;
  for (const Shape& shape : {Shape{kCount}, Shape{kCount, 2}}) {
    const Tensor x = Filled({DType::kF32, shape}, 0.1);
    const Tensor sum = RunOp("reduce_sum", {x}, Over({0}));
    EXPECT_NEAR(sum.at(0) / (kCount * x.at(0)), 1, 1e-6);
    EXPECT_EQ(RunOp("reduce_sum", {x}, Over({0}), /*threads=*/3), sum);
  }
}

TEST(ReduceTest, AMeanOfHalvesDoesNotOverflow) {
  EXPECT_EQ(RunOp("reduce_mean", {Filled({DType::kF16, {100'000}}, 3)}, Over({0})).at(0), 3);
}

}  // namespace
}  // namespace tandem
