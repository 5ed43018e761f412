// Steady steps on a device that replays them from graphs.
#include "tandem/ops/nn.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

TANDEM_SUITE_ON_EACH_DEVICE(GraphsTest);

Attrs X(int step) { return {{"x", Floats({static_cast<float>(step), 1})}}; }

// `sum` is updated in place. `swapped` cannot be, as its old value is read afterwards, so its address alternates.
Module TwoStreams() {
  return ParseModule(R"(
    variable "sum" : f32[2]
    variable "swapped" : f32[2]
    main {
      %x = input "x" : f32[2]
      %sum = read "sum"
      %swapped = read "swapped"
      %a = neg(%x)
      %b = mul(%a, %a)
      %c = add(%swapped, %b) {stream = 1}
      %d = sub(%c, %swapped) {stream = 1}
      %e = add(%d, %swapped)
      %next = add(%sum, %e)
      assign "swapped" %c
      assign "sum" %next
      output "y" %e
    })");
}

void Reset(const Scope& scope, float value) {
  for (const char* name : {"sum", "swapped"}) scope.Set(name, Floats({value, 2}));
}

TEST_P(GraphsTest, ReplayedStepsFollowTheFeedsAndTheVariables) {
  const Module module = TwoStreams();
  const Executor host;
  for (const float start : {1, 100}) {
    Reset(host.scope(), start);
    Reset(executor_.scope(), start);
    for (int step = 0; step < 7; ++step) {
      EXPECT_EQ(executor_.Run(module.main(), X(step)), host.Run(module.main(), X(step))) << step;
      EXPECT_EQ(executor_.scope().Get("sum"), host.scope().Get("sum")) << step;
      if (start == 1 && step == 0) {
        EXPECT_EQ(Count("replayed_kernels"), 0);
      }
    }
    EXPECT_GE(Count("replayed_kernels"), 4);
  }
}

TEST_P(GraphsTest, AGraphIsNotReplayedOnAnArenaThatHasMoved) {
  const Module small = ParseMain("\n%x = input \"x\" : f32[2]\n%a = neg(%x)\n%y = add(%a, %a)\noutput \"y\" %y");
  const Module large = ParseMain("\n%x = input \"x\" : f32[9999]\n%y = neg(%x)\noutput \"y\" %y");
  for (int step = 0; step < 6; ++step) {
    if (step == 3) Y(large, {{"x", Floats(std::vector<float>(9999))}});
    EXPECT_EQ(Y(small, X(step + 1)), Floats({-2.0F * static_cast<float>(step + 1), -2}));
    EXPECT_EQ(Count("replayed_kernels"), step % 3 == 0 ? 0 : 2) << step;
  }
}

TEST_P(GraphsTest, AConstantStaysOnTheDeviceAndEndsNoGraph) {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {2}});
  const Value constant = module.main().Constant(Floats({10, 20}));
  module.main().Output("y", Build("add", Build("neg", x).result(), {constant}).result());
  module.main().Output("constant", constant);
  for (int step = 0; step < 3; ++step) EXPECT_EQ(Y(module, X(step)), Floats({10.0F - static_cast<float>(step), 19}));
  EXPECT_EQ(Count("host_to_device_copies"), 1);
  EXPECT_EQ(Count("replayed_kernels"), 2);
}

TEST_P(GraphsTest, OptionsThatLookAtEachOpTurnReplayOff) {
  const Module module = TwoStreams();
  for (const ExecutorOptions& options : {ExecutorOptions{.graphs = false}, ExecutorOptions{.check_nan = true},
                                         ExecutorOptions{.sequential = true}, ExecutorOptions{.profile_stop = 9}}) {
    executor_ = NewExecutor(options);
    Reset(executor_.scope(), 1);
    for (int step = 0; step < 5; ++step) executor_.Run(module.main(), X(step));
    EXPECT_EQ(Count("replayed_kernels"), 0);
  }
}

TEST_P(GraphsTest, ABadIdInAReplayedStepFailsAsOnTheHostAndUpdatesNothing) {
  const Module module = ParseModule(R"(
    variable "table" : f32[3,1]
    main {
      %ids = input "ids" : i64[3]
      %table = read "table"
      %rows = embedding(%table, %ids) {loc = "model.py:7"}
      %raised = scale(%rows) {scale = 1.0, bias = 1.0}
      %next = add(%table, %raised)
      assign "table" %next
    })");
  const auto ids = [](const std::vector<int64_t>& values) { return Attrs{{"ids", Tensor::Of<int64_t>({3}, values)}}; };
  const auto table = [](float value) { return Tensor::Of<float>({3, 1}, {value, value, value}); };
  const Executor host;
  host.scope().Set("table", table(0));
  std::string message;
  try {
    host.Run(module.main(), ids({0, 3, -1}));
  } catch (const Error& error) {
    message = error.what();
  }
  ASSERT_THAT(message, ::testing::HasSubstr("model.py:7"));

  executor_.scope().Set("table", table(0));
  for (int step = 0; step < 3; ++step) executor_.Run(module.main(), ids({0, 1, 2}));
  EXPECT_EQ(Count("replayed_kernels"), 3);
  EXPECT_THAT([&] { executor_.Run(module.main(), ids({0, 3, -1})); }, FailsWith(Code::kInvalidArgument, message));
  EXPECT_EQ(executor_.scope().Get("table"), table(7));
  executor_.Run(module.main(), ids({0, 1, 2}));
  EXPECT_EQ(executor_.scope().Get("table"), table(15));
}

TEST_P(GraphsTest, CheckNanNamesTheOp) {
  const Module module = ParseMain("\n%x = input \"x\" : f32[2]\n%y = log(%x)\noutput \"y\" %y");
  EXPECT_THAT([&] { NewExecutor({.check_nan = true}).Run(module.main(), X(-1)); },
              FailsWith(Code::kFailedPrecondition, "log", "element 0 of %y is NaN"));
}

}  // namespace
}  // namespace tandem::test
