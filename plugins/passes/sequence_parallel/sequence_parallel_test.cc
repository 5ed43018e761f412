#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

constexpr const char* kPass = "sequence_parallel";

// Rank 0's own program.
std::string PerRank(const std::string& body, const std::string& attributes = "attributes {per_rank = true}") {
  return Str(attributes, "\ngroup 1 = [1, 0]\nmain {\n%x = input \"x\" : f32[2,4]\n", body, "\noutput \"y\" %y\n}");
}

TEST(SequenceParallel, MergesAnAllReduceWithTheSliceOfThisRanksPart) {
  EXPECT_TRUE(Rewrites(kPass, PerRank(R"(
    %sum = all_reduce(%x) {ring_id = 1, reduction = "max"}
    %y = slice(%sum) {axis = -1, start = 2, stop = 4})"),
                       PerRank(R"(%y = reduce_scatter(%x) {axis = 1, ring_id = 1, reduction = "max"})"), 2));
}

TEST(SequenceParallel, LeavesOtherSlices) {
  const std::string own_half = "%sum = all_reduce(%x)\n%y = slice(%sum) {axis = 1, start = 0, stop = 2}\n";
  EXPECT_FALSE(LeavesAlone(kPass, PerRank(own_half), 2));
  EXPECT_TRUE(LeavesAlone(kPass, PerRank(own_half + "output \"sum\" %sum"), 2));
  EXPECT_TRUE(LeavesAlone(kPass, PerRank(own_half), 4));
  EXPECT_TRUE(LeavesAlone(kPass, PerRank(own_half, ""), 2)) << "rank 1 takes the first half too";
  EXPECT_TRUE(
      LeavesAlone(kPass, PerRank("%sum = all_reduce(%x)\n%y = slice(%sum) {axis = 1, start = 2, stop = 4}"), 2));
}

// %sum is partial over tp.
std::string Global(const std::string& body) {
  return Str(R"(mesh @m = [0, 1] as tp=2
    main {
      %x = input "x" {shard = @m[_, _, tp]} : f32[2,6,8]
      %w = input "w" {shard = @m[tp, _]} : f32[8,4]
      %v = input "v" {shard = @m[_, tp]} : f32[4,8]
      %sum = matmul(%x, %w))",
             body, "\noutput \"y\" %y\n}");
}

Module Partitioned(const std::string& body, const std::vector<std::string>& passes) {
  return Compile(Module::Parse("tandem 1\n" + Global(body)), {.passes = passes}).module;
}

std::vector<std::string> Moves(const Module& module) {
  std::vector<std::string> names;
  for (const Op op : module.main().ops()) {
    if (op.communicates() || op.is("slice")) names.emplace_back(op.name());
  }
  return names;
}

TEST(SequenceParallel, SplitsTheOpsBetweenTwoParallelLayersAlongTheSequence) {
  const char* body = "\n%a = tanh(%sum)\n%b = mul(%a, %sum)\n%y = matmul(%b, %v)";
  EXPECT_THAT(Moves(Partitioned(body, {})), ElementsAre("all_reduce"));
  const Module module = Partitioned(body, {kPass});
  EXPECT_THAT(Moves(module), ElementsAre("reduce_scatter", "all_gather"));
  EXPECT_EQ(module.main().Find("b").shape(), (Shape{2, 3, 4}));
}

TEST(SequenceParallel, MergesWhatAnnotationsMadeAnAllReduceAndASlice) {
  for (const char* body : {" {shard = @m[_, _, _]}\n%y = tanh(%sum) {shard = @m[_, _, tp]}",
                           "\n%a = reshard(%sum) {shard = @m[_, _, _]}\n%y = reshard(%a) {shard = @m[tp, _, _]}"}) {
    EXPECT_THAT(Moves(Partitioned(body, {})), ElementsAre("all_reduce", "slice"));
    EXPECT_THAT(Moves(Partitioned(body, {kPass})), ElementsAre("reduce_scatter"));
  }
}

TEST(SequenceParallel, LeavesASumThatIsNeededWholeAndOneOverTheBatch) {
  EXPECT_TRUE(LeavesAlone(kPass, Global("\n%y = matmul(%sum, %v)"), 2));
  EXPECT_TRUE(LeavesAlone(kPass, R"(mesh @m = [0, 1] as dp=2
    main {
      %x = input "x" {shard = @m[dp, _, _]} : f32[2,6,8]
      %sum = reduce_sum(%x) {axes = [0]}
      %y = tanh(%sum)
      output "y" %y
    })",
                          2));
}

}  // namespace
}  // namespace tandem
