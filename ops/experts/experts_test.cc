// What the ops refuse. What they compute is in cases.cc.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tandem/ir.h"
#include "testing/conformance/ops/single_op.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::HasSubstr;

TEST(Experts, TheBatchAndTheTokensMayBeUnknown) {
  EXPECT_EQ(InferTypes("top_k", {"f32[?,?]"}, {{"k", 2}}), "f32[?,2] i64[?,2]");
  EXPECT_EQ(InferTypes("route", {"i64[?,?,2]"}, {{"experts", 4}}), "i64[?,?,2] i64[?,4]");
  EXPECT_EQ(InferTypes("dispatch", {"f32[?,?,8]", "i64[3,?,2]"}, {{"groups", 2}}), "f32[3,2,?,8]");
  EXPECT_EQ(InferTypes("grouped_matmul", {"f32[?,2,?,8]", "f32[4,8,5]", "i64[3,4]"}), "f32[3,2,?,5]");
  EXPECT_EQ(InferTypes("combine", {"f32[3,2,?,5]", "i64[?,7,2]"}), "f32[3,7,5]");
}

TEST(Experts, OperandsThatDoNotFitAreRefused) {
  EXPECT_THAT(InferTypes("top_k", {"f32[3]"}, {{"k", 4}}), HasSubstr("'k' must be from 0"));
  EXPECT_THAT(InferTypes("one_hot", {"f32[3]"}, {{"depth", 4}}), HasSubstr("must be i32 or i64"));
  EXPECT_THAT(InferTypes("route", {"i64[3]"}, {{"experts", 4}}), HasSubstr("[batch, tokens..., k]"));
  EXPECT_THAT(InferTypes("route", {"i64[3,2]"}, {{"experts", 4}, {"groups", 3}}), HasSubstr("multiple of the 3"));
  EXPECT_THAT(InferTypes("route", {"i64[3,2]"}, {{"experts", 4}, {"capacity", -1}}), HasSubstr("'capacity'"));
  EXPECT_THAT(InferTypes("dispatch", {"f32[3,6,8]", "i64[3,7,2]"}), HasSubstr("the tokens must be f32[3,7,?]"));
  EXPECT_THAT(InferTypes("combine", {"f32[3,1,4,8]", "i64[3,2,2]", "f32[3,2]"}), HasSubstr("the weights must be"));
  EXPECT_THAT(InferTypes("combine", {"f32[2,1,4,8]", "i64[3,2,2]"}), HasSubstr("with the batch of the slots"));
  EXPECT_THAT(InferTypes("grouped_matmul", {"f32[1,2,4,8]", "f32[3,8,5]", "i64[1,3]"}), HasSubstr("part evenly"));
  EXPECT_THAT(InferTypes("grouped_matmul", {"f32[1,2,4,8]", "f32[4,5,8]", "i64[1,4]"}), HasSubstr("f32[4,8,?]"));
}

TEST(Experts, BuffersMustBeThoseThatTheRouteCountedFor) {
  for (const char* use :
       {"dispatch(%x, %slots) {groups = 2}", "dispatch(%x, %slots) {capacity = 5}", "combine(%rows, %slots)"}) {
    const std::string text = Str(R"(main { %x = input "x" : f32[1,3,8] %rows = input "rows" : f32[1,2,6,8]
      %choices = input "choices" : i64[1,3,2] %slots, %counts = route(%choices) {experts = 4, groups = 2, capacity = 5}
      %y = )",
                                 use, "}");
    EXPECT_THAT([&] { Module::Parse(text); }, FailsWith(Code::kInvalidArgument, "the slots are for 2 of 5")) << use;
  }
}

TEST(Experts, IdsSlotsAndCountsThatAreOutOfRangeFailTheStep) {
  const auto pair = [](int64_t a, int64_t b) { return Tensor::Of<int64_t>({1, 2}, {a, b}); };
  const Tensor buffers = Tensor::Zeros({DType::kF32, {1, 1, 3, 2}});
  const Tensor matrices = Tensor::Zeros({DType::kF32, {2, 2, 2}});
  const auto refused = [](const char* words) { return FailsWith(Code::kInvalidArgument, words); };
  EXPECT_THAT([&] { RunOp("one_hot", {pair(0, 4)}, {{"depth", 4}}); }, refused("4 at position 1"));
  EXPECT_THAT([&] { RunOp("route", {pair(-1, 0)}, {{"experts", 4}}); }, refused("-1 at position 0"));
  EXPECT_THAT([&] { RunOp("combine", {buffers, pair(0, 3)}); }, refused("the slot 3"));
  EXPECT_THAT([&] { RunOp("combine", {buffers, pair(-2, 0)}); }, refused("the slot -2"));
  EXPECT_THAT([&] { RunOp("grouped_matmul", {buffers, matrices, pair(2, 2)}); }, refused("1 of its 3 rows left"));
  EXPECT_THAT([&] { RunOp("grouped_matmul_grad", {buffers, buffers, pair(-1, 2)}); }, refused("the count -1"));
}

}  // namespace
}  // namespace tandem
