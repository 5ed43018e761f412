// How long the ranks of a pipeline are idle under each schedule, and what is wrong with schedules that are refused.
#include <algorithm>
#include <map>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

// Every layer has three products: forwards, for its input's gradient, and for its weight's.
Module Chain(const char* schedule, int ranks, int stages, int micro_batches) {
  constexpr int kLayers = 8;
  const Module module;
  AddMesh(module, Mesh::Of("mesh", {{"pp", ranks}}));
  Values wanted = {module.main().Input("x", {DType::kF64, {micro_batches * 2, 3}})};
  Value x = wanted[0];
  std::vector<std::string> cuts;
  for (int layer = 1; layer <= kLayers; ++layer) {
    wanted.push_back(Parameter(module, Str("w", layer), {DType::kF64, {3, 3}}, NormalInit(0.3)));
    x = Tanh(MatMul(x, wanted.back())).Named(Str("h", layer));
    if (layer < kLayers && layer % (kLayers / stages) == 0) cuts.push_back(x.name());
  }
  const Values gradients = Gradients(Sum(x), wanted);
  for (size_t i = 0; i < wanted.size(); ++i) module.main().Output("d" + wanted[i].name(), gradients[i]);
  module.set("pipeline", Attrs{{"cuts", cuts}, {"micro_batches", micro_batches}, {"schedule", schedule}});
  return module;
}

// Plays the ranks' programs. A product takes one unit of time, and other ops take none, but a communication op ends
// only once the other end of each of its messages has begun.
class Playback {
 public:
  Playback(const Module& module, int ranks) : players_(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      players_[rank].module = Partition(module, rank);
      players_[rank].op = players_[rank].module.main().first();
    }
    for (bool progressed = true; std::exchange(progressed, false);) {
      for (int rank = 0; rank < ranks; ++rank) {
        while (players_[rank].op && Advance(rank)) progressed = true;
      }
    }
  }

  // Of each rank, from the start of the step to its end.
  std::vector<int> IdleTimes() const {
    const int end = std::ranges::max(players_, {}, &Player::clock).clock;
    std::vector<int> times;
    for (const Player& player : players_) {
      EXPECT_FALSE(player.op) << "a rank is stuck";
      times.push_back(end - player.busy);
    }
    return times;
  }

 private:
  // The rank, its peer, and whether the rank is the sender.
  using End = std::tuple<int, int, bool>;

  struct Player {
    Module module;
    Op op;
    int clock = 0;
    int busy = 0;
    // For each message of `op` once that has begun: the other end, and the message's number there.
    std::vector<std::pair<End, size_t>> awaited;
  };

  static std::vector<int> Peers(Op op, bool sends) {
    if (op.is("exchange")) return op.get<std::vector<int>>(sends ? "send_peers" : "recv_peers");
    return op.is(sends ? "send" : "recv") ? std::vector{op.get<int>("peer")} : std::vector<int>();
  }

  bool Advance(int rank) {
    Player& player = players_[rank];
    if (player.op.communicates() && player.awaited.empty()) {
      for (const bool sends : {true, false}) {
        for (const int peer : Peers(player.op, sends)) {
          std::vector<int>& starts = starts_[{rank, peer, sends}];
          player.awaited.emplace_back(End{peer, rank, !sends}, starts.size());
          starts.push_back(player.clock);
        }
      }
      return true;
    }
    for (const auto& [end, number] : player.awaited) {
      if (number >= starts_[end].size()) return false;
      player.clock = std::max(player.clock, starts_[end][number]);
    }
    player.awaited.clear();
    const int cost = player.op.is("matmul") ? 1 : 0;
    player.clock += cost;
    player.busy += cost;
    player.op = player.op.next();
    return true;
  }

  std::vector<Player> players_;
  // When each message began at that end.
  std::map<End, std::vector<int>> starts_;
};

// A rank has two layers, so a forward pass and each half of a backward one take it 2 units. Under 1f1b it waits for all
// three on each of the 3 other ranks.
TEST(Bubble, IsHalvedByInterleavingAndCutToAThirdByZeroBubble) {
  const auto idle = [](const char* schedule, int stages) {
    return Playback(Chain(schedule, 4, stages, 8), 4).IdleTimes();
  };
  EXPECT_EQ(idle("gpipe", 4), std::vector(4, 18));
  EXPECT_EQ(idle("1f1b", 4), std::vector(4, 18));
  EXPECT_EQ(idle("interleaved", 8), std::vector(4, 9));
  EXPECT_EQ(idle("zero_bubble", 4), std::vector(4, 6));
}

TEST(Interleaved, DealsTheStagesOutToTheRanksInTurn) {
  const Module local = Partition(Chain("interleaved", 2, 8, 2), 1);
  std::vector<std::string> weights;
  for (const Value variable : local.variables()) {
    if (variable.has("trainable")) weights.push_back(variable.name());
  }
  EXPECT_THAT(weights, ::testing::ElementsAre("w2", "w4", "w6", "w8"));
}

TEST(OutsideSchedule, IsRefusedIfItIsIncompleteOrCannotEnd) {
  for (const auto& [name, problem] : {std::pair("acme.no_weights", "the weight gradient of stage 0 0 turns"),
                                      std::pair("acme.weights_twice", "the weight gradient of stage 0 2 turns"),
                                      std::pair("acme.backward_first", "rank 0 would wait for ever in its turn 0"),
                                      std::pair("acme.one_stage", "stage 0 to ranks 0 and 1"),
                                      std::pair("acme.next_stage", "stage 2, but the stages are 0 to 1")}) {
    EXPECT_THAT([&] { Complete(Chain(name, 2, 2, 1)); }, FailsWith(Code::kInvalidArgument, name, problem));
  }
}

}  // namespace
}  // namespace tandem
