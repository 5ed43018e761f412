// Small models with the real kernels: mixed devices, eager mode, and a bad embedding id.
#include <cmath>

#include "tandem/eager.h"
#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;

TANDEM_SUITE_ON_EACH_DEVICE(ModelsTest);

constexpr int64_t kSeed = 2020;

// With `streams`, the two branches after `s` are on streams of their own.
Module MixedDevices(bool streams) {
  const Module module;
  module.set("seed", kSeed);
  const Program main = module.main();
  const auto on = [&](const char* device, int stream, const std::function<Value()>& build) {
    const DeviceGuard device_guard(main, device);
    const StreamGuard stream_guard(main, streams ? stream : 0);
    return build();
  };
  const Type rows{DType::kF32, {4, 64}};
  const Value data = on("cpu", 0, [&] { return Ones(main, rows); });
  const Value w = on("gpu", 1, [&] { return RandomNormal(main, {DType::kF32, {64, 64}}).Named("w"); });
  const Value bias = on("gpu", 2, [&] { return Ones(main, rows); });
  const Value a = on("gpu", 0, [&] { return MatMul(data, w) + bias; });
  const Value s = on("cpu", 0, [&] { return a - data; });
  const Value t = on("cpu", 1, [&] { return Silu(s); });
  const Value left = on("gpu:0", 2, [&] { return Silu(bias + s); });
  main.Output("y", on("gpu:0", 0, [&] { return Mean(left + (t - data)); }));
  return module;
}

// The output of MixedDevices, where every row of `s` is the sums of w's columns.
double MixedDevicesByHand(const Tensor& w) {
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  double total = 0;
  for (int column = 0; column < 64; ++column) {
    double s = 0;
    for (int row = 0; row < 64; ++row) s += w.at(row * 64 + column);
    total += silu(1 + s) + silu(s) - 1;
  }
  return total / 64;
}

std::vector<Tensor> TwoSteps(const Executor& executor, const Module& module) {
  executor.Run(module.startup());
  std::vector<Tensor> outputs;
  for (int step = 0; step < 2; ++step) outputs.push_back(executor.Run(module.main()).get<Tensor>("y"));
  return outputs;
}

TEST_P(ModelsTest, MixedDevicesEqualTheSequentialScheduleBitForBit) {
  const std::vector<Tensor> expected = TwoSteps(NewExecutor({.sequential = true}), MixedDevices(false));
  EXPECT_NE(expected[0], expected[1]);
  for (const bool streams : {false, true}) {
    const Module module = MixedDevices(streams);
    for (int seed = 0; seed < 10; ++seed) EXPECT_EQ(TwoSteps(NewExecutor({.seed = seed}), module), expected);
  }
}

TEST_P(ModelsTest, MixedDevicesGiveTheRightValueWithOneCopyOfEachValue) {
  const Module module = MixedDevices(true);
  executor_.Run(module.startup());
  executor_.Run(module.main());
  executor_.Run(module.main());
  // Up go data, s, t and the random state's increment; down come a and y.
  EXPECT_LE(Count("host_to_device_copies"), on_accelerator() ? 4 : 0);
  EXPECT_EQ(Count("device_to_host_copies"), on_accelerator() ? 2 : 0);
  const std::vector<Tensor> fetched = executor_.Run(module.main(), {}, {"y", "w"});
  EXPECT_NEAR(fetched[0].at(0), MixedDevicesByHand(fetched[1]), 1e-4);
}

// fc(a, 2) + 2 * ones[2,2], and its double.
Values FullyConnected(Program program) {
  const Module module = program.module();
  module.set("seed", kSeed);
  const Value a = Ones(program, {DType::kF32, {2, 2}});
  const Value w = Parameter(module, "fc.weight", {DType::kF32, {2, 2}}, NormalInit(1));
  const Value b = Parameter(module, "fc.bias", {DType::kF32, {2}}, NormalInit(1));
  const Value c = MatMul(a, w) + b + 2 * Ones(program, a.type());
  return {c, c * 2};
}

TEST_P(ModelsTest, EagerAndStaticModesAreBitEqualOnRepeatedRuns) {
  const Module module;
  const Values values = FullyConnected(module.main());
  executor_.Run(module.startup());
  for (int run = 0; run < 3; ++run) {
    const std::vector<Tensor> fetched = executor_.Run(module.main(), {}, {values[0], values[1]});
    EXPECT_NE(fetched[0].at(0), fetched[0].at(1));
    EXPECT_EQ(fetched[1].at(0), 2 * fetched[0].at(0));
    Eager eager({.device = GetParam()});
    const Values at_once = FullyConnected(eager.program());
    EXPECT_THAT(fetched, ElementsAre(eager.Get(at_once[0]), eager.Get(at_once[1])));
  }
}

TEST_P(ModelsTest, EagerRandomOpsDrawWhatTheFirstStaticStepDraws) {
  const auto build = [](Program program) {
    program.module().set("seed", kSeed);
    const Value w = Parameter(program.module(), "w", {DType::kF32, {8}}, NormalInit(1));
    return Dropout(w + RandomUniform(program, w.type()), 0.5);
  };
  const Module module;
  module.main().Output("y", build(module.main()));
  executor_.Run(module.startup());
  Eager eager({.device = GetParam()});
  EXPECT_EQ(eager.Get(build(eager.program())), Y(module));
}

TEST_P(ModelsTest, EagerOpsRunOnceAsTheyAreBuilt) {
  Eager eager({.device = GetParam()});
  const Program program = eager.program();
  const Value first = program.Create("probe.ticket", {}).result();
  const Tensor between = Y(ParseMain("\n%y = probe.ticket()\noutput \"y\" %y"));
  const Value second = program.Create("probe.ticket", {}).result();
  EXPECT_EQ(eager.Get(second).at(0), between.at(0) + 1);
  EXPECT_EQ(eager.Get(first).at(0), between.at(0) - 1);
}

TEST_P(ModelsTest, EagerModeFailsAtTheBuilderAndGoesOn) {
  Eager eager({.device = GetParam()});
  Value x = Variable(eager.module(), "x", {DType::kF32, {1}}, ConstantInit(-2));
  EXPECT_THAT([&] { Build("probe.check", x); }, FailsWith(Code::kInvalidArgument, "-2 is negative", "models_test.cc"));
  const DeviceGuard host(eager.program(), "cpu");
  for (int i = 0; i < 3; ++i) Increment(x);
  EXPECT_EQ(eager.Get(Build("probe.check", x).result()), Floats({1}));
  const Module other;
  EXPECT_THAT([&] { eager.Get(Ones(other.main(), x.type())); }, FailsWith(Code::kInvalidArgument));
}

TEST_P(ModelsTest, AnEmbeddingIdOutOfRangeIsNamedAlsoAfterAGoodBatch) {
  const Module module;
  const Value table = Iota(module.main(), {DType::kF32, {10, 1}}, 0);
  const int line = __LINE__ + 1;
  module.main().Output("y", Sum(Embedding(table, module.main().Input("ids", {DType::kI64, {2}}))));
  const auto run = [&](int64_t id) { return Y(module, {{"ids", Tensor::Of<int64_t>({2}, {1, id})}}).at(0); };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT([&] { run(11); },
                FailsWith(Code::kInvalidArgument, "embedding", Str("models_test.cc:", line), " 11 ", "[0, 10)"));
    EXPECT_EQ(run(9), 10);
  }
}

}  // namespace
}  // namespace tandem::test
