// Faults that other systems shipped, in accumulation, clipping, ZeRO, loss scaling and passes on communication.
// "a | b" means that rank 0 holds a and rank 1 holds b.
#include <limits>

#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"
#include "testing/conformance/sharding/test_helpers.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::DoubleNear;
using ::testing::Each;
using ::testing::ElementsAre;
using Numbers = std::vector<double>;
using Passes = std::vector<std::string>;

Numbers NumbersOf(const Attrs& tensors, const char* name) { return tensors.get<Tensor>(name).values(); }

Value Ones(const Module& module, const char* name, const Type& type) {
  return Parameter(module, name, type, ConstantInit(1));
}

// Each row of the input x is its gradient of w, which starts at 1. The loss is the sum over rows, times `factor`.
Module Descent(int ranks, int64_t rows, double factor) {
  const Module module;
  const Value x = ShardTensor(module.main().Input("x", {DType::kF64, {rows}}), Mesh::Of("m", {{"dp", ranks}}), {"dp"});
  Minimize(Sum(x * Ones(module, "w", {DType::kF64, {}})) * factor, "sgd:lr=1");
  module.main().Output("gradient", module.main().Find("w.grad"));
  return module;
}

TEST(AccumulationFaults, EachRoundIsAveragedOnce) {
  ThreadRanks ranks(1);
  ranks.Load(Descent(1, 2, 0.5), {.passes = {"gradient_merge:k=2"}});
  for (int round = 0; round < 2; ++round) ranks.Step({{"x", Doubles({2}, {1, 1})}});
  EXPECT_THAT(NumbersOf(ranks.Variables(), "w"), ElementsAre(1 - 2));
}

TEST(AccumulationFaults, AMeanOverTokensWeighsEachToken) {
  const Module module;
  const Value losses = module.main().Input("losses", {DType::kF64, {2, 3}});
  const Value counted = module.main().Input("counted", losses.type());
  const Value total = Sum(losses * counted * Ones(module, "w", {DType::kF64, {}}));
  Minimize((total / Sum(counted)).Named("loss"), "sgd");
  ThreadRanks ranks(1);
  ranks.Load(module, {.passes = {"gradient_merge:k=2"}, .fetches = {{"loss", "w.grad"}}});
  const Attrs outputs =
      ranks.Step({{"losses", Doubles({2, 3}, {2, 9, 9, 4, 4, 4})}, {"counted", Doubles({2, 3}, {1, 0, 0, 1, 1, 1})}});
  EXPECT_THAT(NumbersOf(outputs, "loss"), ElementsAre(3.5));
  EXPECT_THAT(NumbersOf(outputs, "w.grad"), ElementsAre(3.5));
}

// ThreadRanks fails unless both ranks hold the same.
TEST(AccumulationFaults, EveryMicroBatchOfEveryStepIsReduced) {
  ThreadRanks ranks(2);
  ranks.Load(Descent(2, 4, 0.5), {.passes = {"gradient_merge:k=2", "fuse_all_reduce", "overlap_communication"}});
  EXPECT_THAT(NumbersOf(ranks.Step({{"x", Doubles({4}, {1, 2, 3, 4})}}), "gradient"), ElementsAre(5));
  for (int step = 0; step < 3; ++step) {
    EXPECT_THAT(NumbersOf(ranks.Step({{"x", Doubles({4}, {1, 1, 3, 3})}}), "gradient"), ElementsAre(4));
  }
}

// In bfloat16, 256 + 1 is 256.
TEST(AccumulationFaults, SmallGradientsAreNotLostToARunningTotalInLowPrecision) {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {5, 1}});
  Minimize(Sum(MatMul(x, Ones(module, "w", {DType::kF32, {1, 1}}))), "sgd");
  ThreadRanks ranks(1);
  ranks.Load(module, {.passes = {"amp", "gradient_merge:k=5"}, .fetches = {{"w.grad"}}});
  EXPECT_THAT(NumbersOf(ranks.Step({{"x", Tensor::Of<float>({5, 1}, {256, 1, 1, 1, 1})}}), "w.grad"), ElementsAre(260));
}

TEST(ClippingFaults, TheNormCountsEachElementOnceWhereverItLies) {
  const auto clip = [](double copied_gradient, const Numbers& split_gradient) {
    const Module module;
    const Program main = module.main();
    const Value split = ShardTensor(Ones(module, "split", {DType::kF64, {2}}), Mesh::Of("m", {{"tp", 2}}), {"tp"});
    const Value first = Sum(split * main.Constant(Doubles({2}, split_gradient)));
    Minimize(first + Ones(module, "copied", {DType::kF64, {}}) * copied_gradient, "sgd:lr=1,max_grad_norm=1");
    ThreadRanks ranks(2);
    ranks.Load(module, {.fetches = {{"grad_norm"}}});
    EXPECT_THAT(NumbersOf(ranks.Step(), "grad_norm"), ElementsAre(5));
    EXPECT_NEAR(NumbersOf(ranks.Variables(), "copied")[0], 1 - copied_gradient / 5, 1e-6);
    EXPECT_NEAR(NumbersOf(ranks.Variables(), "split")[0], 1 - split_gradient[0] / 5, 1e-6);
  };
  clip(0, {3, 4});
  clip(3, {4, 0});
}

// The first stage's gradient is 2, and the last stage's 3.
TEST(TiedWeightFaults, AShardedOptimizerSumsOverStages) {
  const Module module;
  const Mesh mesh = Mesh::Of("m", {{"dp", 2}, {"pp", 2}});
  const Value x = ShardTensor(module.main().Input("x", {DType::kF64, {2, 2}}), mesh, {"dp", "_"});
  const Value w = Ones(module, "w", {DType::kF64, {2}});
  const Value first = (x * w).Named("first");
  const Value again = (first * 0 + 1.5) * w;
  Minimize(Sum(first + again), "momentum:lr=0.1");
  module.set("pipeline", Attrs{{"cuts", Passes{"first"}}});
  for (const int stage : {1, 2, 3}) {
    ThreadRanks ranks(4);
    ranks.Load(module, {.passes = {Str("shard_optimizer:stage=", stage)}});
    ranks.Step({{"x", Doubles({2, 2}, {1, 1, 1, 1})}});
    EXPECT_EQ(ranks.module(0).FindVariable("w.momentum_buffer").dim(0), 1);
    EXPECT_THAT(NumbersOf(ranks.Variables(), "w"), ElementsAre(DoubleNear(0.5, 1e-12), DoubleNear(0.5, 1e-12)));
  }
}

TEST(PrefetchFaults, EachLayerGetsItsOwnWeight) {
  const Module module;
  const Value x = ShardTensor(module.main().Input("x", {DType::kF64, {2, 2}}), Mesh::Of("m", {{"dp", 2}}), {"dp", "_"});
  Value y = x;
  for (const int value : {1, 10, 100, 1000}) {
    const Value w = Parameter(module, Str("w", value), {DType::kF64, {2}}, ConstantInit(value));
    y = value == 1 ? y * w : y + w;
  }
  module.main().Output("y", y);
  Minimize(Sum(y), "sgd");
  ThreadRanks ranks(2, {.device = "sim"});
  ranks.Load(module, {.passes = {"shard_optimizer:stage=3", "overlap_communication"}});
  EXPECT_THAT(NumbersOf(ranks.Step({{"x", Doubles({2, 2}, {0, 0, 0, 0})}}), "y"), ElementsAre(1110, 1110, 1110, 1110));
}

// The loss is sum(y^2) / 2, so dx is y / (1 - rate) under the same mask.
TEST(RandomFaults, ARecomputedDropoutDrawsTheSameMask) {
  const Module module;
  const Value x = ShardTensor(tandem::Ones(module.main(), {DType::kF64, {64}}), Mesh::Of("m", {{"dp", 2}}), {"dp"});
  const Value y = Dropout(x, 0.5).Named("y");
  Gradients(Sum((y * y).Named("square")) * 0.5, {x})[0].Named("dx");
  ThreadRanks ranks(2);
  ranks.Load(module, {.passes = {"recompute:checkpoints=square", "cse"}, .fetches = {{"y", "dx"}}});
  ASSERT_TRUE(ranks.module(0).main().Find("y.recomputed"));
  for (int step = 0; step < 2; ++step) {
    const Attrs outputs = ranks.Step();
    Numbers expected = NumbersOf(outputs, "y");
    EXPECT_THAT(expected, ::testing::IsSupersetOf({0.0, 2.0}));
    for (double& value : expected) value *= 2;
    EXPECT_EQ(NumbersOf(outputs, "dx"), expected);
  }
}

// Each rank has one element of w, and x holds their gradients.
void ExpectOverflowToBeShared(const Module& module, const std::function<std::vector<Attrs>(float)>& feeds) {
  ThreadRanks ranks(2);
  ranks.Load(module, {.passes = {"amp:dtype=float16,init_scale=8,growth_interval=2"}});
  const auto step = [&](float first_gradient, const char* variable) {
    ranks.StepApart(feeds(first_gradient));
    return Numbers{ranks.scope(0).Get(variable).at(0), ranks.scope(1).Get(variable).at(0)};
  };
  for (const float bad : {std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN(), 6e4F}) {
    EXPECT_THAT(step(bad, "w"), Each(1));
  }
  for (const int rank : {0, 1}) {
    EXPECT_EQ(ranks.scope(rank).Get("w.momentum_buffer").at(0), 0);
    EXPECT_EQ(ranks.scope(rank).Get("optimizer.step").at(0), 0);
    EXPECT_EQ(ranks.scope(rank).Get("amp.skipped_steps").at(0), 3);
    EXPECT_EQ(ranks.scope(rank).Get("amp.loss_scale").at(0), 1);
  }
  EXPECT_THAT(step(1, "w"), Each(0.75));
  EXPECT_THAT(step(1, "amp.loss_scale"), Each(2));
  EXPECT_THAT(step(1, "amp.loss_scale"), Each(2));
  EXPECT_THAT(step(1, "w.momentum_buffer"), Each(1.875));
}

TEST(LossScalingFaults, AllRanksSkipAStepThatOverflowsOnOne) {
  const auto model = [](int64_t elements) {
    const Module module;
    const Value x = module.main().Input("x", {DType::kF32, {elements, 1}});
    const Value w = Ones(module, "w", x.type());
    if (elements > 1) ShardTensor(w, Mesh::Of("m", {{"tp", 2}}), {"tp", "_"});
    if (elements == 1) module.set("per_rank", true);
    Minimize(Sum(MatMul(x, w, {.batch_dims = 1})), "momentum:lr=0.25,momentum=0.5");
    return module;
  };
  ExpectOverflowToBeShared(
      model(2), [](float first) { return std::vector<Attrs>(2, {{"x", Tensor::Of<float>({2, 1}, {first, 1})}}); });
  ExpectOverflowToBeShared(model(1), [](float first) {
    return std::vector<Attrs>{{{"x", Tensor::Of<float>({1, 1}, {first})}}, {{"x", Tensor::Of<float>({1, 1}, {1})}}};
  });
}

// Two ranks with a text each, under all the passes that touch communication.
class PerRankFaults : public ::testing::Test {
 protected:
  // In a rank's main program, %a is 1 | 2 and %b is 10 | 20.
  void Run(const std::string& first, const std::string& second, const std::string& declarations = "") {
    std::vector<Module> modules;
    for (const int rank : {0, 1}) {
      modules.push_back(
          ParseBody(Str("attributes {per_rank = true}\ngroup 1 = [1, 0]\n", declarations, "\nmain {\n",
                        "%a = input \"a\" : f64[1]\n%b = input \"b\" : f64[1]\n", rank == 0 ? first : second, "\n}")));
    }
    ranks.LoadEach(modules, {.passes = {"sequence_parallel", "dce", "fuse_all_reduce", "overlap_communication"}});
    outputs = ranks.StepApart(
        {{{"a", Doubles({1}, {1})}, {"b", Doubles({1}, {10})}}, {{"a", Doubles({1}, {2})}, {"b", Doubles({1}, {20})}}});
  }
  void RunOnBoth(const std::string& body, const std::string& declarations = "") { Run(body, body, declarations); }

  std::vector<Numbers> Output(const char* name) const {
    return {NumbersOf(outputs[0], name), NumbersOf(outputs[1], name)};
  }
  std::vector<std::string> Calls(int rank) const { return Names(Collectives(ranks.module(rank).main())); }

  ThreadRanks ranks{2, {.device = "sim", .timeout = 60}};
  std::vector<Attrs> outputs;
};

TEST_F(PerRankFaults, KindsReductionsTypesAndGroupsShareNoBucket) {
  RunOnBoth(R"(
    %by_rank = concat(%a, %b) {axis = 0}
    %x = all_to_all(%by_rank) {split_axis = 0, concat_axis = 0}
    %sum = all_reduce(%x)
    %part = reduce_scatter(%x)
    %most = all_reduce(%x) {reduction = "max"}
    %single = cast(%x) {dtype = "f32"}
    %single_sum = all_reduce(%single)
    %other_sum = all_reduce(%x) {ring_id = 1}
    %rest = add(%most, %other_sum)
    output "sum" %sum
    output "part" %part
    output "single_sum" %single_sum
    output "rest" %rest)");
  EXPECT_EQ(Calls(0).size(), 6);
  EXPECT_THAT(Output("sum"), Each(Numbers{11, 22}));
  EXPECT_THAT(Output("part"), ElementsAre(Numbers{11}, Numbers{22}));
  EXPECT_THAT(Output("single_sum"), Each(Numbers{11, 22}));
  EXPECT_THAT(Output("rest"), Each(Numbers{21, 42}));
}

TEST_F(PerRankFaults, AFusedSumIsNoMean) {
  RunOnBoth(R"(
    %product = scale(%a) {scale = 3.0, bias = -1.0}
    %sum = all_reduce(%product)
    %other = all_reduce(%b)
    output "sum" %sum)");
  EXPECT_EQ(Calls(0).size(), 1);
  EXPECT_THAT(Output("sum"), Each(Numbers{7}));
}

TEST_F(PerRankFaults, AReduceScatterKeepsTheAxisOfItsSlice) {
  const auto column = [](const char* matrix, int index) {
    return Str("%x = constant() {value = dense<f64[2,2]>", matrix, "}\n%sum = all_reduce(%x)\n",
               "%y = slice(%sum) {axis = 1, start = ", index, ", stop = ", index + 1, "}\noutput \"y\" %y");
  };
  Run(column("[1.0, 2.0, 3.0, 4.0]", 0), column("[10.0, 20.0, 30.0, 40.0]", 1));
  EXPECT_THAT(Calls(1), ElementsAre("reduce_scatter"));
  EXPECT_THAT(Output("y"), ElementsAre(Numbers{11, 33}, Numbers{22, 44}));
}

// The mean gradients are 2, made on the device, and 3, made and reduced on the host on one rank only.
TEST_F(PerRankFaults, AGradientOnTheHostReachesTheBucket) {
  const auto step = [](const char* placement) {
    return Str(R"(%g = scale(%a) {scale = 2.0, bias = -1.0}
      %h = scale(%a) {scale = 2.0)",
               placement, R"(}
      %mean_g = all_reduce(%g) {reduction = "mean"}
      %mean_h = all_reduce(%h) {reduction = "mean")",
               placement, R"(}
      %both = concat(%mean_g, %mean_h) {axis = 0}
      %weights = scale(%both) {scale = -0.1, bias = 1.0}
      output "weights" %weights)");
  };
  Run(step(", device = \"cpu\""), step(""));
  EXPECT_EQ(Calls(0).size(), 1);
  EXPECT_THAT(Output("weights"), Each(ElementsAre(DoubleNear(0.8, 1e-12), DoubleNear(0.7, 1e-12))));
}

TEST_F(PerRankFaults, ACollectiveThatOneRankIgnoresStays) {
  Run("%sum = all_reduce(%a)\noutput \"sum\" %sum", "%sum = all_reduce(%a)");
  EXPECT_THAT(NumbersOf(outputs[0], "sum"), ElementsAre(3));
}

TEST_F(PerRankFaults, AReceiveStaysBehindASend) {
  const auto receive = [](int peer) {
    return Str("%y = recv() {peer = ", peer, ", out_shape = [1], dtype = \"f64\"}\n");
  };
  Run("%copy = opaque(%a)\n%late = abs(%copy)\nsend(%late) {peer = 1}\n" + receive(1) +
          "%z = neg(%b)\noutput \"y\" %y\noutput \"z\" %z",
      receive(0) + "send(%a) {peer = 0}\noutput \"y\" %y");
  EXPECT_TRUE(ranks.module(0).main().Find("y").producer().has("stream"));
  EXPECT_THAT(Output("y"), ElementsAre(Numbers{2}, Numbers{1}));
}

TEST_F(PerRankFaults, ABucketsOrderDoesNotFollowWhenItsMembersAreReady) {
  const std::string rest = "%ra = all_reduce(%x)\n%rb = all_reduce(%y)\noutput \"a\" %ra\noutput \"b\" %rb";
  Run("%x = abs(%a)\n%y = abs(%b)\n" + rest, "%y = abs(%b)\n%x = abs(%a)\n" + rest);
  EXPECT_EQ(Calls(1).size(), 1);
  EXPECT_THAT(Output("a"), Each(Numbers{3}));
  EXPECT_THAT(Output("b"), Each(Numbers{30}));
}

TEST_F(PerRankFaults, AWeightThatOneRankUsesIsInEveryRanksBucket) {
  const std::string rest = R"(
    %da, %db = gradient(%loss, %a, %b)
    %mean_da = all_reduce(%da) {reduction = "mean"}
    %mean_db = all_reduce(%db) {reduction = "mean"}
    output "da" %mean_da)";
  Run("%used = scale(%a) {scale = 4.0}\n%loss = add(%used, %b)" + rest, "%loss = neg(%b)" + rest);
  EXPECT_EQ(Calls(1).size(), 1);
  EXPECT_THAT(Output("da"), Each(Numbers{2}));
}

TEST_F(PerRankFaults, TheRootOfABroadcastAtStartupStays) {
  const auto module = [](int value, const char* kept) {
    return ParseBody(Str("variable \"w\" : f64[]\nstartup {\n%own = constant() {value = dense<f64[]>[", value,
                         ".0]}\n%shared = broadcast(%own) {root = 0}\nassign \"w\" %", kept, "\n}"));
  };
  ranks.LoadEach({module(5, "own"), module(0, "shared")}, {.passes = {"dce", "fuse_all_reduce"}});
  EXPECT_THAT(NumbersOf(ranks.Variables(), "w"), ElementsAre(5));
}

TEST_F(PerRankFaults, RanksAgreeThoughOnlyOneSendsAResult) {
  const std::string last = "\n%rb = all_reduce(%b)\noutput \"b\" %rb";
  Run("%ra = all_reduce(%a)\nsend(%ra) {peer = 1}" + last,
      "%ra = all_reduce(%a)\n%y = recv() {peer = 0, out_shape = [1], dtype = \"f64\"}\noutput \"y\" %y" + last);
  EXPECT_THAT(NumbersOf(outputs[1], "y"), ElementsAre(3));
  EXPECT_THAT(Output("b"), Each(Numbers{30}));
}

TEST_F(PerRankFaults, RanksThatCannotFindTheSameBucketStopAndSayWhy) {
  EXPECT_THAT([&] { Run("%x = all_reduce(%a)\n%y = all_reduce(%x)", "%x = all_reduce(%a)\n%y = all_reduce(%b)"); },
              FailsWith(Code::kInvalidArgument, "rank 0", "rank 1", "a bucket of 2", "fuse_all_reduce"));
}

TEST_F(PerRankFaults, SendsThatCrossAreReportedAsAWaitCycle) {
  const auto swap = [](int peer) {
    return Str("send(%a) {peer = ", peer, "}\n%y = recv() {peer = ", peer, ", out_shape = [1], dtype = \"f64\"}");
  };
  EXPECT_THAT([&] { Run(swap(1), swap(0)); }, FailsWith(Code::kInvalidArgument, "cycle", "rank 0", "rank 1"));
}

TEST_F(PerRankFaults, CountsThatDifferAreReportedFromInsideABucket) {
  const auto reduce = [](int count) {
    return Str("%x = broadcast_to(%a) {shape = [", count, "]}\n%ra = all_reduce(%x)\n%rb = all_reduce(%b)");
  };
  EXPECT_THAT([&] { Run(reduce(4), reduce(5)); },
              FailsWith(Code::kInvalidArgument, "rank 0", "rank 1", "4 f64 elements", "5 f64 elements"));
}

}  // namespace
}  // namespace tandem
