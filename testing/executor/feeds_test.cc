// Feeds and fetches.
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"
#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TANDEM_SUITE_ON_EACH_DEVICE(FeedsTest);

Module Chain() {
  return ParseMain(R"(
    %x = input "x" : f32[2]
    %a = add(%x, %x)
    %b = mul(%a, %a)
    %c = neg(%b)
    output "y" %c)");
}

const Attrs& ChainFeeds() {
  static const Attrs feeds = {{"x", Floats({1, 2})}};
  return feeds;
}

TEST_P(FeedsTest, FetchesByNameOrHandleInTheOrderAsked) {
  const Module module = Chain();
  const Program main = module.main();
  EXPECT_THAT(executor_.Run(main, ChainFeeds(), {"y", main.Find("a"), "b", "x", "a", "y"}),
              ElementsAre(Floats({-4, -16}), Floats({2, 4}), Floats({4, 16}), Floats({1, 2}), Floats({2, 4}),
                          Floats({-4, -16})));
}

TEST_P(FeedsTest, FetchesAnUnnamedValueByHandle) {
  const Module module;
  const Value doubled = module.main().Input("x", {DType::kF32, {2}}) * 2;
  // A composite, which compiling may replace.
  const Value mean = Mean(Relu(doubled));
  const std::vector<Tensor> fetched = executor_.Run(module.main(), ChainFeeds(), {mean, doubled});
  EXPECT_THAT(fetched, ElementsAre(Floats({3}).Reshaped({}), Floats({2, 4})));
}

TEST_P(FeedsTest, ANameMeansTheOutputAndAHandleTheValue) {
  const Module module = ParseMain(R"(
    %y = input "x" : f32[2]
    %z = neg(%y)
    output "y" %z)");
  EXPECT_THAT(executor_.Run(module.main(), ChainFeeds(), {"y", module.main().Find("y")}),
              ElementsAre(Floats({-1, -2}), Floats({1, 2})));
}

TEST_P(FeedsTest, AFeedThatTheProgramLacksIsIgnoredWithOneWarning) {
  const Module module = Chain();
  Attrs feeds = ChainFeeds();
  feeds.set("stray_feed", Floats({0}));
  ::testing::internal::CaptureStderr();
  for (int run = 0; run < 3; ++run) EXPECT_EQ(Y(module, feeds), Floats({-4, -16}));
  executor_.Run(module.main(), feeds, {"a"});
  const std::string log = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, ::testing::HasSubstr("stray_feed"));
  EXPECT_EQ(log.find("stray_feed"), log.rfind("stray_feed")) << log;
}

TEST_P(FeedsTest, BadFeedsAreRefusedBeforeAndAfterAGoodOne) {
  const Module module = Chain();
  const auto feed = [&](const Attr& x) { return [=, this] { Y(module, {{"x", x}}); }; };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(feed(Attr()), FailsWith(Code::kInvalidArgument, "'x'"));
    EXPECT_THAT(feed(Floats({1, 2, 3})), FailsWith(Code::kInvalidArgument, "'x'", "[2]", "[3]"));
    EXPECT_THAT(feed(Floats({1, 2}).Reshaped({1, 2})), FailsWith(Code::kInvalidArgument, "'x'", "[2]", "[1,2]"));
    EXPECT_THAT(feed(Tensor::Of<int32_t>({2}, {1, 2})), FailsWith(Code::kInvalidArgument, "'x'", "f32", "i32"));
    EXPECT_THAT(feed("text"), FailsWith(Code::kInvalidArgument, "'x'", "tensor"));
    EXPECT_EQ(Y(module, ChainFeeds()), Floats({-4, -16}));
  }
}

TEST_P(FeedsTest, InputsThatShareADimensionMustAgree) {
  const Module module = ParseMain(R"(
    %a = input "a" : f32[batch]
    %b = input "b" : f32[batch]
    %y = add(%a, %b)
    output "y" %y)");
  const Attrs feeds = {{"a", Floats({1, 2})}, {"b", Floats({1})}};
  EXPECT_THAT([&] { Y(module, feeds); }, FailsWith(Code::kInvalidArgument, "batch"));
}

TEST_P(FeedsTest, AnInputWithADefaultMayBeFedOrNot) {
  const Module module = ParseMain(R"(
    %x = input "x" {default = dense<f32[2]>[5.0, 6.0]} : f32[2]
    %y = neg(%x)
    output "y" %y)");
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(Y(module), Floats({-5, -6}));
    EXPECT_EQ(Y(module, ChainFeeds()), Floats({-1, -2}));
  }
}

TEST_P(FeedsTest, AFetchThatIsNotOfThisProgramIsRefused) {
  const Module module = Chain();
  const Module other = Chain();
  const auto fetch = [&](const Fetch& what) {
    return [=, this] { executor_.Run(module.main(), ChainFeeds(), {what}); };
  };
  EXPECT_THAT(fetch("absent"), FailsWith(Code::kInvalidArgument, "absent"));
  EXPECT_THAT(fetch(other.main().Find("a")), FailsWith(Code::kInvalidArgument, "'a'"));
  EXPECT_THAT(fetch(Ones(module.startup(), {DType::kF32, {}}).Named("a")), FailsWith(Code::kInvalidArgument, "'a'"));
  EXPECT_THAT([&] { executor_.Run(Program(), {}, {"a"}); }, FailsWith(Code::kInvalidArgument));
}

TEST_P(FeedsTest, AnEmptyProgramOrNoneRunsAnyNumberOfTimes) {
  const Module empty;
  for (int run = 0; run < 10; ++run) {
    for (const Program program : {empty.startup(), empty.main(), Program()}) {
      EXPECT_TRUE(executor_.Run(program).empty());
      EXPECT_THAT(executor_.Run(program, {}, std::vector<Fetch>()), IsEmpty());
    }
  }
  EXPECT_THAT(executor_.scope().names(), IsEmpty());
}

TEST_P(FeedsTest, EmptyTensorsKeepTheirShape) {
  const Module module;
  const Type type{DType::kF32, {3, 0}};
  const Value empty = Empty(module.main(), type);
  Value state = Variable(module, "state", type);
  Rebind(state, state + empty + module.main().Input("x", type));
  const DeviceGuard host(module.main(), "cpu");
  const std::vector<Fetch> fetches = {empty, state, Transpose(-state, {1, 0}), Sum(state, {1})};
  executor_.Run(module.startup());
  EXPECT_THAT(executor_.Run(module.main(), {{"x", Tensor(type)}}, fetches),
              ElementsAre(Tensor(type), Tensor(type), Tensor(Type{DType::kF32, {0, 3}}), Floats({0, 0, 0})));
  EXPECT_EQ(executor_.scope().Get("state"), Tensor(type));
}

TEST_P(FeedsTest, EveryElementTypeCrossesDevicesAsAScalar) {
  for (int number = TDM_BOOL; number <= TDM_F64; ++number) {
    const Tensor one = Tensor::FromValues({static_cast<DType>(number), {}}, {1});
    const Module module;
    const Value x = module.main().Input("x", one.type());
    module.main().Output("y", Concat({Unsqueeze(x, 0), Unsqueeze(x, 0)}, 0));
    EXPECT_EQ(Y(module, {{"x", one}}), Tensor::FromValues({one.dtype(), {2}}, {1, 1}));
  }
}

TEST_P(FeedsTest, TemporariesAreNotInTheScope) {
  const Module module;
  const Value w = Variable(module, "w", {DType::kF32, {2}});
  const Value sum = (w + module.main().Input("x", w.type())).Named("sum");
  module.main().Output("y", (-sum).Named("negated"));
  executor_.Run(module.startup());
  executor_.Run(module.main(), ChainFeeds(), {"sum", "y"});
  EXPECT_THAT(executor_.scope().names(), ElementsAre("w"));
  EXPECT_THAT([&] { executor_.scope().Get("sum"); }, FailsWith(Code::kNotFound, "sum"));
}

TEST_P(FeedsTest, OnlyWhatFetchesAndEffectsNeedIsRunOrFed) {
  const Module module = ParseModule(R"(
    variable "last" : f32[2]
    variable "unset" : f32[2]
    main {
      %x = input "x" : f32[2]
      %labels = input "labels" : f32[batch]
      %unset = read "unset"
      %a = neg(%x)
      %fails = probe.check(%a)
      %b = add(%labels, %unset)
      %square = mul(%x, %x)
      assign "last" %square
      %effect = probe.ticket()
      output "fails" %fails
      output "b" %b
    })");
  EXPECT_THAT(executor_.Run(module.main(), ChainFeeds(), {"a"}), ElementsAre(Floats({-1, -2})));
  EXPECT_EQ(Count("kernels"), 3);
  EXPECT_EQ(executor_.scope().Get("last"), Floats({1, 4}));
  executor_.Run(module.main(), ChainFeeds(), std::vector<Fetch>());
  EXPECT_EQ(Count("kernels"), 2);
  EXPECT_THAT([&] { executor_.Run(module.main(), ChainFeeds(), {"b"}); }, FailsWith(Code::kInvalidArgument, "labels"));
}

TEST_P(FeedsTest, AResultDoesNotChangeWithItsVariableAndOutlivesTheExecutor) {
  const Module module;
  Value w = Variable(module, "w", {DType::kF32, {1}});
  const Value old = w;
  Increment(w);
  executor_.Run(module.startup());
  const std::vector<Tensor> first = executor_.Run(module.main(), {}, {old, w});
  const Tensor stored = executor_.scope().Get("w");
  for (int run = 0; run < 3; ++run) executor_.Run(module.main());
  executor_ = NewExecutor();
  EXPECT_THAT(first, ElementsAre(Floats({0}), Floats({1})));
  EXPECT_EQ(stored, Floats({1}));
}

}  // namespace
}  // namespace tandem::test
