// Failures at run time, and what they leave behind.
#include <limits>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::AnyOf;

TANDEM_SUITE_ON_EACH_DEVICE(ErrorsTest);

constexpr const char* kPlacements[] = {"stream = 0", "stream = 1", "device = \"cpu\"", "device = \"cpu\", stream = 1"};

Attrs X(float value) { return {{"x", Floats({value})}}; }

// Adds x to three variables: one before `middle`, one with its result, and one after. `middle` turns %x into %m.
Module Updates(const std::string& middle) {
  return ParseModule(Str(R"(
    variable "before" : f32[1]
    variable "with" : f32[1]
    variable "after" : f32[1]
    main {
      %x = input "x" : f32[1]
      %before = read "before"
      %with = read "with"
      %after = read "after"
      %new_before = add(%before, %x)
      assign "before" %new_before
      )",
                         middle, R"(
      %new_with = add(%with, %m)
      assign "with" %new_with
      %new_after = add(%after, %x) {stream = 2}
      assign "after" %new_after
    })"));
}

void SetVariables(const Scope& scope, float value) {
  for (const char* name : {"before", "with", "after"}) scope.Set(name, Floats({value}));
}

TEST_P(ErrorsTest, AFailureOnAnyStreamReachesTheCallerPastAnyWaiter) {
  for (const char* failing : kPlacements) {
    for (const char* waiting : kPlacements) {
      SCOPED_TRACE(Str(failing, " then ", waiting));
      const Module module = ParseMain(Str(R"(
        %x = input "x" : f32[1]
        %checked = probe.check(%x) {loc = "model.py:4", )",
                                          failing, R"(}
        %y = probe.check(%checked) {)",
                                          waiting, R"(}
        output "y" %y)"));
      for (int round = 0; round < 2; ++round) {
        EXPECT_THAT([&] { Y(module, X(-3)); },
                    FailsWith(Code::kInvalidArgument, "probe.check", "%checked", "model.py:4", "-3 is negative"));
        EXPECT_EQ(Y(module, X(4)), Floats({4}));
      }
    }
  }
}

TEST_P(ErrorsTest, AFailureThatNothingWaitsForIsStillReported) {
  for (const char* placement : kPlacements) {
    const Module module = ParseModule(Str(R"(
      variable "v" : f32[1]
      main {
        %x = input "x" : f32[1]
        %checked = probe.check(%x) {sleep_ms = 2, )",
                                          placement, R"(}
        assign "v" %checked
      })"));
    const Scope scope;
    EXPECT_THAT([&] { executor_.Run(scope, module.main(), X(-1)); }, FailsWith(Code::kInvalidArgument, "negative"));
    EXPECT_THAT(scope.names(), ::testing::IsEmpty());
  }
}

TEST_P(ErrorsTest, AfterAnErrorEachVariableIsOldOrNew) {
  for (const char* placement : kPlacements) {
    SCOPED_TRACE(placement);
    const Module module = Updates(Str("%m = probe.check(%x) {", placement, "}"));
    const Scope scope = executor_.scope();
    SetVariables(scope, 9);
    executor_.Run(module.main(), X(1));
    EXPECT_THAT([&] { executor_.Run(module.main(), X(-2)); }, FailsWith(Code::kInvalidArgument, "negative"));
    EXPECT_THAT(scope.Get("before"), AnyOf(Floats({10}), Floats({8})));
    EXPECT_THAT(scope.Get("after"), AnyOf(Floats({10}), Floats({8})));
    EXPECT_EQ(scope.Get("with"), Floats({10}));
    executor_.Run(module.main(), X(1));
    EXPECT_EQ(scope.Get("with"), Floats({11}));
  }
}

TEST_P(ErrorsTest, AVariableNeverHoldsAnIntermediateValue) {
  const Module module = ParseModule(R"(
    variable "w" : f32[1]
    main {
      %w = read "w"
      %half_way = neg(%w)
      %checked = probe.check(%half_way)
      %next = add(%half_way, %checked)
      assign "w" %next
    })");
  executor_.scope().Set("w", Floats({1}));
  EXPECT_THAT([&] { executor_.Run(module.main()); }, FailsWith(Code::kInvalidArgument, "negative"));
  EXPECT_EQ(executor_.scope().Get("w"), Floats({1}));
}

TEST_P(ErrorsTest, CheckNanStopsAtTheFirstOpAndKeepsEveryVariable) {
  executor_ = NewExecutor({.check_nan = true});
  for (const char* placement : kPlacements) {
    SCOPED_TRACE(placement);
    const Module module = Updates(Str("%first = log(%x) {loc = \"model.py:12\", ", placement, "}\n%m = neg(%first)"));
    SetVariables(executor_.scope(), 10);
    for (const float bad : {-1, 0}) {
      EXPECT_THAT([&] { executor_.Run(module.main(), X(bad)); },
                  FailsWith(Code::kFailedPrecondition, "log", "%first", "model.py:12"));
    }
    for (const std::string& name : executor_.scope().names()) EXPECT_EQ(executor_.scope().Get(name), Floats({10}));
    executor_.Run(module.main(), X(1));
    EXPECT_EQ(executor_.scope().Get("after"), Floats({11}));
  }
}

TEST_P(ErrorsTest, CheckNanNamesTheFirstOpInListOrderWhateverTheStreams) {
  const Module module = ParseMain(R"(
    %x = input "x" : f32[1]
    %late = probe.copy(%x) {stream = 2, sleep_ms = 5}
    %first = log(%late) {stream = 2}
    %second = sqrt(%x) {stream = 1}
    %third = sqrt(%x) {device = "cpu"}
    output "a" %third
    output "b" %second
    output "c" %first)");
  EXPECT_THAT([&] { NewExecutor({.check_nan = true}).Run(module.main(), X(-1)); },
              FailsWith(Code::kFailedPrecondition, "%first"));
}

TEST_P(ErrorsTest, CheckNanCoversEachFloatingPointTypeAndIsOffByDefault) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Executor checking = NewExecutor({.check_nan = true});
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    const Module module;
    const Type type{dtype, {3}};
    const Value x = module.main().Input("x", type);
    module.main().Output("y", Cast(x, DType::kBool));
    module.main().Output("z", FillConstant(module.main(), type, -1) / x);
    const Attrs bad = {{"x", Tensor::FromValues(type, {1, 1, 0})}};
    EXPECT_NO_THROW(checking.Run(module.main(), {{"x", Tensor::FromValues(type, {1, 2, 3})}}));
    EXPECT_THAT([&] { checking.Run(module.main(), bad); }, FailsWith(Code::kFailedPrecondition, "div"));
    EXPECT_EQ(executor_.Run(module.main(), bad).get<Tensor>("z").at(2), -kInfinity);
  }
}

TEST_P(ErrorsTest, AVariableMustBeInTheScopeWithItsDeclaredType) {
  const Module module;
  module.main().Output("y", -Variable(module, "w", {DType::kF32, {2}}, ConstantInit(1)));
  EXPECT_THAT([&] { Y(module); }, FailsWith(Code::kFailedPrecondition, "'w'", "startup"));
  executor_.Run(module.startup());
  EXPECT_EQ(Y(module), Floats({-1, -1}));
  executor_.scope().Set("w", Floats({1}));
  EXPECT_THAT([&] { Y(module); }, FailsWith(Code::kFailedPrecondition, "'w'", "f32[1]", "f32[2]"));
  executor_.Run(module.startup());
  EXPECT_EQ(Y(module), Floats({-1, -1}));
}

TEST_P(ErrorsTest, AnOpWithADataDependentShapeNeedsItsVariableToo) {
  const Module module;
  module.main().Output("y", Build("probe.filter", Variable(module, "w", {DType::kF32, {2}})).result());
  EXPECT_THAT([&] { Y(module); }, FailsWith(Code::kFailedPrecondition, "'w'", "startup"));
  executor_.scope().Set("w", Floats({1}));
  EXPECT_THAT([&] { Y(module); }, FailsWith(Code::kFailedPrecondition, "'w'", "f32[1]", "f32[2]"));
}

TEST_P(ErrorsTest, APlanLargerThanMemoryIsRefusedBeforeAllocating) {
  const Type huge{DType::kF32, {int64_t{1} << 44}};
  const Module temporary;
  temporary.main().Output("y", Sum(Iota(temporary.main(), huge, 0)));
  const Module result;
  result.main().Output("y", Iota(result.main(), huge, 0));
  const Module state;
  Variable(state, "small", {DType::kF32, {1}});
  Variable(state, "w", huge);
  // Together these overflow 64 bits.
  const Module many;
  for (int i = 0; i < 64; ++i) Variable(many, Str("w", i), {DType::kF64, {int64_t{1} << 58}});
  for (const Program program : {temporary.main(), result.main(), state.startup(), many.startup()}) {
    EXPECT_THAT([&] { executor_.Run(program); }, FailsWith(Code::kResourceExhausted, "bytes"));
    EXPECT_EQ(Count("allocations"), 0);
  }
}

TEST_P(ErrorsTest, AnInvalidProgramIsRefusedAndWorksOnceRepaired) {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {1}});
  const Value y = -x;
  module.main().Output("y", y);
  EXPECT_EQ(Y(module, X(1)), Floats({-1}));
  y.producer().MoveBefore(x.producer());
  EXPECT_THAT([&] { Y(module, X(1)); }, FailsWith(Code::kInvalidArgument, "neg"));
  x.producer().MoveBefore(y.producer());
  EXPECT_EQ(Y(module, X(1)), Floats({-1}));
}

}  // namespace
}  // namespace tandem::test
