// Attention on ranks that split the sequence: its results, its memory and the balance of its work.
#include <cmath>
#include <set>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using ::testing::Each;
using ::testing::IsEmpty;

struct AttentionCase {
  int64_t queries;
  int64_t keys;
  bool causal = true;
  int64_t heads = 4;
  int64_t key_heads = 2;
  int64_t head_dim = 3;
  DType dtype = DType::kF64;

  Type TypeOf(char name) const {
    return {dtype, {2, name == 'q' ? queries : keys, name == 'q' ? heads : key_heads, head_dim + (name == 'v')}};
  }

  // The loss uses both results, so that both have gradients. Only the inputs are annotated.
  Module On(int cp, int tp = 1) const {
    const Module module;
    const Program main = module.main();
    const Mesh mesh = Mesh::Of("m", {{"cp", cp}, {"tp", tp}});
    Values inputs;
    for (const char* name : {"q", "k", "v"}) {
      const Value input = main.Input(name, TypeOf(*name));
      inputs.push_back(ShardTensor(input, mesh, {"_", "cp", "tp", "_"}));
    }
    const Op op = main.Create("attention", inputs, {{"causal", causal}, {"scale", 0.7}});
    main.Output("out", op.result(0));
    main.Output("lse", op.result(1));
    const Values gradients = Gradients(Sum(Sin(op.result(0))) + Sum(Sin(op.result(1))), inputs);
    for (size_t i = 0; i < inputs.size(); ++i) main.Output("d" + inputs[i].name(), gradients[i]);
    return module;
  }

  Attrs Feeds() const {
    Attrs feeds;
    for (const char* name : {"q", "k", "v"}) {
      std::vector<double> values(TypeOf(*name).elements());
      for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<double>(*name + i * i));
      feeds.set(name, Tensor::FromValues(TypeOf(*name), values));
    }
    return feeds;
  }
};

void ExpectRingToMatchOneRank(const AttentionCase& attention, int cp, int tp, double tolerance) {
  SCOPED_TRACE(
      Str(attention.queries, " queries and ", attention.keys, " keys on cp=", cp, ", causal: ", attention.causal));
  ThreadRanks one(1);
  ThreadRanks ring(cp * tp);
  one.Load(attention.On(1));
  ring.Load(attention.On(cp, tp));
  ExpectClose(ring.Step(attention.Feeds()), one.Step(attention.Feeds()), tolerance);
  // Only heads are ever gathered, and no sequence.
  for (const Op gather : OpsCalled(ring.module(0).main(), "all_gather")) EXPECT_EQ(gather.get<int>("axis"), 2);
  EXPECT_THAT(OpsCalled(ring.module(0).main(), "all_to_all"), IsEmpty());
}

TEST(RingAttention, MatchesOneRankOnUnevenAndEmptyShards) {
  for (const bool causal : {true, false}) {
    for (const int cp : {2, 3, 4}) {
      for (const auto& [queries, keys] : {std::pair(24, 24), {13, 13}, {5, 5}, {1, 1}, {7, 12}, {11, 3}}) {
        ExpectRingToMatchOneRank({queries, keys, causal}, cp, 1, 1e-12);
      }
    }
  }
}

// With one head of keys, the ranks along tp gather it, and each has an addend of its gradient.
TEST(RingAttention, SplitsHeadsOrTheGroupsThatShareThem) {
  for (const bool causal : {true, false}) {
    for (const int key_heads : {4, 2, 1}) ExpectRingToMatchOneRank({7, 7, causal, 4, key_heads}, 3, 2, 1e-12);
  }
}

// Both sides round once from f32, and so differ by one unit in the last place at most.
TEST(RingAttention, SumsTheBlocksOf16BitFloatsInFloat32) {
  ExpectRingToMatchOneRank({.queries = 40, .keys = 40, .dtype = DType::kF16}, 4, 1, 0x1p-10);
}

TEST(RingAttention, EveryRankHasTheSameCausalWorkInEveryStep) {
  constexpr int kRanks = 4;
  constexpr int64_t kLength = 64;
  std::set<std::vector<int64_t>> ranks_work;
  int64_t forward_scores = 0;
  for (int rank = 0; rank < kRanks; ++rank) {
    // The scores that a rank computes between one exchange and the next.
    std::vector<int64_t> work = {0};
    const Module local = Partition(AttentionCase{kLength, kLength}.On(kRanks), rank);
    for (const Op op : local.main().ops()) {
      if (op.is("exchange")) work.push_back(0);
      if (!op.is("attention") && !op.is("attention_grad")) continue;
      const int64_t queries = op.operand(0).dim(1);
      const int64_t scores = op.get<bool>("causal") ? queries * (queries + 1) / 2 : queries * op.operand(1).dim(1);
      work.back() += scores;
      if (!op.has("role")) forward_scores += scores;
    }
    ranks_work.insert(work);
  }
  EXPECT_EQ(ranks_work.size(), 1);
  EXPECT_EQ(forward_scores, kLength * (kLength + 1) / 2);
}

TEST(RingAttention, ARanksMemoryFallsInProportionToTheRanks) {
  for (const bool causal : {true, false}) {
    const AttentionCase attention{.queries = 512, .keys = 512, .causal = causal, .head_dim = 32, .dtype = DType::kF32};
    // The largest peak of any rank, times the number of ranks.
    const auto total_bytes = [&](int count) {
      ThreadRanks ranks(count, {.threads = 1, .timeout = 60});
      ranks.Load(attention.On(count));
      ranks.Step(attention.Feeds());
      int64_t peak = 0;
      for (int rank = 0; rank < count; ++rank) {
        peak = std::max(peak, ranks.executor(rank).statistics().get<int64_t>("temporary_bytes"));
      }
      TANDEM_LOG(TDM_LOG_INFO, "causal: ", causal, ", cp=", count, ": ", peak, " bytes");
      return static_cast<double>(peak * count);
    };
    const double on_two = total_bytes(2);
    EXPECT_THAT((std::vector{total_bytes(4), total_bytes(8)}), Each(::testing::Le(1.2 * on_two))) << causal;
  }
}

}  // namespace
}  // namespace tandem
