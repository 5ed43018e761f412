// Every pass, alone and in every legal pair, on each model and mesh, under the measured rule. With PAIR_STRIDE=N, only
// every Nth of the pairs runs, and each model and mesh gets different ones.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "check/api/check.h"
#include "check/model/model_source.h"
#include "check/report/verdict_text.h"
#include "check/worker/worker.h"
#include "tandem/compile.h"
#include "tandem/embed.h"
#include "testing/passes/catalog.h"

namespace tandem::harness {
namespace {

using Specs = std::vector<std::string>;

struct Setting {
  int index;
  std::string model;
  std::string options;
  std::string mesh;
};

void PrintTo(const Setting& setting, std::ostream* out) { *out << setting.model << " on " << setting.mesh; }

std::vector<Setting> Settings() {
  // Small, with sizes that the ranks do not divide.
  const std::string language = "layers=1,width=16,heads=4,sequence=6,vocabulary=13,batch=7,dropout=0.1";
  std::vector<Setting> settings;
  for (const char* mesh : {"dp=2", "dp=2,tp=2"}) {
    for (const char* model : {"mlp", "gpt", "llama"}) {
      const std::string options =
          model == std::string("mlp") ? "layers=4,width=10,features=6,batch=7,dropout=0.1" : language;
      settings.push_back({static_cast<int>(settings.size()), model, options, mesh});
    }
  }
  return settings;
}

std::string NameOf(const std::string& spec) { return SplitSpec(spec).first; }

// These look for layers that are spelt out in plain ops.
bool RecognisesLayers(const std::string& spec) {
  const auto& pass = GetEntry<TdmPass>(TDM_INTERFACE_PASS, NameOf(spec));
  return pass.kind == TDM_PASS_FUSION && pass.stage == std::string("forward");
}

// Where a pass must leave the model alone, for want of what it rewrites.
bool HasNothingToDo(const std::string& spec, const Setting& setting) {
  if (RecognisesLayers(spec)) return setting.model == "mlp" || (spec == "fuse_gelu" && setting.model == "llama");
  if (spec == "fuse_around_layers") return setting.model == "mlp";
  return (spec == "sequence_parallel" || spec == "overlap_matmul") && setting.mesh == "dp=2";
}

// What both sides need for the passes to find anything.
Specs BasePassesFor(const Specs& specs) {
  const auto has = [&](const char* name) { return std::ranges::count(specs, name, NameOf) > 0; };
  Specs base;
  if (has("dce") || has("simplify")) base.push_back("test.clutter");
  if ((has("fuse_all_gather") || has("fuse_reduce_scatter")) && !has("shard_optimizer")) {
    base.push_back("shard_optimizer:stage=3");
  }
  return base;
}

bool RunsAsListed(const Specs& specs) {
  const PassManager manager({.passes = specs, .auto_solve_conflict = true});
  return manager.passes() == specs;
}

std::vector<Specs> LegalPairs() {
  std::vector<Specs> pairs;
  for (const std::string& first : StandardPassVariants()) {
    for (const std::string& second : StandardPassVariants()) {
      if (NameOf(first) != NameOf(second) && RunsAsListed({first, second})) pairs.push_back({first, second});
    }
  }
  return pairs;
}

class Matrix : public ::testing::TestWithParam<Setting> {
 protected:
  CheckResult Judge(const Specs& specs) {
    const Setting& setting = GetParam();
    const bool plain = setting.model != "mlp" && std::ranges::any_of(specs, RecognisesLayers);
    Request options;
    options.model = setting.model + ":" + setting.options + (plain ? ",plain_ops=true" : "");
    options.mesh = setting.mesh;
    options.passes = specs;
    options.base_passes = BasePassesFor(specs);
    options.steps = 2;
    options.threads = 1;
    // A cached result holds only for a seed that is fixed. SEED chooses another.
    if (std::getenv("SEED") == nullptr) options.seed = 1;
    options.measured = true;
    // It has the same answer for every pass, and //testing/parallel asks it.
    options.unsharded = false;
    return CheckCase({options}, launcher_, Depth::kBlame);
  }

 private:
  const Context context_{ThisProgram()};
  Launcher launcher_{context_, {.temporary_folder = ::testing::TempDir()}};
};

TEST_P(Matrix, EachPassHoldsAlone) {
  for (const std::string& spec : StandardPassVariants()) {
    const CheckResult result = Judge({spec});
    EXPECT_EQ(result.verdict, HasNothingToDo(spec, GetParam()) ? Verdict::kUntested : Verdict::kSame)
        << spec << ": " << VerdictText(result);
  }
}

TEST_P(Matrix, EachPairHolds) {
  const char* given = std::getenv("PAIR_STRIDE");
  const size_t stride = given == nullptr ? 1 : std::stoul(given);
  const std::vector<Specs> pairs = LegalPairs();
  int judged = 0;
  for (size_t i = GetParam().index * stride / Settings().size(); i < pairs.size(); i += stride) {
    const Specs& pair = pairs[i];
    if (HasNothingToDo(pair[0], GetParam()) || HasNothingToDo(pair[1], GetParam())) continue;
    const CheckResult result = Judge(pair);
    // The first pass may leave the second nothing to do.
    const bool first_alone_fired =
        result.verdict == Verdict::kUntested && result.changed_passes == Specs{NameOf(pair[0])};
    // Under ZeRO, only the loss is left to all-reduce.
    const bool zero_left_one_sum = result.verdict == Verdict::kUntested && pair[0] == "fuse_all_reduce" &&
                                   std::ranges::count(BasePassesFor(pair), "shard_optimizer", NameOf) > 0 &&
                                   result.changed_passes == Specs{NameOf(pair[1])};
    EXPECT_TRUE(result.verdict == Verdict::kSame || first_alone_fired || zero_left_one_sum)
        << Str(pair, ": ", VerdictText(result));
    ++judged;
  }
  EXPECT_GT(judged, 0);
  std::printf("Judged %d of the %zu legal pairs\n", judged, pairs.size());
}

INSTANTIATE_TEST_SUITE_P(, Matrix, ::testing::ValuesIn(Settings()), [](const auto& info) {
  return info.param.model + (info.param.mesh == "dp=2" ? "_dp" : "_dp_tp");
});

}  // namespace
}  // namespace tandem::harness

int main(int argc, char** argv) {
  tandem::Initialize();
  if (tandem::harness::Worker* worker = tandem::harness::Worker::Current()) return worker->Serve() ? 0 : 1;
  ::testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
