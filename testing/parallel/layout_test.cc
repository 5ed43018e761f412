// Trains the zoo's language models in each layout, with a process a rank, and on one rank.
#include <tuple>
#include <utility>

#include "testing/conformance/sharding/test_helpers.h"
#include "testing/harness/fixture.h"

namespace tandem::harness {
namespace {

struct Layout {
  const char* name;
  const char* mesh;
  const char* options = "";
  int layers = 3;
};

constexpr Layout kLayouts[] = {
    {"dp", "dp=3"},
    {"tp", "tp=2"},
    {"tp_uneven", "tp=3"},
    {"sequence", "tp=2", ",sequence_parallel=true"},
    {"gpipe", "pp=2", ",micro_batches=3,schedule=gpipe"},
    {"1f1b", "pp=3", ",micro_batches=4,schedule=1f1b"},
    {"dp_tp", "dp=2,tp=2"},
    {"dp_tp_pp", "dp=2,tp=2,pp=2", ",micro_batches=2,schedule=1f1b"},
    {"dp_sequence_pp", "pp=2,dp=2,tp=2", ",sequence_parallel=true,micro_batches=2,schedule=gpipe"},
    {"zero_bubble", "pp=3", ",micro_batches=4,schedule=zero_bubble"},
    {"dp_tp_zero_bubble", "dp=2,tp=2,pp=2", ",micro_batches=3,schedule=zero_bubble"},
    {"interleaved", "pp=2", ",micro_batches=3,schedule=interleaved", 5},
    {"dp_tp_interleaved", "dp=2,tp=2,pp=2", ",micro_batches=3,schedule=interleaved", 4},
    {"cp", "cp=3"},
    {"dp_cp_tp", "dp=2,cp=2,tp=2"},
    {"cp_sequence_pp", "pp=2,cp=2,tp=2", ",sequence_parallel=true,micro_batches=2,schedule=zero_bubble"},
};

constexpr Layout kExpertLayouts[] = {
    {"ep", "ep=2"},
    {"ep_uneven", "ep=3"},
    {"dp_tp", "dp=2,tp=2"},
    {"dp_ep", "dp=3,ep=2"},
    {"dp_ep_tp", "dp=2,ep=2,tp=2"},
    {"ep_sequence", "ep=2,tp=2", ",sequence_parallel=true"},
    {"ep_pp", "ep=2,pp=2", ",micro_batches=2"},
    {"ep_cp", "ep=2,cp=2"},
    {"ep_zero_bubble", "ep=2,pp=2", ",micro_batches=3,schedule=zero_bubble"},
};

class LayoutTest : public PassTest, public ::testing::WithParamInterface<std::tuple<const char*, Layout>> {};

// The batch, the sequence and the vocabulary divide evenly by no axis.
TEST_P(LayoutTest, MatchesOneRankInLossAndWeights) {
  const auto& [model, layout] = GetParam();
  RunOptions options;
  const char* separator = std::string_view(model).find(':') == std::string_view::npos ? ":" : ",";
  options.model = Str(model, separator,
                      "dtype=f64,dropout=0.1,width=16,heads=4,sequence=7,vocabulary=23,batch=7,layers=", layout.layers);
  options.steps = 5;
  options.threads = 1;
  options.seed = 1;
  const RunResult single = RunModel(options);
  options.model += layout.options;
  options.mesh = layout.mesh;
  const RunResult parallel = RunModel(options);
  ASSERT_TRUE(single.ok) << single.message;
  ASSERT_TRUE(parallel.ok) << parallel.message;

  ASSERT_EQ(single.outputs.size(), 5);
  ASSERT_EQ(parallel.outputs.size(), 5);
  EXPECT_NE(single.outputs[0].get<Tensor>("loss"), single.outputs[4].get<Tensor>("loss"));
  EXPECT_GT(single.variables.size(), 50);
  for (int step = 0; step < 5; ++step) ExpectClose(parallel.outputs[step], single.outputs[step], 1e-9);
  ExpectClose(parallel.variables, single.variables, 1e-9);
}

INSTANTIATE_TEST_SUITE_P(Zoo, LayoutTest,
                         ::testing::Combine(::testing::Values("gpt", "llama"), ::testing::ValuesIn(kLayouts)),
                         [](const auto& info) {
                           return Str(std::get<0>(info.param), "_", std::get<1>(info.param).name);
                         });

// On 3 ranks, 4 experts leave the last rank with none. Of 16 experts, many get none of a sequence's 7 tokens.
INSTANTIATE_TEST_SUITE_P(Experts, LayoutTest,
                         ::testing::Combine(::testing::Values("llama:hidden=11,experts=4,top_k=2"),
                                            ::testing::ValuesIn(kExpertLayouts)),
                         [](const auto& info) { return std::get<1>(info.param).name; });
INSTANTIATE_TEST_SUITE_P(IdleExperts, LayoutTest,
                         ::testing::Values(std::tuple("llama:hidden=11,experts=16,top_k=1", kExpertLayouts[0])));

using CheckpointTest = PassTest;

TEST_F(CheckpointTest, WhatIsSavedWithThePassesOnLoadsWithThemOffAndTheReverse) {
  const std::vector<std::string> passes = {"amp:dtype=float16", "gradient_merge", "shard_optimizer:stage=3",
                                           "sequence_parallel", "recompute"};
  RunOptions options;
  options.model = "gpt:width=16,sequence=7,vocabulary=23,batch=7";
  options.mesh = "dp=2,tp=2";
  options.seed = 1;
  options.steps = 2;
  options.optimizer = "adamw:lr=0.1,max_grad_norm=1";
  options.passes = passes;
  options.save = ::testing::TempDir() + "/trained.safetensors";
  const RunResult trained = RunModel(options);
  ASSERT_TRUE(trained.ok) << trained.message;

  // A step that changes no weight.
  options.steps = 1;
  options.optimizer = "adamw:lr=0";
  for (const std::vector<std::string>& next : {std::vector<std::string>(), passes}) {
    options.load = std::exchange(options.save, Str(options.save, ".next.safetensors"));
    options.passes = next;
    const RunResult resumed = RunModel(options);
    ASSERT_TRUE(resumed.ok) << resumed.message;
    EXPECT_EQ(resumed.variables.get<Tensor>("optimizer.step").at(0), next.empty() ? 3 : 4);
    int weights = 0;
    for (const auto& [name, tensor] : trained.variables) {
      if (!name.ends_with(".weight") && !name.ends_with(".bias")) continue;
      EXPECT_TRUE(resumed.variables.attr(name) == tensor) << name;
      ++weights;
    }
    EXPECT_GT(weights, 0);
  }
}

}  // namespace
}  // namespace tandem::harness
