#include <gtest/gtest.h>

#include <cmath>

#include "tandem/executor.h"
#include "tandem/ops/reduce.h"
#include "tandem/optimizers.h"
#include "tandem/sharding.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

constexpr Code kBad = Code::kInvalidArgument;

// The loss is w^2 / 2, from w = 1, so the gradient is w.
Value HalfSquare(const Module& module) {
  const Value w = Parameter(module, "w", {DType::kF64, {1}}, ConstantInit(1));
  return Sum(w * w) * 0.5;
}

std::vector<double> WeightAfterEachOfTwoSteps(const std::string& optimizer) {
  const Module module;
  Minimize(HalfSquare(module), optimizer);
  const Executor executor;
  executor.Run(module.startup());
  std::vector<double> weights;
  for (int step = 0; step < 2; ++step) {
    executor.Run(module.main());
    weights.push_back(executor.scope().Get("w").at(0));
  }
  return weights;
}

auto Are(double first, double second) { return Pointwise(DoubleNear(1e-9), std::vector{first, second}); }

TEST(Minimize, Sgd) {
  EXPECT_THAT(WeightAfterEachOfTwoSteps("sgd"), Are(0.999, 0.998001));
  EXPECT_THAT(WeightAfterEachOfTwoSteps("sgd:lr=0.1,weight_decay=1"), Are(0.8, 0.64));
}

TEST(Minimize, Momentum) {
  // The buffer is 1, then 0.9 * 1 + 0.9.
  EXPECT_THAT(WeightAfterEachOfTwoSteps("momentum:lr=0.1"), Are(0.9, 0.72));
  EXPECT_THAT(WeightAfterEachOfTwoSteps("sgd:lr=0.1,momentum=0.9"), Are(0.9, 0.72));
  // The first step is not dampened: 1, then 0.9 * 1 + 0.5 * 0.9.
  EXPECT_THAT(WeightAfterEachOfTwoSteps("momentum:lr=0.1,dampening=0.5"), Are(0.9, 0.765));
  // The directions are 1 + 0.5 * 1, then 0.85 + 0.5 * 1.35.
  EXPECT_THAT(WeightAfterEachOfTwoSteps("momentum:lr=0.1,momentum=0.5,nesterov=true"), Are(0.85, 0.6975));
}

TEST(Minimize, AdamW) {
  // With g = 0.85, the corrected means are (0.25 + 0.5 g) / 0.75 = 0.9 and (0.25 + 0.5 g^2) / 0.75 = 0.815.
  EXPECT_THAT(WeightAfterEachOfTwoSteps("adamw:lr=0.1,beta1=0.5,beta2=0.5,eps=0,weight_decay=0.5"),
              Are(0.85, 0.85 * 0.95 - 0.1 * 0.9 / std::sqrt(0.815)));
  EXPECT_EQ(WeightAfterEachOfTwoSteps(""),
            WeightAfterEachOfTwoSteps("adamw:lr=1e-3,beta1=0.9,beta2=0.999,eps=1e-8,weight_decay=0.01"));
}

TEST(Minimize, ClipsOnlyGradientsWhoseNormIsTooLarge) {
  // The gradient 1 is scaled by 0.75 / (1 + 1e-6), and the next, of about 0.625, is left as it is.
  const double first = 1 - 0.5 * 0.75 / (1 + 1e-6);
  EXPECT_THAT(WeightAfterEachOfTwoSteps("sgd:lr=0.5,max_grad_norm=0.75"), Are(first, first / 2));
  for (const std::string optimizer : {"momentum", "adamw"}) {
    EXPECT_EQ(WeightAfterEachOfTwoSteps(optimizer + ":max_grad_norm=2"), WeightAfterEachOfTwoSteps(optimizer));
    EXPECT_NE(WeightAfterEachOfTwoSteps(optimizer + ":max_grad_norm=0.5"), WeightAfterEachOfTwoSteps(optimizer));
  }
}

TEST(Minimize, RefusesToClipAProgramThatIsWrittenPerRank) {
  const Module module;
  module.set("per_rank", true);
  EXPECT_THAT([&] { Minimize(HalfSquare(module), "sgd:max_grad_norm=1"); }, FailsWith(kBad, "written per rank"));
}

TEST(Minimize, TrainsOnlyTrainableVariablesThatAreReadHoweverOften) {
  const Module module = Module::Parse(R"(tandem 1
    variable "w" : f64[] {trainable = true}
    variable "frozen" : f64[]
    variable "unread" : f64[] {trainable = true}
    main {
      %a = read "w"
      %b = read "w"
      %c = read "frozen"
      %ab = mul(%a, %b)
      %loss = mul(%ab, %c)
      output "loss" %loss
    })");
  Minimize(module.main().Find("loss"), "sgd:lr=0.125");
  const Executor executor;
  for (const char* name : {"w", "frozen", "unread"}) executor.scope().Set(name, Tensor::Of<double>({}, {2}));
  EXPECT_EQ(executor.Run(module.main(), {}, {"w.grad"})[0].at(0), 8);
  EXPECT_EQ(executor.scope().Get("w").at(0), 1);
  EXPECT_EQ(executor.scope().Get("frozen").at(0), 2);
  EXPECT_EQ(executor.scope().Get("unread").at(0), 2);
}

TEST(Minimize, StateIsLaidOutAndStoredLikeItsParameter) {
  const Module module;
  const Value loss = HalfSquare(module);
  ShardTensor(module.main().Read("w"), Mesh::Of("mesh", {{"tp", 2}}), {"tp"});
  module.FindVariable("w").set("stored_shape", Shape{1, 1});
  Minimize(loss);
  std::vector<std::string> names;
  for (const Value variable : module.variables()) names.push_back(variable.name());
  EXPECT_THAT(names, ElementsAre("w", "optimizer.step", "w.exp_avg", "w.exp_avg_sq"));
  const Value state = module.FindVariable("w.exp_avg_sq");
  EXPECT_EQ(state.get<Sharding>("shard"), (Sharding{"mesh", {{"tp"}}}));
  EXPECT_EQ(state.get<Shape>("stored_shape"), (Shape{1, 1}));
  EXPECT_FALSE(state.has("trainable"));
  EXPECT_EQ(module.main().Find("w.next").producer().get<std::string>("role"), "update");
}

TEST(Minimize, RefusesBadOptions) {
  const auto with = [](const char* optimizer) { return [=] { Minimize(HalfSquare(Module()), optimizer); }; };
  EXPECT_THAT(with("adam"), FailsWith(kBad, "'adam'", "adamw"));
  EXPECT_THAT(with("sgd:rate=1"), FailsWith(kBad, "rate", "lr"));
  EXPECT_THAT(with("sgd:lr=-1"), FailsWith(kBad, "'lr'", "negative"));
  EXPECT_THAT(with("adamw:max_grad_norm=-1"), FailsWith(kBad, "'max_grad_norm'", "negative"));
  EXPECT_THAT(with("sgd:nesterov=true"), FailsWith(kBad, "'nesterov' needs"));
  EXPECT_THAT(with("adamw:beta2=1"), FailsWith(kBad, "'beta2'", "below 1"));
}

TEST(Minimize, RefusesAModelWithNothingLeftToTrain) {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {}});
  EXPECT_THAT([&] { Minimize(x); }, FailsWith(kBad, "nothing to train"));
  const Value loss = HalfSquare(module);
  Minimize(loss);
  EXPECT_THAT([&] { Minimize(loss); }, FailsWith(kBad, "already updates", "'w'"));
}

}  // namespace
}  // namespace tandem
