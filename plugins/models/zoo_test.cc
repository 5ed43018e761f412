#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <optional>
#include <random>

#include "plugins/models/zoo_model.h"
#include "tandem/executor.h"
#include "tandem/plugin.h"
#include "tandem/sharding.h"
#include "tandem/variables.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

constexpr Code kBad = Code::kInvalidArgument;

struct Miniature {
  const char* name;
  const char* options;
};

class EveryModel : public ::testing::TestWithParam<Miniature> {
 protected:
  static ZooModel Build(const std::string& more) { return {GetParam().name, Str(GetParam().options, ",", more)}; }
};

INSTANTIATE_TEST_SUITE_P(Zoo, EveryModel,
                         ::testing::Values(Miniature{"mlp", "width=5,features=4,classes=3"},
                                           Miniature{"resnet", "width=2,side=4,classes=3"},
                                           Miniature{"gpt", "width=6,heads=2,sequence=5,vocabulary=11"},
                                           Miniature{"llama", "width=8,heads=4,hidden=6,sequence=5,vocabulary=11"}),
                         [](const auto& info) { return info.param.name; });
INSTANTIATE_TEST_SUITE_P(Experts, EveryModel,
                         ::testing::Values(Miniature{
                             "llama", "layers=1,width=8,heads=4,hidden=6,sequence=5,vocabulary=11,experts=3"}));

TEST_P(EveryModel, EveryGradientAgreesWithFiniteDifferences) {
  const ZooModel model = Build("dtype=f64,batch=3,dropout=0.25,optimizer=sgd:lr=0");
  const Executor executor = model.Start();
  const Scope scope = executor.scope();
  const Tensor random_state = scope.Get(kRandomState);
  const Attrs batch = model.Batch(0);
  // Weights as small as the first ones would leave attention nearly linear.
  std::mt19937_64 generator(1);
  std::vector<std::string> names;
  std::vector<Fetch> fetches;
  for (const Value variable : model.module.variables()) {
    if (!variable.has("trainable")) continue;
    const Tensor weight(variable.type());
    for (int64_t i = 0; i < weight.elements(); ++i) weight.data<double>()[i] = (generator() % 2001) / 1000.0 - 1;
    scope.Set(variable.name(), weight);
    names.push_back(variable.name());
    fetches.emplace_back(variable.name() + ".grad");
  }
  ASSERT_GE(names.size(), 6u);
  const std::vector<Tensor> gradients = executor.Run(model.module.main(), batch, fetches);

  constexpr double kStep = 1e-6;
  for (size_t which = 0; which < names.size(); ++which) {
    const Tensor weight = scope.Get(names[which]);
    for (int64_t i = 0; i < weight.elements(); ++i) {
      const auto loss_at = [&](double change) {
        std::vector<double> values = weight.values();
        values[i] += change;
        scope.Set(names[which], Tensor::Of(weight.shape(), values));
        scope.Set(kRandomState, random_state);
        return executor.Run(model.module.main(), batch).get<Tensor>("loss").at(0);
      };
      const double slope = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
      ASSERT_NEAR(gradients[which].at(i), slope, 1e-8 + 1e-6 * std::abs(slope)) << names[which] << " at " << i;
    }
    scope.Set(names[which], weight);
  }
}

TEST_P(EveryModel, TheLossFallsOnFreshBatches) {
  for (const char* optimizer : {"adamw:lr=0.02", "momentum:lr=0.03", "sgd:lr=0.2"}) {
    const ZooModel model = Build(Str("batch=64,optimizer=", optimizer));
    const Executor executor = model.Start();
    const double first = model.Loss(executor, 0);
    for (int step = 1; step < 100; ++step) model.Loss(executor, step);
    EXPECT_LT(model.Loss(executor, 0), first - 0.2) << optimizer;
  }
}

TEST_P(EveryModel, WithoutTrainingItGivesLogitsAndChangesNothing) {
  const ZooModel model = Build("train=false,dropout=0.5,batch=3");
  const Executor executor = model.Start();
  const Attrs results = executor.Run(model.module.main(), model.Batch(0));
  EXPECT_EQ(results.get<Tensor>("logits").shape()[0], 3);
  EXPECT_EQ(executor.Run(model.module.main(), model.Batch(0)), results);
  EXPECT_EQ(executor.Run(model.module.main(), Build("batch=5").Batch(0)).get<Tensor>("logits").shape()[0], 5);
}

TEST_P(EveryModel, BatchesDependOnTheSeedAndTheStepAlone) {
  const ZooModel model = Build("batch=8");
  EXPECT_EQ(model.Batch(3, 1), model.Batch(3, 1));
  EXPECT_NE(model.Batch(3, 1), model.Batch(4, 1));
  EXPECT_NE(model.Batch(3, 1), model.Batch(3, 1 + (int64_t{1} << 32)));
}

TEST(Zoo, LanguageModelsDoNotSeeLaterTokens) {
  for (const char* name : {"gpt", "llama"}) {
    const ZooModel model(name, "train=false,batch=1,sequence=4");
    const Executor executor = model.Start();
    const auto logits = [&](int64_t third, int64_t position) {
      const Tensor tokens = Tensor::Of<int64_t>({1, 4}, {5, 6, third, 8});
      const Attrs results = executor.Run(model.module.main(), {{"tokens", tokens}, {"labels", tokens}});
      return results.get<Tensor>("logits").Block({0, position, 0}, {1, 1, 256});
    };
    EXPECT_EQ(logits(1, 1), logits(2, 1)) << name;
    EXPECT_NE(logits(1, 3), logits(2, 3)) << name;
  }
}

// With equal experts, it does not matter where a token goes, so long as all of its choices arrive.
TEST(Zoo, EqualExpertsAreOneDenseLayerEvenIfAllTokensChooseTheSame) {
  const std::string sizes = "dtype=f64,train=false,layers=1,width=8,hidden=6,sequence=5,batch=3";
  const ZooModel dense("llama", sizes);
  const ZooModel sparse("llama", sizes + ",experts=4,top_k=2");
  const Executor dense_executor = dense.Start();
  const Executor executor = sparse.Start();
  for (const Value variable : dense.module.variables()) {
    std::string name = variable.name();
    Tensor weight = dense_executor.scope().Get(name);
    if (const size_t place = name.find("mlp."); place != std::string::npos) {
      const std::vector<double> one = weight.values();
      std::vector<double> all;
      for (int expert = 0; expert < 4; ++expert) all.insert(all.end(), one.begin(), one.end());
      weight = Tensor::Of(sparse.module.FindVariable(name.insert(place + 4, "experts.")).shape(), all);
    }
    executor.scope().Set(name, weight);
  }
  EXPECT_NEAR(sparse.Loss(executor, 0), dense.Loss(dense_executor, 0), 1e-14);
  executor.scope().Set("model.layers.0.mlp.router.weight", Tensor::Zeros({DType::kF64, {4, 8}}));
  EXPECT_NEAR(sparse.Loss(executor, 0), dense.Loss(dense_executor, 0), 1e-14);
}

// A router of zeros gives each expert the same probability, which is an imbalance of 1.
TEST(Zoo, TheBalanceLossIsAddedInTraining) {
  const auto loss = [](const char* options) {
    const ZooModel model("llama", Str("dtype=f64,width=8,sequence=5,experts=4,", options));
    const Executor executor = model.Start();
    for (const int layer : {0, 1}) {
      executor.scope().Set(Str("model.layers.", layer, ".mlp.router.weight"), Tensor::Zeros({DType::kF64, {4, 8}}));
    }
    return model.Loss(executor, 0);
  };
  EXPECT_NEAR(loss("balance_loss=0.5") - loss("balance_loss=0"), 0.5, 1e-14);
  EXPECT_EQ(loss("balance_loss=0.5,train=false"), loss("balance_loss=0"));
}

TEST(Zoo, DistilGpt2HasItsCheckpointsTensors) {
  const ZooModel model("gpt", "size=distilgpt2,train=false");
  int64_t parameters = 0;
  for (const Value variable : model.module.variables()) {
    if (variable.has("trainable")) parameters += variable.type().elements();
  }
  EXPECT_EQ(parameters, 81'912'576);
  const Value qkv = model.module.FindVariable("transformer.h.5.attn.c_attn.weight");
  EXPECT_EQ(qkv.shape(), (Shape{768, 3, 12, 64}));
  EXPECT_EQ(qkv.get<Shape>("stored_shape"), (Shape{768, 2304}));
}

TEST(Zoo, TheMeshChoosesTheAnnotations) {
  const Mesh mesh = Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}, {"pp", 3}});
  const ZooModel model("gpt", "layers=7,sequence_parallel=true,schedule=gpipe", mesh);
  const auto dims = [](Value value) { return value.get<Sharding>("shard").dims; };
  using Dims = std::vector<AxisNames>;
  EXPECT_EQ(dims(model.module.main().Find("tokens")), (Dims{{"dp"}, {}}));
  EXPECT_EQ(dims(model.module.main().Find("block0")), (Dims{{"dp"}, {"tp"}, {}}));
  EXPECT_EQ(dims(model.module.FindVariable("transformer.wte.weight")), (Dims{{"tp"}, {}}));
  EXPECT_EQ(dims(model.module.FindVariable("transformer.h.0.attn.c_attn.weight")), (Dims{{}, {}, {"tp"}, {}}));
  const Attrs pipeline{{"axis", "pp"},
                       {"cuts", std::vector<std::string>{"block1", "block3"}},
                       {"micro_batches", 3},
                       {"schedule", "gpipe"}};
  EXPECT_EQ(model.module.get<Attrs>("pipeline"), pipeline);
  EXPECT_THAT([&] { ZooModel("gpt", "layers=2", mesh); }, FailsWith(kBad, "3 pipeline stages", "'layers'"));

  const ZooModel interleaved("gpt", "layers=6,schedule=interleaved", Mesh::Of("mesh", {{"pp", 2}, {"cp", 2}}));
  EXPECT_EQ(interleaved.module.get<Attrs>("pipeline").get<AxisNames>("cuts"),
            (AxisNames{"block0", "block2", "block3"}));
  EXPECT_EQ(dims(interleaved.module.main().Find("tokens")), (Dims{{}, {"cp"}}));

  const ZooModel plain("gpt", "", Mesh::Of("mesh", {{"x", 2}}));
  EXPECT_FALSE(plain.module.main().Find("tokens").has("shard"));
  EXPECT_FALSE(plain.module.FindVariable("transformer.wte.weight").has("shard"));
}

TEST(Zoo, ATextsBytesAreItsTokens) {
  const std::string path = ::testing::TempDir() + "/text";
  std::ofstream(path, std::ios::binary) << "a\r\n\xff";
  const Attrs batch = ZooModel("gpt", "sequence=3,batch=1,text=" + path).Batch(0);
  EXPECT_EQ(batch.get<Tensor>("tokens"), Tensor::Of<int64_t>({1, 3}, {'a', '\r', '\n'}));
  EXPECT_EQ(batch.get<Tensor>("labels"), Tensor::Of<int64_t>({1, 3}, {'\r', '\n', 255}));

  const auto with = [](std::string options) { return [=] { ZooModel("gpt", options); }; };
  EXPECT_THAT(with("sequence=4,text=" + path), FailsWith(kBad, path, "has 4 bytes", "needs 5"));
  EXPECT_THAT(with("vocabulary=100,text=" + path), FailsWith(kBad, "at least 256"));
  EXPECT_THAT(with("text=" + path + ".absent"), FailsWith(Code::kNotFound, path + ".absent"));
  EXPECT_THAT(with("text=" + ::testing::TempDir()), FailsWith(kBad, "regular file"));
}

TEST(Zoo, BadOptionsAreNamed) {
  const auto with = [](const char* name, const char* options) { return [=] { ZooModel(name, options).Batch(0); }; };
  EXPECT_THAT(with("gpt", "size=huge"), FailsWith(kBad, "'huge'", "distilgpt2"));
  EXPECT_THAT(with("gpt", "heads=5"), FailsWith(kBad, "'width' 64", "5 'heads'"));
  EXPECT_THAT(with("gpt", "layers=-1"), FailsWith(kBad, "'layers'", "-1"));
  EXPECT_THAT(with("gpt", "batch=16000000"), FailsWith(kBad, "'batch'"));
  EXPECT_THAT(with("gpt", "dropout=1"), FailsWith(kBad, "'dropout'"));
  EXPECT_THAT(with("gpt", "micro_batches=2"), FailsWith(kBad, "axis pp"));
  EXPECT_THAT(with("llama", "kv_heads=3"), FailsWith(kBad, "3 'kv_heads'"));
  EXPECT_THAT(with("llama", "experts=2,top_k=3"), FailsWith(kBad, "'top_k' is 3", "2 'experts'"));
  EXPECT_THAT(with("llama", "top_k=2"), FailsWith(kBad, "'top_k' is 2", "0 'experts'"));
  EXPECT_THAT(with("llama", "experts=2,balance_loss=-1"), FailsWith(kBad, "'balance_loss'"));
  EXPECT_THAT(with("llama", "schedule=zigzag"), FailsWith(kBad, "'zigzag'", "gpipe"));
  EXPECT_THAT(with("mlp", "dtype=i32"), FailsWith(kBad, "f32 or f64"));
  EXPECT_THAT(with("mlp", "width=0"), FailsWith(kBad, "'width'"));
}

}  // namespace
}  // namespace tandem
