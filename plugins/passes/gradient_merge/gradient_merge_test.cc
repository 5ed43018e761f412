#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

std::string Step(int rows, const std::string& declarations = "mesh @m = [0, 1] as dp=2") {
  return Str(declarations, R"(
    variable "w" : f32[3]
    main {
      %x = input "x" {shard = @m[dp, _]} : f32[)",
             rows, R"(,3]
      %w = read "w"
      %h = mul(%x, %w)
      %y = tanh(%h)
      %loss = reduce_sum(%y) {axes = [0, 1]}
      %g = gradient(%loss, %w)
      %next = sub(%w, %g)
      assign "w" %next
    })");
}

int MicroBatches(const std::string& pass, const std::string& text) {
  return AfterPass(pass, text, 2).get<Attrs>("pipeline").get<int>("micro_batches");
}

TEST(GradientMerge, RepeatsTheModelButNotTheReductionOrTheUpdate) {
  const Module module = Compile(Module::Parse("tandem 1\n" + Step(14)), {.passes = {"gradient_merge:k=3"}}).module;
  std::vector<int64_t> rows;
  int gradient_reductions = 0;
  for (const Op op : module.main().ops()) {
    if (op.is("tanh")) rows.push_back(op.result().dim(0));
    if (op.communicates() && op.result().rank() == 1) ++gradient_reductions;
  }
  EXPECT_THAT(rows, ElementsAre(3, 3, 1));
  EXPECT_EQ(gradient_reductions, 1);
  EXPECT_THAT(OpNames(module.main()), ::testing::Contains("sub").Times(1));
  EXPECT_TRUE(module.main().Find("g").producer().is("all_reduce"));
}

TEST(GradientMerge, MultipliesTheMicroBatchesOfAPipeline) {
  EXPECT_EQ(MicroBatches("gradient_merge:k=3",
                         Step(12, "attributes {pipeline = {micro_batches = 2}}\nmesh @m = [0, 1] as dp=2")),
            6);
}

TEST(GradientMerge, MakesNoMoreMicroBatchesThanThereAreRows) {
  EXPECT_EQ(MicroBatches("gradient_merge:k=1000000000000", Step(4)), 4);
  EXPECT_TRUE(LeavesAlone("gradient_merge", Step(1), 2));
}

TEST(GradientMerge, LeavesWhatItCannotOrNeedNotDivide) {
  EXPECT_TRUE(LeavesAlone("gradient_merge:k=1", Step(4), 2));
  EXPECT_TRUE(LeavesAlone("gradient_merge", Step(4, "attributes {per_rank = true}\nmesh @m = [0, 1] as dp=2")));
  EXPECT_TRUE(LeavesAlone("gradient_merge", Step(4), 3));
  EXPECT_TRUE(LeavesAlone("gradient_merge", R"(main {
    %x = input "x" : f32[4]
    output "x" %x
  })"));
}

TEST(GradientMerge, RefusesACountBelowOne) {
  EXPECT_THAT([] { AfterPass("gradient_merge:k=0", Step(4), 2); }, FailsWith(Code::kInvalidArgument, "k must be"));
}

}  // namespace
}  // namespace tandem
