// The plan cache, scopes, and memory.
#include "tandem/compile.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TANDEM_SUITE_ON_EACH_DEVICE(PlansTest);

Module Scaler(double factor) {
  const Module module;
  module.main().Output("y", (module.main().Input("x", {DType::kF32, {kUnknownDim}}) * factor).Named("scaled"));
  return module;
}

Module Counter(double step) {
  const Module module;
  Value count = Variable(module, "count", {DType::kF32, {1}});
  module.main().Output("y", Increment(count, step));
  return module;
}

Attrs X(const std::vector<float>& values) { return {{"x", Floats(values)}}; }

TEST_P(PlansTest, ProgramsTakeTurnsAndArePlannedOnce) {
  const Module twice = Scaler(2);
  const Module thrice = Scaler(3);
  for (float x = 1; x <= 3; ++x) {
    EXPECT_EQ(Y(twice, X({x})), Floats({2 * x}));
    EXPECT_EQ(Y(thrice, X({x})), Floats({3 * x}));
  }
  EXPECT_EQ(Count("plans_built"), 2);
}

TEST_P(PlansTest, ANewModuleIsNotTakenForADeadOneAtItsAddress) {
  for (float factor = 1; factor <= 40; ++factor) EXPECT_EQ(Y(Scaler(factor), X({1})), Floats({factor}));
}

TEST_P(PlansTest, EveryKindOfEditIsNoticed) {
  const Module module = Scaler(2);
  const Program main = module.main();
  const Value scaled = main.Find("scaled");
  const Op output = scaled.users()[0];
  EXPECT_EQ(Y(module, X({1})), Floats({2}));

  scaled.producer().set("scale", 5.0);
  EXPECT_EQ(Y(module, X({1})), Floats({5}));

  const InsertBefore cursor(output);
  const Value negated = -scaled;
  EXPECT_EQ(Y(module, X({1})), Floats({5}));
  output.set_operand(0, negated);
  EXPECT_EQ(Y(module, X({1})), Floats({-5}));

  scaled.ReplaceWith(main.Find("x"));
  EXPECT_EQ(Y(module, X({1})), Floats({-1}));

  EXPECT_THAT(executor_.Run(main, X({1}), {"scaled"}), ElementsAre(Floats({5})));
  scaled.Named("");
  negated.Named("scaled");
  EXPECT_THAT(executor_.Run(main, X({1}), {"scaled"}), ElementsAre(Floats({-1})));

  const Op extra = main.Create("output", {scaled}, {{"name", "extra"}});
  EXPECT_EQ(executor_.Run(main, X({1})).size(), 2);
  extra.Erase();
  EXPECT_EQ(executor_.Run(main, X({1})).size(), 1);
}

TEST_P(PlansTest, TheCacheDropsTheLeastRecentlyUsedPlan) {
  executor_ = NewExecutor({.max_cached_plans = 2});
  const std::vector<Module> modules = {Scaler(0), Scaler(1), Scaler(2)};
  std::vector<int64_t> built;
  for (const int index : {0, 1, 0, 2, 0, 1}) {
    EXPECT_EQ(Y(modules[index], X({1})), Floats({static_cast<float>(index)}));
    EXPECT_LE(Count("plans_cached"), 2);
    built.push_back(Count("plans_built"));
  }
  EXPECT_THAT(built, ElementsAre(1, 2, 2, 3, 3, 4));
}

TEST_P(PlansTest, BadOptionsAreRefused) {
  EXPECT_THAT([&] { NewExecutor({.max_cached_plans = -1}); }, FailsWith(Code::kInvalidArgument, "max_cached_plans"));
  EXPECT_THAT([&] { NewExecutor({.threads = 0}); }, FailsWith(Code::kInvalidArgument, "threads"));
  EXPECT_THAT([&] { NewExecutor({.rank = 1}); }, FailsWith(Code::kInvalidArgument, "rank"));
  EXPECT_THAT([&] { Executor({.device = GetParam() + "x"}); }, FailsWith(Code::kNotFound, "'" + GetParam() + "'"));
}

TEST_P(PlansTest, EachBatchSizeAndListOfFetchesHasItsPlan) {
  const Module module = Scaler(2);
  for (int round = 0; round < 2; ++round) {
    for (const size_t batch : {3, 1, 0, 5000, 3}) {
      EXPECT_EQ(Y(module, X(std::vector<float>(batch, 4))), Floats(std::vector<float>(batch, 8)));
    }
    EXPECT_THAT(executor_.Run(module.main(), X({4}), {"x"}), ElementsAre(Floats({4})));
    EXPECT_EQ(Count("plans_built"), 5);
  }
}

TEST_P(PlansTest, AShapeThatDependsOnDataIsPlannedWhenItComes) {
  const Module module = ParseModule(R"(
    variable "steps" : f32[1]
    main {
      %x = input "x" : f32[3]
      %steps = read "steps"
      %next = scale(%steps) {scale = 1.0, bias = 1.0, stream = 1}
      assign "steps" %next
      %negated = neg(%x)
      %kept = probe.filter(%negated)
      %scaled = mul(%kept, %next) {stream = 2}
      %y = sub(%scaled, %steps) {device = "cpu"}
      output "y" %y
    })");
  executor_.scope().Set("steps", Floats({0}));
  EXPECT_EQ(Y(module, X({2, 1, 3})), Floats({-2, -1}).Reshaped({1, 2}));
  EXPECT_EQ(Y(module, X({1, 2, 3})), Floats({-3}).Reshaped({1, 1}));
  const int64_t built = Count("plans_built");
  EXPECT_EQ(Y(module, X({2, 3, 1})), Floats({-8, -5}).Reshaped({1, 2}));
  EXPECT_EQ(Count("plans_built"), built);
  EXPECT_EQ(executor_.scope().Get("steps"), Floats({3}));
}

TEST_P(PlansTest, ManyDataDependentShapesArePlannedOnceEach) {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {3}});
  Value total = Sum(Build("probe.filter", x).result());
  for (int i = 0; i < 40; ++i) total = total + Sum(Build("probe.filter", x * 0).result());
  module.main().Output("y", total);
  EXPECT_EQ(Y(module, X({2, 1, 3})).at(0), 5);
  const int64_t built = Count("plans_built");
  EXPECT_EQ(Y(module, X({3, 1, 4})).at(0), 7);
  EXPECT_EQ(Count("plans_built"), built);
  // Only the first filter's shape changes.
  EXPECT_EQ(Y(module, X({1, 2, 3})).at(0), 6);
  EXPECT_EQ(Count("plans_built"), built + 1);
}

TEST_P(PlansTest, AnOpMayJoinThousandsOfStridedViews) {
  constexpr int64_t kColumns = 20'000;
  const Module module;
  const Value columns = Iota(module.main(), {DType::kF32, {2, kColumns}}, 1);
  const Value joined = Concat(Split(columns, 1, Shape(kColumns, 1)), 1);
  const std::vector<Tensor> fetched = executor_.Run(module.main(), {}, {columns, joined});
  EXPECT_TRUE(fetched[0] == fetched[1]);
}

TEST_P(PlansTest, AProgramCanBeCompiledAhead) {
  const Module module = Counter(1);
  const Value x = module.main().Input("x", {DType::kF32, {kUnknownDim}});
  module.main().Output("z", Relu(x) * module.main().Find("count"));
  const Module compiled = Compile(module, {.device = GetParam(), .feed_shapes = {{"x", Shape{2}}}}).module;
  for (const Module& ready : {compiled, Module::Parse(compiled.ToBinary())}) {
    executor_.Run(ready.startup());
    EXPECT_EQ(executor_.Run(ready.main(), X({-1, 3})).get<Tensor>("z"), Floats({0, 3}));
    EXPECT_THAT(executor_.Run(ready.main(), X({-1, 3}), {"z"}), ElementsAre(Floats({0, 6})));
    EXPECT_THAT([&] { executor_.Run(ready.main(), X({1})); }, FailsWith(Code::kInvalidArgument, "'x'", "[2]"));
  }
}

TEST_P(PlansTest, RunningLeavesTheModuleAsItWas) {
  const Module module = Scaler(2);
  const std::string before = module.ToText();
  executor_.Run(module.main(), X({1}), {"scaled"});
  EXPECT_EQ(module.ToText(), before);
}

TEST_P(PlansTest, ProgramsShareAScopeAndScopesShareAPlan) {
  const Module ones = Counter(1);
  const Module tens = Counter(10);
  const Scope given;
  executor_.Run(given, ones.startup());
  EXPECT_THAT(executor_.scope().names(), IsEmpty());
  executor_.Run(ones.startup());
  for (int run = 0; run < 2; ++run) {
    executor_.Run(given, ones.main());
    executor_.Run(given, tens.main());
    executor_.Run(ones.main());
  }
  EXPECT_EQ(given.Get("count"), Floats({22}));
  EXPECT_EQ(executor_.scope().Get("count"), Floats({2}));
  EXPECT_EQ(Count("plans_built"), 3);
}

TEST_P(PlansTest, ANewScopeIsNotTakenForADeadOneAtItsAddress) {
  const Module module = Counter(1);
  for (float start = 0; start < 10; ++start) {
    const Scope scope;
    scope.Set("count", Floats({start}));
    EXPECT_EQ(executor_.Run(scope, module.main()).get<Tensor>("y"), Floats({start + 1}));
  }
}

TEST_P(PlansTest, SettingAVariableTakesEffectAndCopiesTheTensor) {
  const Module module = Counter(1);
  const Tensor start = Floats({40});
  executor_.Run(module.startup());
  EXPECT_EQ(Y(module), Floats({1}));
  executor_.scope().Set("count", start);
  EXPECT_EQ(Y(module), Floats({41}));
  EXPECT_EQ(start, Floats({40}));
}

TEST_P(PlansTest, AScopeMovesBetweenExecutorsAndOutlivesThem) {
  const Module module = Counter(1);
  const Scope scope;
  executor_.Run(scope, module.startup());
  for (const char* device : {"sim", "cpu", "sim", "sim"}) {
    Executor({.device = device}).Run(scope, module.main());
    executor_.Run(scope, module.main());
  }
  executor_ = NewExecutor();
  EXPECT_EQ(scope.Get("count"), Floats({8}));
}

TEST_P(PlansTest, ASteadyStepAllocatesNothingAndBuffersAreReused) {
  constexpr int64_t kElements = 1024;
  const Module module;
  Value w = Variable(module, "w", {DType::kF32, {kElements}});
  Value h = w + module.main().Input("x", w.type());
  for (int i = 0; i < 100; ++i) h = Build("probe.copy", h).result();
  Rebind(w, Build("probe.copy", h).result());
  executor_.Run(module.startup());
  const auto step = [&] { executor_.Run(module.main(), X(std::vector<float>(kElements, 1))); };
  for (int run = 0; run < 2; ++run) step();
  const int64_t allocations = Count("allocations");
  for (int run = 0; run < 3; ++run) step();
  EXPECT_GT(allocations, 0);
  EXPECT_EQ(Count("allocations"), allocations);
  EXPECT_EQ(executor_.scope().Get("w"), Floats(std::vector<float>(kElements, 5)));
  EXPECT_THAT(Count("temporary_bytes") / (4 * kElements), ::testing::AllOf(::testing::Ge(1), ::testing::Le(4)));
  EXPECT_GE(Count("peak_bytes"), 2 * 4 * kElements);
}

}  // namespace
}  // namespace tandem::test
