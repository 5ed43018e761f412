#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using testing::HasSubstr;

template <class T>
Tensor List(const std::vector<T>& values) {
  return Tensor::Of<T>({std::ssize(values)}, values);
}

TEST(ElementwiseTest, UnknownDimensionsPassThrough) {
  EXPECT_EQ(InferTypes("add", {"f32[?,4]", "f32[4]"}), "f32[?,4]");
  EXPECT_EQ(InferTypes("add", {"f32[?,1,?]", "f32[3,?,1]"}), "f32[3,?,?]");
  EXPECT_EQ(InferTypes("less", {"i32[0]", "i32[?]"}), "bool[0]");
}

TEST(ElementwiseTest, RefusesBadOperands) {
  EXPECT_THAT(InferTypes("add", {"f32[2,3]", "f32[2]"}), HasSubstr("[2,3] and [2] do not broadcast"));
  EXPECT_THAT(InferTypes("add", {"f32[2]", "f64[2]"}), HasSubstr("different element types"));
  EXPECT_THAT(InferTypes("add", {"f32[2]"}), HasSubstr("expected 2 operands"));
  EXPECT_THAT(InferTypes("add", {"bool[2]", "bool[2]"}), HasSubstr("expected numbers"));
  EXPECT_THAT(InferTypes("exp", {"i32[2]"}), HasSubstr("floating-point"));
  EXPECT_THAT(InferTypes("not", {"u8[2]"}), HasSubstr("expected bool"));
  EXPECT_THAT(InferTypes("select", {"f32[]", "f32[]", "f32[]"}), HasSubstr("condition must be bool"));
  EXPECT_THAT(InferTypes("cast", {"f32[]"}), HasSubstr("'dtype' is missing"));
  EXPECT_THAT(InferTypes("scale", {"i32[]"}, {{"scale", 0.5}}), HasSubstr("0.5 is not a 64-bit integer"));
  EXPECT_THAT(InferTypes("increment", {"i64[]"}, {{"value", 1e19}}), HasSubstr("not a 64-bit integer"));
}

TEST(ElementwiseTest, OnlyLinearOpsCarryPartialSums) {
  EXPECT_EQ(DescribeRule("add", {"f32[1,4]", "f32[3,4]"}), "[_,b],[a,b] -> [a,b] linear [[0,1]]");
  EXPECT_EQ(DescribeRule("mul", {"f32[4]", "f32[]"}), "[a],[] -> [a] linear [[0],[1]]");
  EXPECT_EQ(DescribeRule("scale", {"f32[4]"}, {{"scale", 2}}), "[a] -> [a] linear [[0]]");
  EXPECT_EQ(DescribeRule("scale", {"f32[4]"}, {{"scale", 2}, {"bias", 1}}), "[a] -> [a]");
  EXPECT_EQ(DescribeRule("increment", {"f32[4]"}), "[a] -> [a]");
  EXPECT_EQ(DescribeRule("div", {"f32[4]", "f32[4]"}), "[a],[a] -> [a] linear [[0]]");
  EXPECT_EQ(DescribeRule("div", {"i32[4]", "i32[4]"}), "[a],[a] -> [a]");
  EXPECT_EQ(DescribeRule("cast", {"bf16[4]"}, {{"dtype", "f32"}}), "[a] -> [a] linear [[0]]");
  EXPECT_EQ(DescribeRule("cast", {"f32[4]"}, {{"dtype", "bf16"}}), "[a] -> [a]");
}

template <class T>
void ExpectWrapping() {
  constexpr T kMin = std::numeric_limits<T>::min();
  constexpr T kMax = std::numeric_limits<T>::max();
  EXPECT_EQ(RunOp("add", {List<T>({kMax}), List<T>({1})}), List<T>({kMin}));
  EXPECT_EQ(RunOp("sub", {List<T>({kMin}), List<T>({1})}), List<T>({kMax}));
  EXPECT_EQ(RunOp("mul", {List<T>({kMax}), List<T>({2})}), List<T>({-2}));
  EXPECT_EQ(RunOp("div", {List<T>({kMin, 7, -7}), List<T>({-1, 0, 2})}), List<T>({kMin, 0, -3}));
  EXPECT_EQ(RunOp("neg", {List<T>({kMin})}), List<T>({kMin}));
  EXPECT_EQ(RunOp("abs", {List<T>({kMin})}), List<T>({kMin}));
  EXPECT_EQ(RunOp("increment", {List<T>({kMax, kMax - 2})}), List<T>({kMin, kMax - 1}));
}

TEST(ElementwiseTest, IntegersWrapAndNeverTrap) {
  ExpectWrapping<int8_t>();
  ExpectWrapping<int32_t>();
  ExpectWrapping<int64_t>();
}

TEST(ElementwiseTest, UnsignedIntegersUseTheirTopBit) {
  const Tensor huge = List<uint64_t>({UINT64_MAX});
  EXPECT_EQ(RunOp("less", {List<uint64_t>({1}), huge}), List<bool>({true}));
  EXPECT_EQ(RunOp("div", {List<uint64_t>({5}), huge}), List<uint64_t>({0}));
  EXPECT_EQ(RunOp("abs", {huge}), huge);
}

TEST(ElementwiseTest, CastsSaturateFloatsAndWrapIntegers) {
  const Tensor floats = List<float>({NAN, INFINITY, -INFINITY, 0x1p63F, -1.9F, -0.0F});
  EXPECT_EQ(RunOp("cast", {floats}, {{"dtype", "i64"}}), List<int64_t>({0, INT64_MAX, INT64_MIN, INT64_MAX, -1, 0}));
  EXPECT_EQ(RunOp("cast", {floats}, {{"dtype", "u8"}}), List<uint8_t>({0, 255, 0, 255, 0, 0}));
  EXPECT_EQ(RunOp("cast", {floats}, {{"dtype", "bool"}}), List<bool>({true, true, true, true, true, false}));
  EXPECT_EQ(RunOp("cast", {List<int32_t>({257, -1})}, {{"dtype", "u8"}}), List<uint8_t>({1, 255}));
}

TEST(ElementwiseTest, ScaleKeepsTheSignOfZero) {
  EXPECT_EQ(RunOp("scale", {List<float>({-0.0F, 0.0F})}, {{"scale", 2}}), List<float>({-0.0F, 0.0F}));
}

TEST(ElementwiseTest, AResultDoesNotDependOnItsPosition) {
  constexpr int64_t kCount = 37;
  std::vector<double> values;
  for (int i = 0; i < kCount; ++i) values.push_back(0.013 + 0.171 * i);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    const Tensor x = Tensor::FromValues({dtype, {kCount}}, values);
    for (const char* op : {"exp", "log", "tanh", "sigmoid", "silu", "gelu", "rsqrt", "sin"}) {
      const Tensor whole = RunOp(op, {x});
      for (int64_t start = 0; start + 3 <= kCount; start += 3) {
        EXPECT_EQ(RunOp(op, {x.Block({start}, {3})}), whole.Block({start}, {3})) << op << " at " << start;
      }
    }
  }
}

}  // namespace
}  // namespace tandem
