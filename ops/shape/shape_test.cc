#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using testing::HasSubstr;

std::string Reshaped(const std::string& from, const Shape& to) {
  return InferTypes("reshape", {from}, {{"shape", to}});
}
std::string Sliced(const std::string& from, int axis, int64_t start, int64_t stop) {
  return InferTypes("slice", {from}, {{"axis", axis}, {"start", start}, {"stop", stop}});
}
Attrs Padding(int64_t before, int64_t after, const Attr& value = 0.0) {
  return {{"axis", 0}, {"before", before}, {"after", after}, {"value", value}};
}

TEST(ShapeTest, UnknownDimensionsPassThrough) {
  EXPECT_EQ(Reshaped("f32[?,6]", {-1, 2, 3}), "f32[?,2,3]");
  EXPECT_EQ(Sliced("f32[?,?]", 1, 2, 5), "f32[?,3]");
  EXPECT_EQ(InferTypes("squeeze", {"f32[?,?]"}, {{"axis", 0}}), "f32[?]");
  EXPECT_EQ(InferTypes("transpose", {"f32[?,6]"}, {{"permutation", Shape{1, 0}}}), "f32[6,?]");
  EXPECT_EQ(InferTypes("broadcast_to", {"f32[?,1]"}, {{"shape", Shape{2, -1, 4}}}), "f32[2,?,4]");
  EXPECT_EQ(InferTypes("pad", {"f32[?]"}, Padding(1, 1)), "f32[?]");
  EXPECT_EQ(InferTypes("split", {"f32[?,?]"}, {{"axis", 1}, {"sizes", Shape{1, 2}}}), "f32[?,1] f32[?,2]");
  EXPECT_EQ(InferTypes("concat", {"f32[?,2]", "f32[3,4]"}, {{"axis", 1}}), "f32[3,6]");
  EXPECT_EQ(InferTypes("concat", {"f32[?]", "f32[3]"}, {{"axis", 0}}), "f32[?]");
}

TEST(ShapeTest, RefusesBadShapes) {
  EXPECT_THAT(Reshaped("f32[6]", {4}), HasSubstr("cannot reshape f32[6]"));
  EXPECT_THAT(Reshaped("f32[6]", {4, -1}), HasSubstr("cannot reshape f32[6]"));
  EXPECT_THAT(Reshaped("f32[6]", {-1, -1}), HasSubstr("only one dimension"));
  EXPECT_THAT(Reshaped("f32[6]", {-2, -3}), HasSubstr("negative"));
  EXPECT_THAT(Reshaped("f32[0]", {0, -1}), HasSubstr("could be anything"));
  EXPECT_THAT(Reshaped("f32[0]", {INT64_MAX, 4, 0}), HasSubstr("too many elements"));
  EXPECT_THAT(InferTypes("squeeze", {"f32[2]"}, {{"axis", 0}}), HasSubstr("does not have size 1"));
  EXPECT_THAT(InferTypes("unsqueeze", {"f32[2]"}, {{"axis", 2}}), HasSubstr("out of range"));
  for (const Shape& permutation : {Shape{0, 0}, Shape{0}, Shape{0, 1, -1}}) {
    EXPECT_THAT(InferTypes("transpose", {"f32[2,3]"}, {{"permutation", permutation}}), HasSubstr("axes once"));
  }
  for (const Shape& shape : {Shape{3}, Shape{}, Shape{-1, 2}}) {
    EXPECT_THAT(InferTypes("broadcast_to", {"f32[2]"}, {{"shape", shape}}), HasSubstr("cannot broadcast"));
  }
}

TEST(ShapeTest, RefusesBadPieces) {
  EXPECT_THAT(Sliced("f32[4]", 0, 2, 5), HasSubstr("cannot take 2 to 5"));
  EXPECT_THAT(Sliced("f32[4]", 0, 3, 2), HasSubstr("cannot take 3 to 2"));
  EXPECT_THAT(Sliced("f32[4]", 0, -1, 2), HasSubstr("cannot take -1 to 2"));
  EXPECT_THAT(Sliced("f32[]", 0, 0, 0), HasSubstr("out of range"));
  EXPECT_THAT(InferTypes("pad", {"f32[4]"}, Padding(-1, 0)), HasSubstr("use slice"));
  EXPECT_THAT(InferTypes("pad", {"f32[4]"}, Padding(INT64_MAX, 1)), HasSubstr("too many elements"));
  EXPECT_THAT(InferTypes("pad", {"f32[4]"}, Padding(1, 1, "x")), HasSubstr("expected a number"));
  EXPECT_THAT(InferTypes("split", {"f32[4]"}, {{"axis", 0}, {"sizes", Shape{1, 2}}}), HasSubstr("do not add up"));
  EXPECT_THAT(InferTypes("split", {"f32[4]"}, {{"axis", 0}, {"sizes", Shape{5, -1}}}), HasSubstr("negative"));
  EXPECT_THAT(InferTypes("concat", {"f32[2,3]", "f32[2,4]"}, {{"axis", 0}}), HasSubstr("cannot join"));
  EXPECT_THAT(InferTypes("concat", {"f32[2,3]", "f32[2]"}, {{"axis", 1}}), HasSubstr("cannot join"));
  EXPECT_THAT(InferTypes("concat", {}, {{"axis", 0}}), HasSubstr("at least one"));
}

TEST(ShapeTest, AReshapeSharesFactorsWhileBothSidesKeepStep) {
  const auto rule = [](const std::string& from, const Shape& to) {
    return DescribeRule("reshape", {from}, {{"shape", to}});
  };
  EXPECT_EQ(rule("f32[8,4]", {2, 16}), "[ab,c] -> [a,bc] linear [[0]]");
  EXPECT_EQ(rule("f32[6,4]", {4, 6}), "[aB,E] -> [aC,D] linear [[0]]");
  EXPECT_EQ(rule("f32[2,3,4]", {3, 2, 4}), "[A,C,e] -> [B,D,e] linear [[0]]");
  EXPECT_EQ(rule("f32[1,5]", {5, 1}), "[_,a] -> [a,_] linear [[0]]");
  EXPECT_EQ(rule("f32[3,0]", {0}), "[_,_] -> [_] linear [[0]]");
}

TEST(ShapeTest, OnlyPaddingWithZerosIsLinear) {
  EXPECT_EQ(DescribeRule("pad", {"f32[4,3]"}, Padding(1, 1)), "[_,a] -> [_,a] linear [[0]]");
  EXPECT_EQ(DescribeRule("pad", {"f32[4,3]"}, Padding(1, 1, 2.0)), "[_,a] -> [_,a]");
}

}  // namespace
}  // namespace tandem
