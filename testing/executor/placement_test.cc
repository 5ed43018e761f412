// Devices, streams, the copies between them, and ops that work in place.
#include <pthread.h>

#include <set>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/variables.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;

TANDEM_SUITE_ON_EACH_DEVICE(PlacementTest);

std::vector<int64_t> Integers(const Attrs& outputs) {
  std::vector<int64_t> integers;
  for (const auto& [name, output] : outputs) integers.push_back(*output.AsTensor().data<int64_t>());
  return integers;
}

// Each op is a probe with no operands.
Module Probes(const std::vector<std::string>& ops) {
  std::string text;
  for (size_t i = 0; i < ops.size(); ++i) text += Str("\n%p", i, " = ", ops[i], "\noutput \"p", i, "\" %p", i);
  return ParseMain(text);
}

TEST_P(PlacementTest, GuardsPickTheDeviceAndTheStream) {
  const Module module;
  const Program main = module.main();
  int outputs = 0;
  const auto probe = [&] { main.Output(Str(outputs++), main.Create("probe.thread", {}).result()); };
  probe();
  for (const char* device : {"gpu", "gpu:0", "cpu"}) {
    const DeviceGuard guard(main, device);
    probe();
  }
  for (const int stream : {0, 1, 2, 1}) {
    const StreamGuard guard(main, stream);
    probe();
  }
  const std::vector<int64_t> t = Integers(executor_.Run(main));
  const auto caller = static_cast<int64_t>(pthread_self());
  ASSERT_THAT(t, ElementsAre(t[0], t[0], t[0], caller, t[0], t[5], t[6], t[5]));
  EXPECT_EQ(t[0] == caller, !on_accelerator());
  EXPECT_EQ(std::set({t[0], t[5], t[6], caller}).size(), on_accelerator() ? 4 : 3);
}

TEST_P(PlacementTest, APassMovesAnOpBySettingItsAttributes) {
  const Module module = Probes({"probe.thread()"});
  const Op op = module.main().first();
  const auto runs_on_caller = [&] {
    return Integers(executor_.Run(module.main()))[0] == static_cast<int64_t>(pthread_self());
  };
  op.set("device", "cpu");
  EXPECT_TRUE(runs_on_caller());
  op.set("stream", 1);
  EXPECT_FALSE(runs_on_caller());
  op.set("stream", 0);
  op.set("device", "gpu");
  EXPECT_EQ(runs_on_caller(), !on_accelerator());
}

TEST_P(PlacementTest, UnknownPlacementsAreRefused) {
  const auto run = [&](const char* placement) {
    return [=, this] { executor_.Run(Probes({Str("probe.thread() {", placement, "}")}).main()); };
  };
  EXPECT_THAT(run("device = \"tpu\""), FailsWith(Code::kInvalidArgument, "tpu", "cpu", "gpu", "probe.thread"));
  EXPECT_THAT(run("device = \"gpu:1\""), FailsWith(Code::kInvalidArgument, "gpu:1", "probe.thread"));
  EXPECT_THAT(run("device = \"sim\""), FailsWith(Code::kInvalidArgument, "sim", "probe.thread"));
  EXPECT_THAT(run("device = 0"), FailsWith(Code::kInvalidArgument, "device", "probe.thread"));
  EXPECT_THAT(run("stream = -1"), FailsWith(Code::kInvalidArgument, "stream", "probe.thread"));
  EXPECT_THAT(run("stream = \"one\""), FailsWith(Code::kInvalidArgument, "stream", "probe.thread"));
}

TEST_P(PlacementTest, AValueIsCopiedOnceInEachDirection) {
  const Module module = ParseMain(R"(
    %x = input "x" : f32[2]
    %a = add(%x, %x)
    %b = mul(%x, %a) {stream = 1}
    %c = add(%x, %b) {stream = 2}
    %d = neg(%c) {device = "cpu"}
    %e = mul(%c, %d) {device = "cpu", stream = 1}
    %y = add(%e, %x) {device = "cpu"}
    output "y" %y
    output "c" %c)");
  for (int step = 0; step < 2; ++step) {
    EXPECT_EQ(Y(module, {{"x", Floats({1, 2})}}), Floats({-8, -98}));
    EXPECT_EQ(Count("host_to_device_copies"), on_accelerator() ? 1 : 0);
    EXPECT_EQ(Count("device_to_host_copies"), on_accelerator() ? 1 : 0);
  }
}

TEST_P(PlacementTest, HostOpsOnFeedsAndConstantsNeedNoCopy) {
  const Module module = ParseMain(R"(
    %x = input "x" : f32[2]
    %c = constant {value = dense<f32[2]>[10.0, 20.0]}
    %y = add(%x, %c) {device = "cpu"}
    output "y" %y)");
  EXPECT_EQ(Y(module, {{"x", Floats({1, 2})}}), Floats({11, 22}));
  EXPECT_EQ(Count("host_to_device_copies") + Count("device_to_host_copies") + Count("waits"), 0);
}

TEST_P(PlacementTest, VariablesStayOnTheDevice) {
  const Module module;
  Value w = Variable(module, "w", {DType::kF32, {2}}, ConstantInit(1));
  Rebind(w, w + w);
  executor_.Run(module.startup());
  for (int step = 0; step < 3; ++step) executor_.Run(module.main());
  EXPECT_EQ(Count("host_to_device_copies") + Count("device_to_host_copies"), 0);
  EXPECT_EQ(executor_.scope().Get("w"), Floats({8, 8}));
}

TEST_P(PlacementTest, AKernelMayKeepOutOfGraphs) {
  const auto replayed = [&](const char* op) {
    const Module module = ParseMain(Str(R"(
      %x = input "x" : f32[1]
      %a = neg(%x)
      %b = neg(%a)
      %c = )",
                                        op, R"((%b)
      %d = neg(%c)
      %y = neg(%d)
      output "y" %y)"));
    for (const float x : {1, 2, 3, 4}) EXPECT_EQ(Y(module, {{"x", Floats({x})}}), Floats({x}));
    return Count("replayed_kernels");
  };
  const bool has_graphs = GetParam() == "cuda";
  EXPECT_EQ(replayed("probe.copy"), has_graphs ? 5 : 0);
  EXPECT_EQ(replayed("probe.unrecorded"), has_graphs ? 4 : 0);
}

TEST_P(PlacementTest, IndependentOpsRunSideBySide) {
  for (const char* placement : {"device = \"cpu\", ", ""}) {
    const Module module = ParseMain(Str(R"(
      %x = input "x" : f32[1]
      %a = probe.meet(%x) {)",
                                        placement, R"(stream = 1}
      %b = probe.meet(%x) {)",
                                        placement, R"(stream = 0}
      %y = add(%a, %b)
      output "y" %y)"));
    EXPECT_EQ(Y(module, {{"x", Floats({2})}}), Floats({4}));
  }
}

// If %negated overwrote %shared, it would have to wait for %a, which waits for %b.
TEST_P(PlacementTest, WorkingInPlaceDoesNotMakeOneStreamWaitForAnother) {
  const Module module = ParseMain(R"(
    %x = input "x" : f32[1]
    %shared = add(%x, %x)
    %a = probe.meet(%shared) {stream = 1}
    %negated = neg(%shared)
    %b = probe.meet(%negated)
    %y = mul(%a, %b)
    output "y" %y)");
  EXPECT_EQ(Y(module, {{"x", Floats({2})}}), Floats({-16}));
}

TEST_P(PlacementTest, ListOrderIsIssueOrderOnAStream) {
  const Module module = Probes({"probe.ticket() {stream = 1, sleep_ms = 5}",
                                "probe.ticket() {stream = 1, sleep_ms = 1}", "probe.ticket() {stream = 1}"});
  const std::vector<int64_t> t = Integers(executor_.Run(module.main()));
  EXPECT_THAT(t, ElementsAre(t[0], t[0] + 1, t[0] + 2));
}

TEST_P(PlacementTest, SequentialModeWaitsForEachOp) {
  const Module module =
      Probes({"probe.ticket() {stream = 1, sleep_ms = 9}", "probe.ticket() {stream = 2, sleep_ms = 6}",
              "probe.ticket() {device = \"cpu\", stream = 3, sleep_ms = 3}", "probe.ticket() {device = \"cpu\"}"});
  const std::vector<int64_t> t = Integers(NewExecutor({.sequential = true}).Run(module.main()));
  EXPECT_THAT(t, ElementsAre(t[0], t[0] + 1, t[0] + 2, t[0] + 3));
}

TEST_P(PlacementTest, ARunEndsByWaitingForAllStreams) {
  const Module ticket = Probes({"probe.ticket() {device = \"cpu\"}"});
  const Module unfetched = ParseMain(R"(
    %a = probe.ticket() {stream = 1, sleep_ms = 10}
    %b = probe.ticket() {device = "cpu", stream = 2, sleep_ms = 10})");
  const int64_t before = Integers(executor_.Run(ticket.main()))[0];
  executor_.Run(unfetched.main());
  EXPECT_THAT(Integers(executor_.Run(ticket.main())), ElementsAre(before + 3));
}

TEST_P(PlacementTest, AWaitThatAnotherImpliesIsNotPlanned) {
  const auto waits = [&](const char* second_operand) {
    EXPECT_EQ(Y(ParseMain(Str(R"(
      %a = fill_constant() {shape = [1], dtype = "f32", value = 7.0, stream = 1}
      %b = probe.copy(%a) {stream = 2}
      %y = add(%b, )",
                              second_operand, R"() {stream = 3}
      output "y" %y)"))),
              Floats({14}));
    return Count("waits");
  };
  EXPECT_GE(waits("%b"), 2);
  EXPECT_EQ(waits("%a"), waits("%b"));
}

// A slow reader of one step must be done before the next step's writer starts, in the feed's copy and in the variable.
TEST_P(PlacementTest, StepsDoNotOverlap) {
  const Module module = ParseModule(R"(
    variable "count" : f32[1]
    variable "seen" : f32[1]
    main {
      %x = input "x" : f32[1]
      %count = read "count"
      %slow = probe.copy(%count) {stream = 1, sleep_ms = 2}
      %seen = mul(%slow, %x) {stream = 1}
      assign "seen" %seen
      %next = add(%count, %x) {stream = 2}
      assign "count" %next
    })");
  executor_.scope().Set("count", Floats({1}));
  for (const float x : {2, 3, 4}) executor_.Run(module.main(), {{"x", Floats({x})}});
  EXPECT_EQ(executor_.scope().Get("count"), Floats({10}));
  EXPECT_EQ(executor_.scope().Get("seen"), Floats({24}));
}

// The middle op is on the writer's stream, or the reader's, or neither, and gives no reason to join them.
TEST_P(PlacementTest, AnOpBetweenAWriterAndItsReaderDoesNotHideTheirEdge) {
  for (const int middle : {1, 2, 3}) {
    const Module module = ParseMain(Str(R"(
      %x = input "x" : f32[1]
      %other = probe.copy(%x) {stream = 1}
      %a = probe.copy(%x) {stream = 1, sleep_ms = 2}
      %b = neg(%other) {stream = )",
                                        middle, R"(}
      %y = probe.copy(%a) {stream = 2}
      output "y" %y
      output "b" %b)"));
    for (int seed = 0; seed < 8; ++seed) {
      EXPECT_EQ(NewExecutor({.seed = seed}).Run(module.main(), {{"x", Floats({7})}}).get<Tensor>("y"), Floats({7}));
    }
  }
}

TEST_P(PlacementTest, IncrementOnTheHostOfAValueFromTheDeviceGivesOneEachRun) {
  const Module module;
  const Program main = module.main();
  Value x;
  {
    const DeviceGuard guard(main, "gpu");
    x = FillConstant(main, {DType::kF32, {1}}, 0).Named("x");
  }
  {
    const DeviceGuard guard(main, "cpu");
    Increment(x);
  }
  for (int run = 0; run < 10; ++run) EXPECT_THAT(executor_.Run(main, {}, {x, "x"}), ::testing::Each(Floats({1})));
}

TEST_P(PlacementTest, IncrementOfAVariableCountsUp) {
  for (const char* device : {"cpu", "gpu"}) {
    const Module module;
    Value x = Variable(module, "x", {DType::kF32, {1}});
    const DeviceGuard guard(module.main(), device);
    Increment(x);
    executor_.Run(module.startup());
    for (float run = 1; run <= 10; ++run) {
      EXPECT_EQ(executor_.Run(module.main(), {}, {x})[0], Floats({run}));
      EXPECT_EQ(executor_.scope().Get("x"), Floats({run}));
    }
  }
}

TEST_P(PlacementTest, NoOpOverwritesAFeedAConstantOrAnEarlierResult) {
  const Module module = ParseMain(R"(
    %x = input "x" : f32[2]
    %c = constant {value = dense<f32[2]>[10.0, 20.0]}
    %a = probe.reverse(%x)
    %b = probe.reverse(%c)
    %y = add(%a, %b)
    output "y" %y)");
  const Tensor feed = Floats({1, 2});
  const Tensor first = Y(module, {{"x", feed}});
  EXPECT_EQ(Y(module, {{"x", first}}), Floats({31, 32}));
  EXPECT_EQ(first, Floats({22, 11}));
  EXPECT_EQ(feed, Floats({1, 2}));
}

TEST_P(PlacementTest, VariablesAreReadOnEntryAndAssignedOnExit) {
  const Module module = ParseModule(R"(
    variable "a" : f32[2]
    variable "b" : f32[2]
    variable "c" : f32[2]
    main {
      %a = read "a"
      assign "b" %a
      %b = read "b"
      assign "a" %b
      %c = read "c"
      %next = probe.reverse(%c)
      assign "c" %next
      %again = read "c"
      %y = add(%again, %b)
      output "y" %y
    })");
  const Scope scope = executor_.scope();
  scope.Set("a", Floats({10, 10}));
  scope.Set("b", Floats({20, 20}));
  scope.Set("c", Floats({1, 2}));
  EXPECT_EQ(Y(module), Floats({21, 22}));
  EXPECT_EQ(scope.Get("a"), Floats({20, 20}));
  EXPECT_EQ(scope.Get("b"), Floats({10, 10}));
  EXPECT_EQ(Y(module), Floats({12, 11}));
}

}  // namespace
}  // namespace tandem::test
