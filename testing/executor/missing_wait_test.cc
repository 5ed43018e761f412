// Each wait that the planner adds is needed, and `sim` shows it: without the wait, some schedule goes wrong.
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

constexpr int kMaxSeeds = 400;

// Each step's outputs and variables. The feeds differ from step to step, so that a stale buffer shows.
std::vector<Attrs> RunSteps(const Executor& executor, const Module& module) {
  for (const Value variable : module.variables()) executor.scope().Set(variable.name(), Floats({100, 200}));
  std::vector<Attrs> steps;
  for (float step = 1; step <= 3; ++step) {
    Attrs& seen = steps.emplace_back(executor.Run(module.main(), {{"x", Floats({step, 10 * step})}}));
    for (const std::string& name : executor.scope().names()) seen.set(name, executor.scope().Get(name));
  }
  return steps;
}

// The number of waits in the module's plan.
int64_t ExpectEachWaitIsNeeded(const Module& module) {
  const std::vector<Attrs> expected = RunSteps(Executor({.device = "sim", .sequential = true}), module);
  int64_t waits = 0;
  for (int seed = 0; seed < 20; ++seed) {
    const Executor intact({.device = "sim", .seed = seed});
    EXPECT_TRUE(RunSteps(intact, module) == expected) << "seed " << seed;
    waits = Statistic(intact, "waits");
  }
  for (int64_t wait = 0; wait < waits; ++wait) {
    int seed = 0;
    const auto is_right = [&] {
      return RunSteps(Executor({.device = "sim", .seed = seed, .experimental = {{"drop_wait", wait}}}), module) ==
             expected;
    };
    while (seed < kMaxSeeds && is_right()) ++seed;
    EXPECT_LT(seed, kMaxSeeds) << "no schedule misses wait " << wait << " of " << waits;
  }
  return waits;
}

TEST(MissingWaitTest, BetweenCopiesAndKernels) {
  EXPECT_GE(ExpectEachWaitIsNeeded(ParseMain(R"(
    %x = input "x" : f32[2]
    %a = neg(%x)
    %b = add(%a, %a) {device = "cpu"}
    %y = mul(%b, %a)
    output "y" %y)")),
            5);
}

TEST(MissingWaitTest, BetweenAWriterAndAReaderWithAnOpBetween) {
  EXPECT_GE(ExpectEachWaitIsNeeded(ParseMain(R"(
    %x = input "x" : f32[2]
    %a = scale(%x) {scale = 7.0, bias = 0.0, stream = 1}
    %b = neg(%x) {stream = 2}
    %c = add(%a, %b) {stream = 2}
    output "c" %c)")),
            4);
}

TEST(MissingWaitTest, BetweenTheHostsOwnStreamsAndTheDevice) {
  EXPECT_GE(ExpectEachWaitIsNeeded(ParseMain(R"(
    %x = input "x" : f32[2]
    %a = neg(%x)
    %b = probe.reverse(%a) {device = "cpu", stream = 1, sleep_ms = 1}
    %y = add(%b, %b)
    output "y" %y)")),
            5);
}

TEST(MissingWaitTest, BeforeACollectiveThatTwoStreamsFill) {
  EXPECT_GE(ExpectEachWaitIsNeeded(ParseMain(R"(
    %x = input "x" : f32[2]
    %a = neg(%x) {stream = 1}
    %b = add(%x, %x) {stream = 2}
    %c, %d = all_reduce(%a, %b) {stream = 3}
    %y = mul(%c, %d)
    output "y" %y)")),
            6);
}

// No value passes between the streams, so the only wait is for the variable's buffer.
TEST(MissingWaitTest, BeforeUpdatingAVariableThatAnotherStreamReads) {
  EXPECT_EQ(ExpectEachWaitIsNeeded(ParseModule(R"(
    variable "w" : f32[2]
    variable "old" : f32[2]
    main {
      %x = input "x" : f32[2]
      %w = read "w"
      %old = probe.copy(%w) {stream = 1}
      assign "old" %old
      %next = neg(%w)
      assign "w" %next
    })")),
            1);
}

// One wait carries %a to stream 1, and another keeps stream 0 from reusing its memory too soon.
TEST(MissingWaitTest, BeforeReusingATemporaryThatAnotherStreamReads) {
  EXPECT_EQ(ExpectEachWaitIsNeeded(ParseModule(R"(
    variable "w" : f32[2]
    variable "seen" : f32[2]
    main {
      %x = input "x" : f32[2]
      %w = read "w"
      %a = add(%w, %w)
      %seen = probe.copy(%a) {stream = 1}
      assign "seen" %seen
      %b = neg(%w)
      %c = probe.copy(%b)
      %d = probe.copy(%c)
      %e = probe.copy(%d)
      %f = probe.copy(%e)
      %g = probe.copy(%f)
      %next = probe.copy(%g)
      assign "w" %next
    })")),
            2);
}

// A model file is not trusted, so nothing that it says may make the planner drop a wait or reuse a live buffer.
TEST(MissingWaitTest, AttributesOfAModelCannotMakeThePlanUnsafe) {
  const auto model = [](const char* on_overwriter, const char* on_reader) {
    return Module::Parse(Str(R"(tandem 1 main {
      %x = input "x" : f32[2]
      %a = add(%x, %x)
      %b = neg(%a) )",
                             on_overwriter, R"(
      %c = mul(%a, %b) {stream = 1}
      %y = neg(%c) )",
                             on_reader, R"(
      output "y" %y })"));
  };
  const Executor plain({.device = "sim"});
  RunSteps(plain, model("", ""));
  const Module marked = model("{test_overwrites_live_operands = true}", "{test_unawaited_operands = [0]}");
  for (int seed = 0; seed < 20; ++seed) {
    const Executor executor({.device = "sim", .seed = seed});
    EXPECT_EQ(RunSteps(executor, marked).back().get<Tensor>("y"), Floats({36, 3600})) << "seed " << seed;
    EXPECT_EQ(Statistic(executor, "waits"), Statistic(plain, "waits"));
  }
}

}  // namespace
}  // namespace tandem::test
