// Pipelines: stages, micro-batches and their order.
#include <algorithm>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

enum class Loss : uint8_t { kMean, kOverCountOfWeights, kRoot };

// Three layers, "h0" to "h2", trained by plain gradient descent.
Module Layers(const Attrs& pipeline, int stages, Loss kind = Loss::kMean) {
  const Module module;
  AddMesh(module, Mesh::Of("mesh", {{"pp", stages}}));
  if (!pipeline.empty()) module.set("pipeline", pipeline);
  Value x = module.main().Input("x", {DType::kF64, {7, 3}});
  const Value weights = module.main().Input("weights", {DType::kF64, {7, 1}});
  Values parameters;
  for (int layer = 0; layer < 3; ++layer) {
    parameters.push_back(Parameter(module, Str("w", layer), {DType::kF64, {3, 3}}, NormalInit(0.3)));
    x = Tanh(MatMul(x, parameters.back())).Named(Str("h", layer));
  }
  const Value squares = x * x * weights;
  const Value loss = kind == Loss::kMean   ? Mean(squares)
                     : kind == Loss::kRoot ? Sqrt(Sum(squares))
                                           : Sum(squares) / Sum(weights);
  module.main().Output("loss", loss);
  module.main().Output("h1", module.main().Find("h1"));
  const Values gradients = Gradients(loss, parameters);
  for (int i = 0; i < 3; ++i) module.main().Assign(parameters[i].name(), parameters[i] - gradients[i] * 0.1);
  return module;
}

Attrs Pipeline(const std::vector<std::string>& cuts, int micro_batches, const char* schedule = "1f1b") {
  return {{"axis", "pp"}, {"cuts", cuts}, {"micro_batches", micro_batches}, {"schedule", schedule}};
}

// F for each micro-batch's forward product, and B for the product that gives its weight's gradient.
std::string Order(const Module& module, int rank) {
  const Module local = Partition(module, rank);
  std::string order;
  for (const Op op : OpsCalled(local.main(), "matmul")) {
    if (!op.has("role")) order += 'F';
    if (op.has("role") && op.result().shape() == Shape{3, 3}) order += 'B';
  }
  return order;
}

TEST(Schedule, GPipeRunsEveryForwardBeforeAnyBackward) {
  const Module module = Layers(Pipeline({"h0", "h1"}, 4, "gpipe"), 3);
  for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(Order(module, rank), "FFFFBBBB");
}

TEST(Schedule, OneForwardOneBackwardKeepsAMicroBatchInFlightForEachLaterStage) {
  for (const Loss loss : {Loss::kMean, Loss::kOverCountOfWeights}) {
    const Module module = Layers(Pipeline({"h0", "h1"}, 4), 3, loss);
    EXPECT_EQ(Order(module, 0), "FFFBFBBB");
    EXPECT_EQ(Order(module, 1), "FFBFBFBB");
    EXPECT_EQ(Order(module, 2), "FBFBFBFB");
  }
}

TEST(Schedule, ZeroBubblePutsOffOneWeightGradientForEachEarlierStage) {
  const Module module = Layers(Pipeline({"h0", "h1"}, 5, "zero_bubble"), 3);
  for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(Order(module, rank), "FFFBFBFBBB");
}

TEST(Schedule, PairsTheSendAndReceiveThatCrossInOneExchange) {
  const Module last = Partition(Layers(Pipeline({"h0", "h1"}, 3), 3), 2);
  EXPECT_THAT(Names(Collectives(last.main())), ElementsAre("recv", "exchange", "exchange", "send"));
}

TEST(Schedule, GivesWayWhereTheGradientNeedsTheWholeLoss) {
  EXPECT_EQ(Order(Layers(Pipeline({"h0", "h1"}, 4), 3, Loss::kRoot), 2), "FFFFBBBB");
}

TEST(Pipeline, TrainsAsOneRankDoesWithUnevenAndEmptyMicroBatches) {
  const Attrs feeds{{"x", Counting({DType::kF64, {7, 3}})}, {"weights", Doubles({7, 1}, {1, 0, 2, 1, 1, 0, 3})}};
  ThreadRanks one(1);
  for (const Loss loss : {Loss::kMean, Loss::kOverCountOfWeights, Loss::kRoot}) {
    for (const std::string schedule : {"gpipe", "1f1b", "zero_bubble", "interleaved"}) {
      // All three stages of an interleaved pipeline are on one rank.
      const int count = schedule == "interleaved" ? 1 : 3;
      ThreadRanks ranks(count);
      for (const int micro_batches : {1, 2, 5, 9}) {
        SCOPED_TRACE(Str(schedule, " with ", micro_batches));
        one.Load(Layers({}, 1, loss));
        ranks.Load(Layers(Pipeline({"h0", "h1"}, micro_batches, schedule.c_str()), count, loss));
        for (int step = 0; step < 2; ++step) ExpectClose(ranks.Step(feeds), one.Step(feeds), 1e-12);
        ExpectClose(ranks.Variables(), one.Variables(), 1e-12);
      }
    }
  }
}

TEST(Pipeline, LeavesARankOnlyWhatItsStageUses) {
  const Module middle = Partition(Layers(Pipeline({"h0", "h1"}, 2), 3), 1);
  ASSERT_EQ(middle.variables().size(), 1);
  EXPECT_EQ(middle.variables()[0].name(), "w1");
  EXPECT_THAT(OpsCalled(middle.main(), "input"), IsEmpty());
  ASSERT_EQ(OpsCalled(middle.main(), "output").size(), 1);
  EXPECT_THAT(OpsCalled(middle.main(), "output")[0].operand(0).shape(), ElementsAre(7, 3));
}

TEST(Pipeline, OfOneStageAccumulatesGradientsOverMicroBatches) {
  const Module module = Layers({{"micro_batches", 4}}, 1);
  EXPECT_EQ(Order(module, 0), "FFFBBBFFFBBBFFFBBBFFFBBB");
  EXPECT_THAT(Collectives(Partition(module, 0).main()), IsEmpty());
}

TEST(Pipeline, RefusesWhatItCannotDo) {
  const auto completing = [](const Attrs& pipeline) { return [=] { Complete(Layers(pipeline, 3)); }; };
  const auto fails = [](const char* part) { return FailsWith(Code::kInvalidArgument, "the pipeline", part); };
  EXPECT_THAT(completing(Pipeline({"h0", "h7"}, 2)), fails("unknown cut 'h7'"));
  EXPECT_THAT(completing(Pipeline({"h0", "h0"}, 2)), fails("'h0' is given twice"));
  EXPECT_THAT(completing(Pipeline({"h1", "h0"}, 2)), fails("'h1' depends on a cut that is listed after it"));
  EXPECT_THAT(completing(Pipeline({"h0"}, 2)), fails("3 stages, which need 2 cuts"));
  EXPECT_THAT(completing(Pipeline({"h0", "h1"}, 0)), fails("micro_batches must be positive"));
  EXPECT_THAT(completing(Pipeline({"h0", "h1"}, 2, "zigzag")), fails("gpipe, 1f1b, interleaved, zero_bubble"));
  EXPECT_THAT(completing(Pipeline({"h0", "h1"}, 2, "interleaved")), fails("6 stages, which need 5 cuts"));
  EXPECT_THAT(completing({{"axis", "q"}, {"cuts", std::vector<std::string>{"h0"}}}), fails("no mesh has the axis 'q'"));
  EXPECT_THAT(completing({{"microbatches", 2}}), fails("unknown field 'microbatches'"));
  EXPECT_THAT([] { Partition(Layers(Pipeline({"h0", "h1"}, 1 << 30), 3), 0); }, fails("use fewer"));

  const Module module = Layers(Pipeline({"h0", "h1"}, 2), 3);
  ShardTensor(module.main().Find("x"), Meshes(module)[0], {"pp", "_"});
  EXPECT_THAT([&] { Complete(module); }, FailsWith(Code::kInvalidArgument, "'x'", "'pp'"));
}

}  // namespace
}  // namespace tandem
