// What each communication op computes.
#include <atomic>
#include <cmath>
#include <numeric>

#include "tandem/collectives.h"
#include "tandem/compile.h"
#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"
#include "testing/conformance/communicators/suite.h"
#include "testing/support/matchers.h"

namespace tandem::conformance {
namespace {

class MessageTest : public ThreadedTest {};
class CollectiveTest : public ThreadedTest {};
class GradientTest : public ThreadedTest {};

TEST_P(MessageTest, ArrivesWhetherOrNotEachSideIsSynchronous) {
  for (const int sender_stream : {0, 1}) {
    for (const int receiver_stream : {0, 1}) {
      OnRanks(2, [&](Rank& rank) {
        const Value x = rank.Feed(F32({2}, {1, 2})) * (rank.index == 0 ? 3.0 : 0.0);
        Value y = x;
        {
          const StreamGuard guard(rank.main, rank.index == 0 ? sender_stream : receiver_stream);
          if (rank.index == 0) Send(x, 1);
          if (rank.index == 1) y = Recv(rank.main, x.type(), 0);
        }
        const Value z = y + 1.0;
        for (int step = 0; step < 3; ++step) EXPECT_EQ(rank.Get(z), F32({2}, {4, 7}));
      });
    }
  }
}

TEST_P(MessageTest, ThePeerIsAPositionInTheGroup) {
  OnRanks(3, [](Rank& rank) {
    const int ring = rank.module.AddGroup({2, 1});
    if (rank.index == 0) return;
    Value x = rank.Feed(F32(rank.index));
    if (rank.index == 2) Send(x, 1, ring);
    if (rank.index == 1) RecvInto(x, 0, ring);
    EXPECT_EQ(rank.Get(x), F32(2));
  });
}

TEST_P(MessageTest, Uint16IsBfloat16) {
  OnRanks(2, [](Rank& rank) {
    const Tensor sent = Pattern({DType::kBF16, {3}}, 1);
    const Attrs attrs{{"peer", 0}, {"dtype", "uint16"}, {"out_shape", Shape{3}}};
    if (rank.index == 0) Send(rank.Feed(sent), 1);
    EXPECT_EQ(rank.Get(rank.index == 0 ? rank.Feed(sent) : rank.main.Create("recv", {}, attrs).result()), sent);
  });
}

TEST_P(MessageTest, ADynamicShapeComesWithTheMessage) {
  const std::vector<Shape> shapes = {{10, 1000}, {3, 2}, {}, {0}, {4, 0, 2}, {3, 2}, Shape(16, 1), {100000}};
  for (const DType dtype : kAllTypes) {
    OnRanks(2, [&](Rank& rank) {
      const Value received = rank.index == 1 ? Recv(rank.main, {dtype, {}}, 0, 0, true) : Value();
      for (size_t step = 0; step < shapes.size(); ++step) {
        const Tensor sent = Pattern({dtype, shapes[step]}, static_cast<int>(step));
        if (rank.index == 1) {
          EXPECT_EQ(rank.Get(received), sent);
          continue;
        }
        rank.NewModule();
        Send(rank.Feed(sent), 1, 0, true);
        rank.Run();
      }
    });
  }
}

TEST_P(MessageTest, OpsAfterADynamicRecvFollowItsShape) {
  OnRanks(2, [](Rank& rank) {
    const Type rows{DType::kF32, {kUnknownDim, 2}};
    Value x = rank.main.Input("x", rows);
    if (rank.index == 0) Send(x, 1, 0, true);
    if (rank.index == 1) Send(RecvInto(x, 0, 0, true) * 2.0, 0, 0, true);
    const Value total = AllReduce(Sum(rank.index == 0 ? Recv(rank.main, rows, 1, 0, true) : x, {0}));
    for (const int64_t count : {3, 1, 0, 3}) {
      rank.feeds.set("x", rank.index == 0 ? F32({count, 2}, std::vector<double>(2 * count, 1)) : F32({1, 2}, {9, 9}));
      EXPECT_EQ(rank.Get(total), F32({2}, {3.0 * count, 3.0 * count}));
    }
  });
}

TEST_P(MessageTest, ReceivingIntoAVariableAssignsIt) {
  OnRanks(2, [](Rank& rank) {
    Value w = Variable(rank.module, "w", {DType::kF32, {}}, ConstantInit(rank.index + 5));
    if (rank.index == 0) Send(w, 1);
    if (rank.index == 1) RecvInto(w, 0);
    rank.executor.Run(rank.module.startup());
    rank.Run();
    EXPECT_EQ(rank.executor.scope().Get("w"), F32(5));
  });
}

TEST_P(MessageTest, AnExchangeTakesAnyShapesAndSelfSends) {
  const std::vector<Type> types = {{DType::kF64, {300, 200}}, {DType::kI8, {0}}, {DType::kBool, {}}};
  for (const int size : {1, 2, 3}) {
    OnRanks(size, [&](Rank& rank) {
      std::vector<Outgoing> sends;
      std::vector<Incoming> receives;
      std::vector<Tensor> expected;
      for (const Type& type : types) {
        for (int peer = 0; peer < size; ++peer) {
          sends.push_back({rank.Feed(Pattern(type, 10 * rank.index + peer)), peer});
          receives.push_back({type, peer});
          expected.push_back(Pattern(type, 10 * peer + rank.index));
        }
      }
      EXPECT_EQ(rank.Run(Exchange(rank.main, sends, receives)), expected);
    });
  }
}

TEST_P(MessageTest, AnExchangeMatchesPlainOps) {
  OnRanks(2, [](Rank& rank) {
    const Value x = rank.Feed(F32(rank.index + 1));
    if (rank.index == 1) Send(x, 0);
    const Value y = rank.index == 0 ? Exchange(rank.main, {{x, 1}}, {{x.type(), 1}})[0] : Recv(rank.main, x.type(), 0);
    EXPECT_EQ(rank.Get(y), F32(2 - rank.index));
  });
}

TEST_P(CollectiveTest, EveryReductionOfEveryType) {
  const std::vector<double> addends[] = {{1, 4, 0, 0}, {2, 5, 3, 0}, {6, 3, 3, 0}};
  const std::pair<const char*, std::vector<double>> reductions[] = {{"sum", {9, 12, 6, 0}},
                                                                    {"max", {6, 5, 3, 0}},
                                                                    {"min", {1, 3, 0, 0}},
                                                                    {"product", {12, 60, 0, 0}},
                                                                    {"mean", {3, 4, 2, 0}}};
  OnRanks(3, [&](Rank& rank) {
    for (const auto& [reduction, result] : reductions) {
      for (const DType dtype : kAllTypes) {
        if (dtype == DType::kBool && reduction == std::string("mean")) continue;
        SCOPED_TRACE(Str(reduction, " of ", dtype));
        rank.NewModule();
        const Type type{dtype, {4}};
        const Value x = rank.Feed(Tensor::FromValues(type, addends[rank.index]));
        const Tensor whole = Tensor::FromValues(type, result);
        const Value thrice = Concat({x, x, x}, 0);
        EXPECT_THAT(rank.Run({AllReduce(x, reduction), Reduce(x, 1, reduction), ReduceScatter(thrice, 0, reduction)}),
                    testing::ElementsAre(whole, rank.index == 1 ? whole : Tensor::Zeros(type), whole));
      }
    }
  });
}

TEST_P(CollectiveTest, ReductionsAtTheEdgesOfTheirTypes) {
  OnRanks(2, [](Rank& rank) {
    const auto reduce = [&](DType dtype, const char* reduction, double first, double second) {
      rank.NewModule();
      const Value x = rank.Feed(Tensor::FromValues({dtype, {}}, {rank.index == 0 ? first : second}));
      return rank.Get(AllReduce(x, reduction)).at(0);
    };
    EXPECT_EQ(reduce(DType::kU8, "sum", 200, 100), 44);
    EXPECT_EQ(reduce(DType::kU8, "mean", 200, 100), 150);
    EXPECT_EQ(reduce(DType::kI32, "mean", 2e9, 2e9), 2e9);
    EXPECT_EQ(reduce(DType::kI32, "mean", -1, -2), -1);
    EXPECT_EQ(reduce(DType::kF16, "mean", 60000, 60000), 60000);
    for (const char* reduction : {"max", "min"}) {
      EXPECT_TRUE(std::isnan(reduce(DType::kF32, reduction, NAN, 1)));
      EXPECT_TRUE(std::isnan(reduce(DType::kF32, reduction, 1, NAN)));
    }
  });
}

TEST_P(CollectiveTest, AllReduceTakesManyOperands) {
  OnRanks(2, [](Rank& rank) {
    const Value a = rank.Feed(F32({2}, {1.0 + rank.index, 5})) * 2.0;
    const Value b = rank.Feed(Tensor::Of<int64_t>({}, {7}));
    const Tensor empty = F32({3, 0}, {});
    EXPECT_THAT(rank.Run(AllReduce({a, b, rank.Feed(empty), a})),
                testing::ElementsAre(F32({2}, {6, 20}), Tensor::Of<int64_t>({}, {14}), empty, F32({2}, {6, 20})));
  });
}

TEST_P(CollectiveTest, ReduceScatterByColumn) {
  OnRanks(2, [](Rank& rank) {
    const Value x = rank.Feed(rank.index == 0 ? F32({2, 2}, {1, 2, 3, 4}) : F32({2, 2}, {10, 20, 30, 40}));
    EXPECT_EQ(rank.Get(ReduceScatter(x, 1)), rank.index == 0 ? F32({2, 1}, {11, 33}) : F32({2, 1}, {22, 44}));
  });
}

Tensor Shard(const Tensor& whole, int axis, int member, int members) {
  Shape shape = whole.shape();
  Shape offsets(shape.size(), 0);
  shape[axis] /= members;
  offsets[axis] = member * shape[axis];
  return whole.Block(offsets, shape);
}

TEST_P(CollectiveTest, ShardsMoveAlongEveryAxisInGroupOrder) {
  const std::vector<int> group = {3, 0, 2};
  for (const Shape& shape : {Shape{3, 6, 9}, Shape{3, 0, 3}}) {
    OnRanks(4, [&](Rank& rank) {
      const int self = static_cast<int>(std::find(group.begin(), group.end(), rank.index) - group.begin());
      if (self == 3) return;
      const int ring = rank.module.AddGroup(group);
      const Tensor whole = Pattern({DType::kI32, shape}, 1);
      Values results = {Broadcast(rank.Feed(Pattern(whole.type(), rank.index + 1)), 1, ring)};
      std::vector<Tensor> expected = {whole};
      for (int from = 0; from < 3; ++from) {
        const Value shard = rank.Feed(Shard(whole, from, self, 3));
        results.push_back(AllGather(shard, from - 3, ring));
        expected.push_back(whole);
        results.push_back(ReduceScatter(rank.Feed(self == 1 ? whole : Tensor::Zeros(whole.type())), from, "sum", ring));
        expected.push_back(Shard(whole, from, self, 3));
        for (const int to : {(from + 1) % 3, (from + 2) % 3}) {
          results.push_back(AllToAll(shard, to, from, ring));
          expected.push_back(Shard(whole, to, self, 3));
        }
        results.push_back(AllToAll(AllToAll(rank.Feed(whole), from, from, ring), from, from, ring));
        expected.push_back(whole);
      }
      EXPECT_EQ(rank.Run(results), expected);
    });
  }
}

TEST_P(CollectiveTest, AnAllToAllTakesUnevenSizesAlongEveryAxis) {
  const std::vector<int> group = {2, 0, 1};
  // By sender and receiver. The second member sends nothing, and the third receives nothing.
  const Shape sizes[] = {{2, 3, 0}, {0, 0, 0}, {1, 4, 0}};
  OnRanks(3, [&](Rank& rank) {
    const int self = static_cast<int>(std::find(group.begin(), group.end(), rank.index) - group.begin());
    const int ring = rank.module.AddGroup(group);
    Values results;
    std::vector<Tensor> expected;
    for (int axis = 0; axis < 3; ++axis) {
      // Joins what passes between this member and each other one.
      const auto joined = [&](bool sends, Shape& lengths) {
        for (int peer = 0; peer < 3; ++peer) lengths.push_back(sends ? sizes[self][peer] : sizes[peer][self]);
        Type type{DType::kI16, {2, 3, 5}};
        type.shape[axis] = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
        Tensor whole(type);
        Shape offsets(3, 0);
        for (int peer = 0; peer < 3; offsets[axis] += lengths[peer++]) {
          type.shape[axis] = lengths[peer];
          whole.SetBlock(offsets, Pattern(type, sends ? 10 * self + peer : 10 * peer + self));
        }
        return whole;
      };
      Shape send_sizes;
      Shape recv_sizes;
      const Value x = rank.Feed(joined(true, send_sizes));
      expected.push_back(joined(false, recv_sizes));
      results.push_back(UnevenAllToAll(x, axis, send_sizes, recv_sizes, ring));
    }
    EXPECT_EQ(rank.Run(results), expected);
  });
}

// The types, the axes and the sizes differ, one tensor is empty, and one is larger than any communicator's round.
TEST_P(CollectiveTest, GathersAndScattersTakeManyOperands) {
  const std::vector<Tensor> wholes = {Pattern({DType::kI8, {5, 3}}, 1), Pattern({DType::kU64, {2, 6, 2}}, 2),
                                      Pattern({DType::kF32, {3, 0}}, 3), Pattern({DType::kI64, {2, 525'003}}, 4),
                                      Pattern({DType::kI32, {9}}, 5)};
  const std::vector<int> axes = {1, 1, 0, 1, 0};
  OnRanks(3, [&](Rank& rank) {
    std::vector<Tensor> shards;
    Values parts;
    Values addends;
    for (size_t i = 0; i < wholes.size(); ++i) {
      shards.push_back(Shard(wholes[i], axes[i], rank.index, 3));
      parts.push_back(rank.Feed(shards.back()));
      addends.push_back(rank.Feed(rank.index == static_cast<int>(i % 3) ? wholes[i] : Tensor::Zeros(wholes[i].type())));
    }
    Values results = AllGather(parts, axes);
    for (const Value part : ReduceScatter(addends, axes)) results.push_back(part);
    std::vector<Tensor> expected = wholes;
    expected.insert(expected.end(), shards.begin(), shards.end());
    EXPECT_TRUE(rank.Run(results) == expected);
  });
}

TEST_P(CollectiveTest, OneRankNeedsNoRendezvous) {
  OnRanks(1, [](Rank& rank) {
    const Tensor x = F32({2, 2}, {1, 2, 3, 4});
    Barrier(rank.main);
    const Value reduced = Reduce(ReduceScatter(AllReduce(rank.Feed(x), "mean"), 1), 0);
    EXPECT_EQ(rank.Get(AllToAll(AllGather(Broadcast(reduced, 0), 1), 0, 1)), x);
  });
}

// Larger than any communicator's round.
TEST_P(CollectiveTest, LargeTensorsArriveWhole) {
  constexpr int64_t kCount = 1'050'003;
  const auto multiples_of = [](int64_t factor) {
    Tensor tensor(Type{DType::kI64, {kCount}});
    auto* elements = static_cast<int64_t*>(tensor.raw());
    for (int64_t i = 0; i < kCount; ++i) elements[i] = factor * i;
    return tensor;
  };
  const Tensor own[] = {multiples_of(1), multiples_of(2), multiples_of(4)};
  const Tensor sum = multiples_of(7);
  OnRanks(3, [&](Rank& rank) {
    const int previous = (rank.index + 2) % 3;
    const Value x = rank.Feed(own[rank.index]);
    const Value small = rank.Feed(F32(rank.index));
    const Values sums = AllReduce({small, x, small});
    const Value passed = Exchange(rank.main, {{x, (rank.index + 1) % 3}}, {{x.type(), previous}})[0];
    const std::vector<Tensor> results = rank.Run({sums[1], AllGather(ReduceScatter(x)), passed, sums[2]});
    EXPECT_TRUE(results == (std::vector{sum, sum, own[previous], F32(3)}));
  });
}

TEST_P(CollectiveTest, GroupsOverlap) {
  OnRanks(4, [](Rank& rank) {
    const int rows[] = {rank.module.AddGroup({0, 1}), rank.module.AddGroup({2, 3})};
    const int columns[] = {rank.module.AddGroup({0, 2}), rank.module.AddGroup({1, 3})};
    const Value row = AllReduce(rank.Feed(F32(rank.index + 1)), "sum", rows[rank.index / 2]);
    EXPECT_THAT(rank.Run({row, AllReduce(row, "sum", columns[rank.index % 2])}),
                testing::ElementsAre(F32(rank.index < 2 ? 3 : 7), F32(10)));
  });
}

TEST_P(CollectiveTest, NobodyPassesABarrierAlone) {
  std::atomic<int> arrived = 0;
  OnRanks(3, [&](Rank& rank) {
    Barrier(rank.main);
    std::this_thread::sleep_for(std::chrono::milliseconds(50 * rank.index));
    ++arrived;
    rank.Run();
    EXPECT_EQ(arrived, 3);
  });
}

TEST_P(CollectiveTest, OverlapsComputationWithoutTouchingALiveOperand) {
  OnRanks(2, [](Rank& rank) {
    const Value a = rank.Feed(F32(rank.index + 1)) * 1.0;
    Value r;
    {
      const StreamGuard guard(rank.main, 1);
      r = AllReduce(a);
    }
    const Value c = Relu(a);
    const Value result = c * c + r;
    for (int step = 0; step < 20; ++step) EXPECT_EQ(rank.Get(result), F32(rank.index == 0 ? 4 : 7));
    EXPECT_GT(rank.executor.statistics().get<int>("waits"), 0);
  });
}

TEST_P(CollectiveTest, RunsOnARankThatDoesNotReadIt) {
  OnRanks(2, [](Rank& rank) {
    const Value sum = AllReduce(rank.Feed(F32(rank.index + 1)));
    if (rank.index == 0) rank.main.Output("sum", sum);
    const Attrs outputs = rank.executor.Run(Compile(rank.module, {.passes = {"dce"}}).module.main(), rank.feeds);
    EXPECT_EQ(outputs, (rank.index == 0 ? Attrs{{"sum", F32(3)}} : Attrs()));
  });
}

TEST_P(CollectiveTest, StartupBroadcastsFromARankThatDoesNotReadIt) {
  OnRanks(2, [](Rank& rank) {
    const Type type{DType::kF32, {}};
    const Value own = FillConstant(rank.module.startup(), type, rank.index == 0 ? 5 : 0);
    const Value shared = Broadcast(own, 0);
    Variable(rank.module, "w", type, [&](Target, const Type&) { return rank.index == 0 ? own : shared; });
    rank.executor.Run(Compile(rank.module, {.passes = {"dce"}}).module.startup());
    EXPECT_EQ(rank.executor.scope().Get("w"), F32(5));
  });
}

// Rank 0 has the first of each pair.
TEST_P(CollectiveTest, FusedBucketsAgreeAlthoughTheRanksDiffer) {
  OnRanks(2, [](Rank& rank) {
    const bool first = rank.index == 0;
    const Value pair = rank.Feed(first ? F32({2}, {1, 2}) : F32({2}, {10, 20}));
    Value a = rank.Feed(F32(first ? 1 : 2));
    Value b = rank.Feed(F32(first ? 10 : 20));
    (first ? a : b) = (first ? a : b) * 1.0;
    rank.main.Output("a", first ? AllReduce(a) * 1.0 : AllReduce(a));
    rank.main.Output("whole", AllReduce(pair));
    rank.main.Output("part", ReduceScatter(pair));
    rank.main.Output("max", AllReduce(a, "max"));
    const Value mean = AllReduce(first ? rank.Feed(F32(4)) : Scalar(a, 0), "mean");
    if (first) rank.main.Output("mean", mean);
    rank.main.Output("b", AllReduce(b));
    const Module fused = Compile(rank.module, {.passes = {"dce", "fuse_all_reduce"}}).module;
    Attrs expected{{"a", F32(3)},
                   {"whole", F32({2}, {11, 22})},
                   {"part", F32({1}, {first ? 11.0 : 22.0})},
                   {"max", F32(2)},
                   {"b", F32(30)}};
    if (first) expected.set("mean", F32(2));
    EXPECT_EQ(rank.executor.Run(fused.main(), rank.feeds), expected);
    EXPECT_EQ(rank.executor.statistics().get<int>("collectives"), 4);
  });
}

TEST_P(GradientTest, OfAnAllReduceIsNotReducedAgain) {
  OnRanks(2, [](Rank& rank) {
    const Value p = rank.Feed(F32(rank.index + 1));
    EXPECT_EQ(rank.Get(Gradients(3.0 * AllReduce(p), {p})[0]), F32(3));
  });
}

// The loss weighs the result by 1, 2, ... on rank 0, and by ten times that on rank 1 if the ranks hold different parts.
TEST_P(GradientTest, OfEveryCollective) {
  struct Case {
    const char* name;
    std::function<Value(Value)> build;
    bool is_parted;
    std::vector<double> gradients[2];
  };
  const Case cases[] = {
      {"mean", [](Value x) { return AllReduce(x, "mean"); }, false, {{0.5, 1}, {0.5, 1}}},
      {"max", [](Value x) { return AllReduce(x, "max"); }, false, {{0, 1}, {1, 1}}},
      {"min", [](Value x) { return AllReduce(x, "min"); }, false, {{1, 1}, {0, 1}}},
      {"all_gather", [](Value x) { return AllGather(x); }, false, {{1, 2}, {3, 4}}},
      {"broadcast", [](Value x) { return Broadcast(x, 1); }, false, {{0, 0}, {1, 2}}},
      {"reduce", [](Value x) { return Reduce(x, 1); }, true, {{10, 20}, {10, 20}}},
      {"reduce_scatter", [](Value x) { return ReduceScatter(x); }, true, {{1, 10}, {1, 10}}},
      {"all_to_all", [](Value x) { return AllToAll(x, 0, 0); }, true, {{1, 10}, {2, 20}}},
  };
  OnRanks(2, [&](Rank& rank) {
    for (const Case& test : cases) {
      rank.NewModule();
      const Value x = rank.Feed(F32({2}, {1.0 + rank.index, 5}));
      const Value y = test.build(x);
      std::vector<double> weights(y.dim(0));
      std::iota(weights.begin(), weights.end(), 1);
      Value loss = Sum(y * rank.Feed(F32(y.shape(), weights)));
      if (test.is_parted) loss = AllReduce(loss * (rank.index == 0 ? 1.0 : 10.0));
      EXPECT_EQ(rank.Get(Gradients(loss, {x})[0]), F32({2}, test.gradients[rank.index])) << test.name;
    }
  });
}

// Rank 0 keeps one element and sends two, and rank 1 keeps its only one.
TEST_P(GradientTest, OfAnUnevenAllToAllGoesBackToTheSenders) {
  OnRanks(2, [](Rank& rank) {
    const bool first = rank.index == 0;
    const Value x = rank.Feed(first ? F32({3}, {1, 1, 1}) : F32({1}, {1}));
    const Value y = first ? UnevenAllToAll(x, 0, {1, 2}, {1, 0}) : UnevenAllToAll(x, 0, {0, 1}, {2, 1});
    const Value loss = AllReduce(Sum(y * rank.Feed(first ? F32({1}, {1}) : F32({3}, {10, 20, 30}))));
    EXPECT_EQ(rank.Get(Gradients(loss, {x})[0]), first ? F32({3}, {1, 10, 20}) : F32({1}, {30}));
  });
}

TEST_P(GradientTest, OfAGatherOfManyOperands) {
  OnRanks(2, [](Rank& rank) {
    const Value a = rank.Feed(F32({1}, {0}));
    const Value b = rank.Feed(F32({2, 1}, {0, 0}));
    const Values wholes = AllGather({a, b}, {0, 1});
    const Value loss =
        Sum(wholes[0] * rank.Feed(F32({2}, {1, 2}))) + Sum(wholes[1] * rank.Feed(F32({2, 2}, {3, 4, 5, 6})));
    const double r = rank.index;
    EXPECT_THAT(rank.Run(Gradients(loss, {a, b})),
                testing::ElementsAre(F32({1}, {1 + r}), F32({2, 1}, {3 + r, 5 + r})));
  });
}

// Only rank 1 uses its part of `a`, and no rank that of the integers.
TEST_P(GradientTest, OfAScatterOfManyOperands) {
  OnRanks(2, [](Rank& rank) {
    const Value a = rank.Feed(F32({2}, {0, 0}));
    const Value b = rank.Feed(F32({2, 2}, {0, 0, 0, 0}));
    const Values parts = ReduceScatter({a, rank.Feed(Tensor::Of<int64_t>({2}, {1, 2})), b}, {0, 0, 1}, "mean");
    Value loss = Sum(parts[2] * rank.Feed(F32({2, 1}, {2.0 + 2 * rank.index, 6.0 + 2 * rank.index})));
    if (rank.index == 1) loss = loss + Sum(parts[0]) * 10.0;
    EXPECT_THAT(rank.Run(Gradients(AllReduce(loss), {a, b})),
                testing::ElementsAre(F32({2}, {0, 5}), F32({2, 2}, {1, 2, 3, 4})));
  });
}

TEST_P(GradientTest, OfAProductIsRefused) {
  OnRanks(1, [](Rank& rank) {
    const Value p = rank.Feed(F32(2));
    EXPECT_THAT([&] { rank.Run(Gradients(AllReduce(p, "product"), {p})); }, FailsWith(Code::kUnimplemented, "product"));
  });
}

INSTANTIATE_TEST_SUITE_P(All, MessageTest, AllTransports(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(All, CollectiveTest, AllTransports(), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(All, GradientTest, AllTransports(), testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem::conformance
