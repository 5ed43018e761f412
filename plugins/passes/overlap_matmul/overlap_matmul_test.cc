#include <gmock/gmock.h>

#include "testing/conformance/sharding/thread_ranks.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

constexpr const char* kPass = "overlap_matmul";

std::string Main(const std::string& body, const std::string& declarations = "") {
  return Str(declarations, R"(
    variable "v" : f32[4,4] {trainable = true}
    main {
      %x = input "x" : f32[4,4]
      %w = input "w" : f32[4,4]
      )",
             body, "\noutput \"y\" %y\n}");
}

std::vector<std::string> Steps(const std::string& body, int ranks) {
  const std::vector<std::string> names = OpNames(AfterPass(kPass, Main(body), ranks).main());
  return {names.begin() + 2, names.end() - 1};
}

constexpr const char* kGathered = "%g = all_gather(%x)\n%y = matmul(%g, %w)";
constexpr const char* kSummed = "%p = matmul(%x, %w)\n%y = all_reduce(%p)";

TEST(OverlapMatMul, MultipliesOneGatheredChunkWhileTheNextTravels) {
  EXPECT_THAT(Steps(kGathered, 3), ElementsAre("exchange", "matmul", "exchange", "matmul", "matmul", "concat"));
  EXPECT_EQ(AfterPass(kPass, Main(kGathered), 3).main().ops()[2].get<int>("stream"), 1);
}

TEST(OverlapMatMul, MultipliesOneChunkWhileTheSumOfTheLastTravels) {
  EXPECT_THAT(Steps("%p = matmul(%x, %w)\n%y = reduce_scatter(%p)", 2),
              ElementsAre("slice", "matmul", "exchange", "slice", "matmul", "add"));
  EXPECT_THAT(Steps(kSummed, 2), ElementsAre("slice", "matmul", "exchange", "slice", "matmul", "add", "all_gather"));
}

TEST(OverlapMatMul, OtherUsersOfAGatheredTensorFollowTheRing) {
  EXPECT_THAT(Steps("%g = all_gather(%x)\n%e = exp(%g)\n%p = matmul(%g, %w)\n%y = add(%p, %e)", 2),
              ElementsAre("exchange", "matmul", "matmul", "concat", "concat", "exp", "add"));
}

TEST(OverlapMatMul, DoesNotRepeatAProductThatIsAlsoNeededWhole) {
  EXPECT_THAT(Steps("%p = matmul(%x, %w)\n%s = all_reduce(%p)\n%y = add(%s, %p)", 2),
              ::testing::Contains("matmul").Times(1));
}

TEST(OverlapMatMul, LeavesWhatIsNoTensorParallelProduct) {
  for (const char* body : {
           "%e = exp(%x)\n%y = all_reduce(%e)",
           "%p = matmul(%x, %w)\n%y = all_reduce(%p) {reduction = \"max\"}",
           "%g = all_gather(%x)\n%y = matmul(%g, %g) {transpose_b = true}",
           "%g = all_gather(%x)\n%c = concat(%w, %w) {axis = 0}\n%y = matmul(%g, %c) {transpose_a = true}",
           "%g = all_gather(%x)\n%s = all_reduce(%g)\n%y = matmul(%g, %w)",
           "%v = read \"v\"\n%g = all_gather(%v) {axis = 1}\n%y = matmul(%x, %g)",
           "%v = read \"v\"\n%p = matmul(%x, %w)\n%d = all_reduce(%p)\n%y = sub(%v, %d)\nassign \"v\" %y",
       }) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(body), 2)) << body;
  }
  EXPECT_TRUE(LeavesAlone(kPass, Main(kSummed), 1));
  EXPECT_TRUE(LeavesAlone(kPass, Main(kSummed, "attributes {per_rank = true}"), 2));
}

TEST(OverlapMatMul, LeavesWhatHasFewerThanMinBytes) {
  EXPECT_FALSE(LeavesAlone("overlap_matmul:min_bytes=64", Main(kSummed), 2));
  EXPECT_TRUE(LeavesAlone("overlap_matmul:min_bytes=65", Main(kSummed), 2));
  EXPECT_THAT([] { AfterPass("overlap_matmul:min_bytes=-1", Main(kSummed)); },
              FailsWith(Code::kInvalidArgument, "min_bytes"));
}

// Small integers, whose products and sums are exact in any order.
Tensor Integers(const Shape& shape, int salt) {
  std::vector<double> values(ElementCount(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>((i * i + salt * i + salt) % 11) - 5;
  return Tensor::FromValues({DType::kF32, shape}, values);
}

// Over 4 ranks, the sizes 5, 6 and 2 leave short chunks and empty ones.
TEST(OverlapMatMul, KeepsTheResultForEveryAxisOfUnevenShards) {
  struct Case {
    const char* a;
    const char* b;
    const char* y;
  };
  // The dimensions are [B, M, K] and [B, N, K], and those of the result [B, M, N].
  const Case cases[] = {{"_, tp, _", "_, tp, _", "_, _, tp"}, {"_, tp, _", "_, tp, _", "_, tp, _"},
                        {"tp, _, _", "_, tp, _", "_, _, tp"}, {"_, _, tp", "_, _, tp", "tp, _, _"},
                        {"_, _, tp", "_, _, tp", "_, tp, _"}, {"_, _, tp", "_, _, tp", "_, _, tp"},
                        {"_, _, tp", "_, _, tp", "_, _, _"}};
  const Attrs feeds{{"a", Integers({2, 5, 6}, 1)}, {"b", Integers({2, 6, 6}, 2)}};
  ThreadRanks ranks(4);
  for (const auto& [a, b, y] : cases) {
    SCOPED_TRACE(Str(a, " | ", b, " | ", y));
    const Module module = Module::Parse(
        Str("mesh @m = [2, 0, 3, 1] as tp=4\nmain {\n%a = input \"a\" {shard = @m[", a, "]} : f32[2,5,6]\n",
            "%b = input \"b\" {shard = @m[", b, "]} : f32[2,6,6]\n",
            "%y = matmul(%a, %b) {batch_dims = 1, transpose_b = true, shard = @m[", y, "]}\noutput \"y\" %y\n}"));
    ranks.Load(module);
    const Tensor expected = ranks.Step(feeds).get<Tensor>("y");
    ranks.Load(module, {.passes = {kPass}});
    EXPECT_THAT(OpNames(ranks.module(0).main()), ::testing::Contains("exchange").Times(3));
    EXPECT_EQ(ranks.Step(feeds).get<Tensor>("y"), expected);
  }
}

}  // namespace
}  // namespace tandem
