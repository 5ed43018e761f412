// The passes on a training step, on the zoo's models: that they keep the results in each layout, and what they buy.
#include <algorithm>
#include <numeric>
#include <tuple>

#include "plugins/models/zoo_model.h"
#include "testing/conformance/sharding/test_helpers.h"

namespace tandem {
namespace {

using Axes = std::vector<std::pair<std::string, int64_t>>;
using Passes = std::vector<std::string>;

// A model on a mesh, ready to step.
class Training {
 public:
  Training(const std::string& model, const std::string& options, const Axes& axes, const Passes& passes,
           const ExecutorOptions& executor = {.timeout = 60})
      : model_(model, options, Mesh::Of("mesh", axes)),
        ranks_(static_cast<int>(Mesh::Of("mesh", axes).ranks.size()), executor) {
    CompileOptions compile{.passes = passes};
    for (const auto& [name, feed] : model_.Batch(0)) compile.feed_shapes.set(name, feed.AsTensor().shape());
    ranks_.Load(model_.module, compile);
  }

  // Returns the losses.
  std::vector<double> Run(int steps) {
    std::vector<double> losses;
    losses.reserve(steps);
    for (int i = 0; i < steps; ++i) losses.push_back(ranks_.Step(model_.Batch(step_++)).get<Tensor>("loss").at(0));
    return losses;
  }

  const ThreadRanks& ranks() const { return ranks_; }
  Program main() const { return ranks_.module(0).main(); }
  // Of a step on rank 0.
  int64_t Measure(const char* statistic) {
    Run(1);
    return ranks_.executor(0).statistics().get<int64_t>(statistic);
  }

 private:
  ZooModel model_;
  ThreadRanks ranks_;
  int64_t step_ = 0;
};

struct Layout {
  const char* name;
  Axes axes;
  const char* options = "";
};

const Layout kLayouts[] = {
    {"dp", {{"dp", 3}}},
    {"dp_tp", {{"dp", 2}, {"tp", 2}}},
    {"dp_tp_pp", {{"dp", 2}, {"tp", 2}, {"pp", 2}}, ",micro_batches=2"},
};

class TrainingLayouts : public ::testing::TestWithParam<std::tuple<const char*, Layout>> {
 protected:
  struct Outcome {
    std::vector<double> losses;
    Attrs variables;
    std::string program;
  };

  // The batch, the sequence and the vocabulary divide evenly by no axis.
  static Outcome Train(const std::string& options, const Passes& passes, bool on_one_rank = false) {
    const auto& [model, layout] = GetParam();
    const char* sizes = std::string(model) == "mlp" ? "layers=4,width=10,features=5,classes=3"
                                                    : "width=16,heads=4,sequence=7,vocabulary=23";
    Training training(model, Str(sizes, ",batch=7,dropout=0.1,", options, on_one_rank ? "" : layout.options),
                      on_one_rank ? Axes{{"dp", 1}} : layout.axes, passes);
    return {training.Run(3), training.ranks().Variables(), training.ranks().module(0).ToText()};
  }
};

TEST_P(TrainingLayouts, ExactPassesKeepEveryBit) {
  const Outcome off = Train("dtype=f32", {});
  for (const Passes& passes : std::vector<Passes>{
           {"recompute"},
           {"shard_optimizer:stage=1"},
           {"shard_optimizer:stage=2"},
           {"shard_optimizer:stage=3", "recompute", "fuse_all_reduce:max_bytes=999", "overlap_communication"}}) {
    SCOPED_TRACE(Str(passes));
    const Outcome on = Train("dtype=f32", passes);
    EXPECT_TRUE(on.program != off.program);
    EXPECT_EQ(on.losses, off.losses);
    EXPECT_TRUE(on.variables == off.variables);
  }
}

// Sums taken in another order differ by a few times 1e-16 in f64, which Adam's division by 1e-8 can magnify to 1e-10.
TEST_P(TrainingLayouts, ClippedTrainingMatchesOneRankUnderPassesThatReorderSums) {
  const char* clipped = "dtype=f64,optimizer=adamw:max_grad_norm=0.01";
  const Outcome single = Train(clipped, {}, /*on_one_rank=*/true);
  EXPECT_FALSE(single.variables == Train("dtype=f64", {}, /*on_one_rank=*/true).variables);
  for (const Passes& passes : std::vector<Passes>{{},
                                                  {"sequence_parallel", "shard_optimizer:stage=1"},
                                                  {"gradient_merge:k=3", "shard_optimizer:stage=3", "sequence_parallel",
                                                   "recompute", "fuse_all_reduce", "overlap_communication"}}) {
    SCOPED_TRACE(Str(passes));
    ExpectClose(Train(clipped, passes).variables, single.variables, 1e-9);
  }
}

// float16 keeps 11 bits, and the loss is a mean of values that were each rounded a few times.
TEST_P(TrainingLayouts, LossScalingWorksUnderTheOtherPasses) {
  const char* options = "optimizer=momentum:max_grad_norm=1";
  const Outcome off = Train(options, {});
  const Outcome on = Train(options, {"amp:dtype=float16", "gradient_merge", "shard_optimizer:stage=3",
                                     "sequence_parallel", "recompute", "fuse_all_reduce", "overlap_communication"});
  EXPECT_THAT(on.losses, ::testing::Pointwise(::testing::DoubleNear(4 * 0x1p-11), off.losses));
  Attrs variables = on.variables;
  EXPECT_EQ(variables.get<Tensor>("amp.good_steps").at(0), 3);
  for (const char* name : {"amp.loss_scale", "amp.good_steps", "amp.skipped_steps"}) variables.set(name, {});
  // The momentum is a sum of three gradients, each of norm 1 at most.
  ExpectClose(variables, off.variables, 4 * 0x1p-11);
}

INSTANTIATE_TEST_SUITE_P(Zoo, TrainingLayouts,
                         ::testing::Combine(::testing::Values("mlp", "gpt", "llama"), ::testing::ValuesIn(kLayouts)),
                         [](const auto& info) {
                           return Str(std::get<0>(info.param), "_", std::get<1>(info.param).name);
                         });

// Under `cp`, ZeRO takes a gradient's sum in two parts, so the bits may change.
TEST(TrainingWithRingAttention, MatchesOneRankUnderThePassesAndTheSchedules) {
  const std::string sizes = "dtype=f64,layers=4,width=16,heads=4,sequence=7,vocabulary=23,batch=7,dropout=0.1";
  Training single("llama", sizes, {{"dp", 1}}, {});
  single.Run(3);
  for (const char* schedule : {"interleaved", "zero_bubble"}) {
    SCOPED_TRACE(schedule);
    Training split(
        "llama", Str(sizes, ",schedule=", schedule), {{"dp", 2}, {"cp", 2}, {"pp", 2}},
        {"gradient_merge", "shard_optimizer:stage=3", "recompute", "fuse_all_reduce", "overlap_communication"});
    split.Run(3);
    ExpectClose(split.ranks().Variables(), single.ranks().Variables(), 1e-9);
  }
}

double Share(const char* statistic, const char* options, const Axes& axes, const Passes& passes) {
  const int64_t on = Training("gpt", options, axes, passes).Measure(statistic);
  const int64_t off = Training("gpt", options, axes, {}).Measure(statistic);
  TANDEM_LOG(TDM_LOG_INFO, passes, ": ", statistic, " from ", off, " to ", on);
  return static_cast<double>(on) / static_cast<double>(off);
}

TEST(TrainingGains, RecomputeHalvesTheActivationPeakOfTwelveLayers) {
  EXPECT_LT(Share("temporary_bytes", "layers=12,batch=16", {{"dp", 2}}, {"recompute"}), 0.5);
  EXPECT_LT(Share("temporary_bytes", "layers=12,batch=16", {{"dp", 2}, {"tp", 2}}, {"recompute"}), 0.5);
}

TEST(TrainingGains, GradientMergeLowersThePeakAndAddsNoCollective) {
  EXPECT_LT(Share("temporary_bytes", "batch=32", {{"dp", 2}}, {"gradient_merge:k=4"}), 0.5);
  EXPECT_EQ(Share("collectives", "", {{"dp", 2}}, {"gradient_merge:k=4"}), 1);
}

TEST(TrainingGains, SequenceParallelLowersThePeakAndScattersTheLayersSums) {
  EXPECT_LT(Share("temporary_bytes", "", {{"tp", 2}}, {"sequence_parallel"}), 0.95);
  // Llama's embeddings go straight into a norm, and stay whole.
  for (const auto& [model, whole] : {std::pair("gpt", 0), std::pair("llama", 1)}) {
    const auto count = [&](const Passes& passes, const char* name) {
      const Training training(model, "", {{"tp", 2}}, passes);
      return std::ranges::count_if(OpsCalled(training.main(), name), [](Op op) { return op.result().rank() == 3; });
    };
    EXPECT_EQ(count({}, "all_reduce"), 10);
    EXPECT_EQ(count({"sequence_parallel"}, "all_reduce"), whole);
    // A reduce-scatter and an all-gather send what one all-reduce does.
    EXPECT_EQ(count({"sequence_parallel"}, "reduce_scatter"), 10 - whole);
    EXPECT_EQ(count({"sequence_parallel"}, "all_gather"), 10 - whole);
  }
}

// Whichever of the buffers and the weights is larger, only tokens and their counts travel.
TEST(TrainingGains, SplitExpertsKeepTheirWeightsAndStateOnTheirRanks) {
  for (const char* sizes : {"hidden=4,sequence=64", "hidden=512,sequence=2"}) {
    const Training training("llama", Str("layers=1,experts=4,", sizes), {{"dp", 2}, {"ep", 2}, {"tp", 2}}, {});
    EXPECT_EQ(OpsCalled(training.main(), "all_to_all").size(), 5) << sizes;
    EXPECT_EQ(OpsCalled(training.main(), "all_gather").size(), 0) << sizes;
    for (const char* suffix : {"", ".exp_avg"}) {
      const std::string name = Str("model.layers.0.mlp.experts.up_proj.weight", suffix);
      EXPECT_EQ(training.ranks().module(0).FindVariable(name).dim(0), 2) << name;
    }
  }
}

TEST(TrainingGains, FuseAllReduceMakesOneCallAndCopiesNothing) {
  Training off("gpt", "", {{"dp", 2}}, {});
  Training on("gpt", "", {{"dp", 2}}, {"fuse_all_reduce"});
  EXPECT_EQ(off.Measure("collectives"), 29);
  EXPECT_EQ(on.Measure("collectives"), 1);
  EXPECT_EQ(on.Measure("kernels"), off.Measure("kernels") - 28);
  // A bucket of its own would hold every gradient a second time.
  int64_t gradient_bytes = 0;
  for (const Value gradient : Collectives(on.main())[0].operands()) gradient_bytes += gradient.type().bytes();
  EXPECT_LT(on.Measure("temporary_bytes"), off.Measure("temporary_bytes") + gradient_bytes / 4);
}

TEST(TrainingGains, ZeroDividesWhatItSplitsByTheNumberOfRanks) {
  // On rank 0, of the weights and of the optimizer's state.
  const auto bytes = [](const Axes& axes, const Passes& passes) {
    const Training training("gpt", "width=48,vocabulary=96", axes, passes);
    std::pair<int64_t, int64_t> totals;
    for (const Value variable : training.ranks().module(0).variables()) {
      if (!IsFloat(variable.dtype())) continue;
      const int64_t held = training.ranks().scope(0).Get(variable.name()).bytes();
      (variable.has("trainable") ? totals.first : totals.second) += held;
    }
    return totals;
  };
  for (const Axes& axes : std::vector<Axes>{{{"dp", 2}}, {{"dp", 3}}, {{"dp", 4}}, {{"dp", 2}, {"tp", 2}}}) {
    const auto [weights, state] = bytes(axes, {});
    const int64_t ranks = axes[0].second;
    EXPECT_EQ(bytes(axes, {"shard_optimizer:stage=1"}), std::pair(weights, state / ranks));
    EXPECT_EQ(bytes(axes, {"shard_optimizer:stage=3"}), std::pair(weights / ranks, state / ranks));
  }
}

TEST(TrainingGains, ZeroHoldsFewWholeGradientsOrWeightsAtATime) {
  for (const char* pass : {"shard_optimizer:stage=2", "shard_optimizer:stage=3"}) {
    EXPECT_LT(Share("temporary_bytes", "layers=12,batch=4,sequence=2", {{"dp", 4}}, {pass}), 0.5) << pass;
  }
}

// Whether, in one of the steps, rank 0 ran a kernel during a collective.
bool TraceShowsOverlap(const Passes& passes, int steps) {
  Training training("gpt", "", {{"dp", 2}}, passes, {.timeout = 60, .profile_stop = steps});
  for (int step = 0; step < steps; ++step) {
    training.Run(1);
    const std::vector<Attrs> events = training.ranks().executor(0).TakeProfile();
    for (const Attrs& call : events) {
      const auto meets_call = [&](const Attrs& event) {
        return event.get<std::string>("category") == "kernel" &&
               event.get<int64_t>("start") < call.get<int64_t>("end") &&
               call.get<int64_t>("start") < event.get<int64_t>("end");
      };
      if (call.get<std::string>("category") == "communication" && std::ranges::any_of(events, meets_call)) return true;
    }
  }
  return false;
}

TEST(TrainingGains, OverlapShowsInTheTrace) {
  EXPECT_FALSE(TraceShowsOverlap({}, 2));
  EXPECT_TRUE(TraceShowsOverlap({"overlap_communication"}, 100));
}

TEST(TrainingGains, UnderAmpTheLossFallsAsInFloat32) {
  constexpr int kSteps = 200;
  constexpr int kWindow = 20;
  // The mean loss of each window of steps.
  const auto curve = [&](const Passes& passes) {
    Training training("gpt", "width=32,sequence=16,vocabulary=32,optimizer=adamw:lr=0.003", {{"dp", 2}}, passes);
    std::vector<double> means;
    for (int step = 0; step < kSteps; step += kWindow) {
      const std::vector<double> losses = training.Run(kWindow);
      means.push_back(std::accumulate(losses.begin(), losses.end(), 0.0) / kWindow);
    }
    TANDEM_LOG(TDM_LOG_INFO, passes, ": the loss falls from ", means.front(), " to ", means.back());
    return means;
  };
  const std::vector<double> wide = curve({});
  const double fall = wide.front() - wide.back();
  EXPECT_GT(fall, 0.5);
  for (const char* pass : {"amp", "amp:dtype=float16"}) {
    const std::vector<double> narrow = curve({pass});
    EXPECT_NE(narrow, wide);
    EXPECT_THAT(narrow, ::testing::Pointwise(::testing::DoubleNear(fall / 100), wide)) << pass;
  }
}

}  // namespace
}  // namespace tandem
