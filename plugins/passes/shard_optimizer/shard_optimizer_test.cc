#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

// Descent with momentum, written out.
std::string Step(const std::string& declarations = R"(mesh @m = [0, 1] as dp=2
    variable "w" : f32[3,4] {trainable = true})") {
  return declarations + R"(
    variable "velocity" : f32[3,4]
    main {
      %x = input "x" {shard = @m[dp, _, _]} : f32[6,3,4]
      %w = read "w"
      %h = mul(%x, %w)
      %y = mul(%h, %w)
      %loss = reduce_sum(%y) {axes = [0, 1, 2]}
      %g = gradient(%loss, %w)
      %velocity = read "velocity"
      %faster = add(%velocity, %g)
      assign "velocity" %faster
      %next = sub(%w, %faster)
      assign "w" %next
    })";
}

Compiled Shard(int stage, const std::string& text = Step(), const std::string& communicator = "shm") {
  return Compile(Module::Parse("tandem 1\n" + text),
                 {.passes = {Str("shard_optimizer:stage=", stage)}, .communicator = communicator});
}

std::vector<std::string> Collectives(const Module& module) {
  std::vector<std::string> names;
  for (const Op op : module.main().ops()) {
    if (op.communicates()) names.emplace_back(op.name());
  }
  return names;
}

// Of the state, the gradient and the weight.
std::vector<Shape> Shapes(const Module& module) {
  return {module.FindVariable("velocity").shape(), module.main().Find("g").shape(), module.FindVariable("w").shape()};
}

TEST(ShardOptimizer, EachStageSplitsOneMoreThingAlongTheDimensionThatDivides) {
  const Shape whole = {3, 4};
  const Shape half = {3, 2};
  EXPECT_THAT(Shapes(Shard(1).module), ElementsAre(half, whole, whole));
  EXPECT_THAT(Shapes(Shard(2).module), ElementsAre(half, half, whole));
  EXPECT_THAT(Shapes(Shard(3).module), ElementsAre(half, half, half));
}

TEST(ShardOptimizer, CommunicatesAsZeroDoes) {
  EXPECT_THAT(Collectives(Shard(1).module), ElementsAre("all_reduce", "all_gather"));
  EXPECT_THAT(Collectives(Shard(2).module), ElementsAre("reduce_scatter", "all_gather"));
  EXPECT_THAT(Collectives(Shard(3).module), ElementsAre("all_gather", "all_gather", "reduce_scatter"));
}

TEST(ShardOptimizer, KeepsTheAxesThatAWeightHas) {
  const Module module = Shard(3, Step(R"(mesh @m = [0, 1, 2, 3] as dp=2, tp=2
    variable "w" : f32[3,4] {trainable = true, shard = @m[_, tp]})"))
                            .module;
  EXPECT_THAT(Shapes(module), ::testing::Each(Shape{3, 1}));
}

TEST(ShardOptimizer, IsExactOnlyWhereTheOrderOfSumsIsFixed) {
  const auto numerics = [](const Compiled& compiled) {
    return std::ranges::find(compiled.passes, 0, &PassReport::index)->numerics;
  };
  EXPECT_EQ(numerics(Shard(2)), Numerics::kExact);
  EXPECT_EQ(numerics(Shard(2, Step(), "another")), Numerics::kReassociates);
  std::string with_norm = Step();
  with_norm.insert(with_norm.rfind('}'), "%norm = reduce_sum(%g) {axes = [0, 1]}\n");
  EXPECT_EQ(numerics(Shard(2, with_norm)), Numerics::kReassociates);
}

TEST(ShardOptimizer, LeavesWhatIsNotCopiedOrNotTrained) {
  const char* pass = "shard_optimizer:stage=3";
  EXPECT_TRUE(LeavesAlone(pass, Step("mesh @m = [0] as dp=1\nvariable \"w\" : f32[3,4] {trainable = true}")));
  EXPECT_TRUE(LeavesAlone(pass, Step("mesh @m = [0, 1] as dp=2\nvariable \"w\" : f32[3,4]"), 2));
  EXPECT_TRUE(LeavesAlone(
      pass, Step("mesh @m = [0, 1] as dp=2\nvariable \"w\" : f32[3,4] {trainable = true, shard = @m[_, dp]}"), 2));
}

TEST(ShardOptimizer, RefusesOtherStages) {
  for (const int stage : {0, 4}) EXPECT_THAT([=] { Shard(stage); }, FailsWith(Code::kInvalidArgument, "1, 2 or 3"));
}

}  // namespace
}  // namespace tandem
