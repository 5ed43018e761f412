#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "tandem/compile.h"
#include "tandem/executor.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using testing::ElementsAre;

class DifferentiateTest : public testing::Test {
 protected:
  Value List(const std::vector<double>& values) const {
    return program_.Constant(Tensor::Of<double>({std::ssize(values)}, values));
  }
  std::vector<double> Evaluate(Value value) const {
    const Executor executor;
    executor.Run(module_.startup());
    return executor.Run(program_, {}, {value})[0].values();
  }
  Module Expanded() const { return Compile(module_, {.stop_after = "gradients"}).module; }

  Module module_;
  Program program_ = module_.main();
  Value x_ = List({1, 2, 3}).Named("x");
};

TEST_F(DifferentiateTest, AddsUpEveryUse) {
  EXPECT_THAT(Evaluate(Gradients(Sum(x_ * x_ + x_), {x_})[0]), ElementsAre(3, 5, 7));
}

TEST_F(DifferentiateTest, ReachesValuesInTheMiddleAndTheLossItself) {
  const Value middle = x_ * 3;
  const Value loss = Sum(middle * middle);
  const Values gradients = Gradients(loss, {middle, x_, loss});
  EXPECT_THAT(Evaluate(gradients[0]), ElementsAre(6, 12, 18));
  EXPECT_THAT(Evaluate(gradients[1]), ElementsAre(18, 36, 54));
  EXPECT_THAT(Evaluate(gradients[2]), ElementsAre(1));
}

TEST_F(DifferentiateTest, WhatTheLossDoesNotDependOnGetsZeros) {
  const Value unused = List({4, 5});
  EXPECT_THAT(Evaluate(Gradients(Sum(x_), {unused, x_})[0]), ElementsAre(0, 0));
  EXPECT_THAT(Evaluate(Gradients(Sum(Cast(Cast(x_, DType::kI32), DType::kF64)), {x_})[0]), ElementsAre(0, 0, 0));
}

TEST_F(DifferentiateTest, NothingPassesStopGradient) {
  const Value stopped = StopGradient(x_);
  const Values gradients = Gradients(Sum(stopped * x_), {x_, stopped});
  EXPECT_THAT(Evaluate(gradients[0]), ElementsAre(1, 2, 3));
  EXPECT_THAT(Evaluate(gradients[1]), ElementsAre(1, 2, 3));
}

TEST_F(DifferentiateTest, ALaterMarkerDifferentiatesAnEarlierOne) {
  const Value first = Gradients(Sum(x_ * x_ * x_), {x_})[0];
  EXPECT_THAT(Evaluate(Gradients(Sum(first), {x_})[0]), ElementsAre(6, 12, 18));
}

TEST_F(DifferentiateTest, DecomposesOnlyTheOpsThatItMust) {
  const Value mean = Mean(x_).Named("mean");
  const Value other = Mean(List({2, 4})).Named("other");
  const Values gradients = Gradients(mean * other, {x_, mean});
  EXPECT_THAT(Evaluate(gradients[0]), ElementsAre(1, 1, 1));
  EXPECT_THAT(Evaluate(gradients[1]), ElementsAre(3));
  program_.Output("dx", gradients[0]);
  const Module expanded = Expanded();
  EXPECT_EQ(expanded.main().Find("mean").producer().name(), "div");
  EXPECT_EQ(expanded.main().Find("other").producer().name(), "reduce_mean");
}

TEST_F(DifferentiateTest, EqualGradientsKeepTheirOwnNames) {
  const Value y = List({4, 5, 6});
  const Values gradients = Gradients(Sum(x_ + y), {x_, y, x_});
  for (int i = 0; i < 3; ++i) program_.Output(Str("out", i), gradients[i].Named(Str("grad", i)));
  const Module expanded = Expanded();
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(expanded.main().Find(Str("grad", i))) << i;
    EXPECT_THAT(Evaluate(gradients[i]), ElementsAre(1, 1, 1));
  }
}

TEST_F(DifferentiateTest, BackwardOpsTakeTheMarkersPlaceAndTheirForwardOpsTags) {
  Value y;
  {
    const ScopeGuard scope(program_, "block");
    const DeviceGuard device(program_, "cpu");
    y = Exp(x_).Named("y");
  }
  const Value loss = Sum(y);
  program_.Output("before", loss);
  program_.Output("after", Gradients(loss, {x_})[0].Named("x.grad"));

  const Module expanded = Expanded();
  const Op backward = expanded.main().Find("x.grad").producer();
  EXPECT_EQ(backward.attrs(), (Attrs{{"role", "backward"},
                                     {"forward", "y"},
                                     {"scope", "block"},
                                     {"device", "cpu"},
                                     {"loc", y.producer().attr("loc")}}));
  int outputs = 0;
  for (const Op op : expanded.main().ops()) {
    EXPECT_EQ(op.has("role"), outputs == 1 && !op.is("output")) << ToString(op);
    outputs += op.is("output") ? 1 : 0;
  }
}

TEST_F(DifferentiateTest, KinksHaveTheirConventionalSlopes) {
  const Value x = List({0, 2, 2});
  EXPECT_THAT(Evaluate(Gradients(Sum(Abs(x)), {x})[0]), ElementsAre(0, 1, 1));
  EXPECT_THAT(Evaluate(Gradients(Sum(Relu(x)), {x})[0]), ElementsAre(0, 1, 1));
  EXPECT_THAT(Evaluate(Gradients(Max(x, {0}), {x})[0]), ElementsAre(0, 0.5, 0.5));
  EXPECT_THAT(Evaluate(Gradients(Sum(Maximum(x, x_)), {x})[0]), ElementsAre(0, 0.5, 0));
  const Value zeros = List({0, 0});
  const Value exponents = List({0, 2});
  for (const Value gradient : Gradients(Sum(Pow(zeros, exponents)), {zeros, exponents})) {
    EXPECT_THAT(Evaluate(gradient), ElementsAre(0, 0));
  }
}

TEST_F(DifferentiateTest, DropoutsGradientHasTheSameMask) {
  const Value ones = Ones(program_, {DType::kF64, {64}});
  const Value y = Dropout(ones, 0.5);
  EXPECT_EQ(Evaluate(Gradients(Sum(y), {ones})[0]), Evaluate(y));
  EXPECT_THAT(Evaluate(y), testing::IsSupersetOf({0, 2}));
}

TEST_F(DifferentiateTest, HandlesALongChain) {
  Value y = x_;
  for (int i = 0; i < 20'000; ++i) y = -y;
  EXPECT_THAT(Evaluate(Gradients(Sum(y), {x_})[0]), ElementsAre(1, 1, 1));
}

TEST_F(DifferentiateTest, RefusesABadLossOrVariable) {
  EXPECT_THAT([&] { Gradients(x_, {x_}); }, FailsWith(Code::kInvalidArgument, "f64[3]", "sum or its mean"));
  EXPECT_THAT([&] { Gradients(Sum(x_), {Cast(x_, DType::kI32).Named("ids")}); },
              FailsWith(Code::kInvalidArgument, "%ids", "floating-point"));
}

TEST_F(DifferentiateTest, RefusesUnknownDimensions) {
  const Value batch = program_.Input("batch", {DType::kF32, {kUnknownDim}});
  program_.Output("gradient", Gradients(Sum(batch), {batch})[0]);
  EXPECT_THAT([&] { Expanded(); }, FailsWith(Code::kInvalidArgument, "batch"));
}

TEST_F(DifferentiateTest, NamesAnOpThatHasNoGradient) {
  const Value y = Build("test.no_gradient", x_).result().Named("y");
  program_.Output("fine", Gradients(Sum(StopGradient(y) * x_), {x_})[0]);
  EXPECT_NO_THROW(Expanded());
  program_.Output("bad", Gradients(Sum(y), {x_})[0]);
  EXPECT_THAT([&] { Expanded(); },
              FailsWith(Code::kUnimplemented, "test.no_gradient %y", "differentiate_test.cc", "stop_gradient"));
}

TEST_F(DifferentiateTest, NamesARuleThatGivesTheWrongType) {
  program_.Output("bad", Gradients(Sum(Build("test.wrong_gradient", x_).result()), {x_})[0]);
  EXPECT_THAT([&] { Expanded(); }, FailsWith(Code::kInvalidArgument, "test.wrong_gradient", "f64[]", "f64[3]"));
}

TEST_F(DifferentiateTest, StopsADecompositionThatDoesNotEnd) {
  program_.Output("bad", Gradients(Sum(Build("test.endless", x_).result()), {x_})[0]);
  EXPECT_THAT([&] { Expanded(); }, FailsWith(Code::kInvalidArgument, "test.endless", "does not end"));
}

}  // namespace
}  // namespace tandem
