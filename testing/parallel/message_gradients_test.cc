// The gradients of send, recv and exchange, in programs that are written per rank.
#include <functional>

#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

// Each rank's gradient by the scalar x, which is its rank plus 2.
std::vector<double> GradientsOn(int count, const std::function<Value(int rank, Value x)>& build_loss) {
  std::vector<Module> modules(count);
  for (int rank = 0; rank < count; ++rank) {
    const Program main = modules[rank].main();
    const Value x = main.Constant(Doubles({}, {rank + 2.0}));
    main.Output("dx", Gradients(build_loss(rank, x), {x})[0]);
  }
  ThreadRanks ranks(count);
  ranks.LoadEach(modules);
  std::vector<double> gradients;
  for (const Attrs& outputs : ranks.StepApart(std::vector<Attrs>(count))) {
    gradients.push_back(outputs.get<Tensor>("dx").at(0));
  }
  return gradients;
}

Value RecvLike(Value x, int peer) { return Recv(x.program(), x.type(), peer); }
Value Swap(Value x, int peer) { return Exchange(x.program(), {{x, peer}}, {{x.type(), peer}})[0]; }

// The loss is 2 * 3 * 4, and only the last rank computes it.
TEST(MessageGradients, GoBackThroughAPipeline) {
  for (const bool shares_loss : {false, true}) {
    const auto stage = [&](int rank, Value x) {
      const Value product = rank == 0 ? x : x * RecvLike(x, rank - 1);
      if (rank < 2) Send(product, rank + 1);
      const Value own = rank == 2 ? product : Scalar(x, 0);
      return shares_loss ? AllReduce(own * 2.0) * 0.5 : own;
    };
    EXPECT_THAT(GradientsOn(3, stage), ElementsAre(12, 8, 6)) << shares_loss;
  }
}

TEST(MessageGradients, AreZerosWhereTheReceiverStopsOrIgnoresThem) {
  EXPECT_THAT(GradientsOn(2, [](int rank, Value x) { return AllReduce(x * StopGradient(Swap(x, 1 - rank))); }),
              ElementsAre(3, 2));
  const auto one_way = [](int rank, Value x) {
    const Value other = Swap(x, 1 - rank);
    return AllReduce(rank == 0 ? other * 5.0 : x);
  };
  EXPECT_THAT(GradientsOn(2, one_way), ElementsAre(0, 6));
}

// The loss is x + 10 x^2 for rank 0's x.
TEST(MessageGradients, OfAnExchangeMatchSingleReceivesAndLeaveIntegersOut) {
  const auto build = [](int rank, Value x) {
    if (rank == 0) {
      Exchange(x.program(), {{x, 1}, {Cast(x, DType::kI32), 1}, {x * x, 1}}, {});
      return Scalar(x, 0);
    }
    const Value first = RecvLike(x, 0);
    Recv(x.program(), {DType::kI32, {}}, 0);
    return first + RecvLike(x, 0) * 10.0;
  };
  EXPECT_THAT(GradientsOn(2, build), ElementsAre(41, 0));
}

// The loss is (2 + 3) * 1 + (2 + 3) * 10.
TEST(MessageGradients, OfASharedResultAreSummedIfTheLossIsShared) {
  const auto own_loss = [](int rank, Value x) { return Swap(AllReduce(x), 1 - rank) * (rank == 0 ? 1.0 : 10.0); };
  EXPECT_THAT(GradientsOn(2, [&](int rank, Value x) { return AllReduce(own_loss(rank, x)); }), ElementsAre(11, 11));
  EXPECT_THAT([&] { GradientsOn(2, own_loss); }, FailsWith(Code::kUnimplemented, "an all_reduce of the"));
}

// In each of these, adding up what the ranks' losses send back would count a part of one loss twice, or not at all.
TEST(MessageGradients, AreRefusedIfRanksMayShareALossThatNoCollectiveGives) {
  const auto refused = [](const char* problem) {
    return FailsWith(Code::kUnimplemented, problem, "an all_reduce of the");
  };
  const auto summed_by_hand = [](int rank, Value x) { return Exp(x + Swap(x, 1 - rank)); };
  EXPECT_THAT([&] { GradientsOn(2, summed_by_hand); }, refused("own loss depends on what it receives"));
  const auto loss_sent_back = [](int rank, Value x) {
    if (rank == 0) Send(x, 1);
    const Value loss = rank == 0 ? RecvLike(x, 1) : RecvLike(x, 0) * x;
    if (rank == 1) Send(loss, 0);
    return loss;
  };
  EXPECT_THAT([&] { GradientsOn(2, loss_sent_back); }, refused("own loss depends on what it receives"));
}

TEST(MessageGradients, AreRefusedBetweenStagesOfSeveralRanksUnlessTheLossIsShared) {
  // Ranks 0 and 1 sum their x, and ranks 2 and 3 each take that sum twice: as it comes, and as the mean over the two.
  const auto stage_loss = [](int rank, Value x) {
    const int stage = x.program().module().AddGroup(rank < 2 ? std::vector{0, 1} : std::vector{2, 3});
    if (rank < 2) Send(AllReduce(x, "sum", stage), rank + 2);
    if (rank < 2) return Scalar(x, 0);
    const Value h = RecvLike(x, rank - 2);
    return h + AllReduce(h, "mean", stage);
  };
  EXPECT_THAT([&] { GradientsOn(4, stage_loss); }, FailsWith(Code::kUnimplemented, "an all_reduce of the"));
  EXPECT_THAT(GradientsOn(4, [&](int rank, Value x) { return AllReduce(stage_loss(rank, x) * 0.5); }),
              ElementsAre(2, 2, 0, 0));
}

// The loss is 2 (2 + 3) 2 3.
TEST(MessageGradients, AreTheSameForASecondGradientOfOneLoss) {
  const auto build = [](int rank, Value x) {
    const Value loss = AllReduce(Swap(AllReduce(x) * x, 1 - rank) * x);
    Gradients(loss, {x});
    return loss;
  };
  EXPECT_THAT(GradientsOn(2, build), ElementsAre(42, 32));
}

TEST(MessageGradients, CanBeLeftOut) {
  const auto build = [](int rank, Value x) {
    const Value other = Swap(x, 1 - rank);
    other.producer().set("differentiable", false);
    return x * other;
  };
  EXPECT_THAT(GradientsOn(2, build), ElementsAre(3, 2));
}

TEST(MessageGradients, OfADynamicShapeAreRefused) {
  const auto build = [](int rank, Value x) {
    if (rank == 0) Send(x, 1, 0, /*dynamic_shape=*/true);
    if (rank == 1) Recv(x.program(), x.type(), 0, 0, /*dynamic_shape=*/true);
    return x;
  };
  EXPECT_THAT([&] { GradientsOn(2, build); },
              FailsWith(Code::kUnimplemented, "dynamic_shape", "differentiable = false"));
}

// Attention with unnormalised weights. Each rank has some rows, and their projections go round the ring. With one rank,
// it is the plain model.
Module HandWrittenRing(int rank, const Shape& rows, bool uses_exchange) {
  const int count = static_cast<int>(rows.size());
  const Module module;
  const Program main = module.main();
  const Value x = Sin(main.Input("x", {DType::kF64, {rows[rank], 3}}));
  const Value w = Parameter(module, "w", {DType::kF64, {3, 3}}, NormalInit(0.5));
  Value keys = MatMul(x, w);
  Value out = MatMul(Tanh(MatMul(x, keys, {.transpose_b = true})), keys);
  for (int step = 1; step < count; ++step) {
    const Outgoing leaving{keys, (rank + 1) % count};
    const Incoming coming{{DType::kF64, {rows[(rank + count - step) % count], 3}}, (rank + count - 1) % count};
    if (uses_exchange) {
      keys = Exchange(main, {leaving}, {coming})[0];
    } else {
      if (rank == 0) Send(leaving.value, leaving.peer);
      keys = Recv(main, coming.type, coming.peer);
      if (rank != 0) Send(leaving.value, leaving.peer);
    }
    out = out + MatMul(Tanh(MatMul(x, keys, {.transpose_b = true})), keys);
  }
  const Value loss = AllReduce(Sum(out * out));
  main.Output("loss", loss);
  main.Assign("w", w - AllReduce(Gradients(loss, {w})[0]) * 1e-3);
  return module;
}

TEST(MessageGradients, TrainARingThatIsWrittenByHand) {
  const Shape rows = {3, 1, 3};
  const Tensor x = Counting({DType::kF64, {7, 3}});
  const std::vector<Attrs> feeds = {
      {{"x", x.Block({0, 0}, {3, 3})}}, {{"x", x.Block({3, 0}, {1, 3})}}, {{"x", x.Block({4, 0}, {3, 3})}}};
  for (const bool uses_exchange : {true, false}) {
    ThreadRanks one(1);
    ThreadRanks ring(3);
    one.Load(HandWrittenRing(0, {7}, uses_exchange));
    std::vector<Module> modules;
    for (const int rank : {0, 1, 2}) modules.push_back(HandWrittenRing(rank, rows, uses_exchange));
    ring.LoadEach(modules);
    std::vector<double> losses;
    for (int step = 0; step < 5; ++step) {
      const Attrs outputs = ring.StepEach(feeds);
      ExpectClose(outputs, one.Step({{"x", x}}), 1e-9);
      losses.push_back(outputs.get<Tensor>("loss").at(0));
    }
    ExpectClose(ring.Variables(), one.Variables(), 1e-9);
    EXPECT_LT(losses.back(), losses.front());
  }
}

}  // namespace
}  // namespace tandem
