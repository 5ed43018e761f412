// Checkpoints as other tools save them.
#include "io/tensor_file.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Checkpoints : public ShellTest {
 protected:
  Attrs WeightsOf(const std::string& model) const {
    EXPECT_THAT(Shell(Str("tandem run ", model, ",train=false --seed 1 --save own.safetensors")), Exits(0));
    Attrs weights;
    for (const auto& [name, stored] : io::ReadTensorFile(Path("own.safetensors")).tensors)
      weights.set(name, stored.tensor);
    std::filesystem::create_directory(Path("hub"));
    return weights;
  }

  std::vector<double> Logits(const std::string& model, const std::string& flags = "") const {
    const Outcome outcome = Shell(Str("tandem run ", model, ",train=false --seed 1 --out out.npz ", flags));
    EXPECT_THAT(outcome, Exits(0));
    EXPECT_THAT(outcome.output, Not(HasSubstr("warning")));
    return io::ReadTensorFile(Path("out.npz")).tensors.at("logits").tensor.values();
  }

  void WriteLlamaConfig(const std::string& more) const {
    Write("hub/config.json", Str(R"({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 16, "vocab_size": 11,
        "num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 8, "rms_norm_eps": 0.001,
        "tie_word_embeddings": true, )",
                                 more, "}"));
  }

  const std::string llama_ =
      "llama:layers=1,width=16,vocabulary=11,heads=2,kv_heads=1,hidden=8,epsilon=0.001,tied=true";
};

TEST_F(Checkpoints, TheConfigSetsLlamasArchitecture) {
  Attrs weights = WeightsOf(llama_);
  weights.set("lm_head.weight", {});
  io::WriteTensorFile(Path("hub/model.safetensors"), weights);
  const std::vector<double> expected = Logits(llama_ + ",rope_theta=500000");
  ASSERT_NE(expected, Logits(llama_));
  for (const char* theta : {R"("rope_theta": 500000.0, "rope_scaling": null)",
                            R"("rope_parameters": {"rope_theta": 500000, "rope_type": "default"})"}) {
    WriteLlamaConfig(theta);
    EXPECT_EQ(Logits("llama:", "--load hub"), expected);
    EXPECT_EQ(Logits("llama:heads=2", "--load hub/model.safetensors"), expected);
  }
  ASSERT_THAT(Shell("tandem run llama:train=false --load hub --seed 1 --save saved.safetensors"), Exits(0));
  EXPECT_THAT(Shell("tandem run llama:rope_theta=10000 --load saved.safetensors"), Exits(2, "rope_theta = 500000"));
}

TEST_F(Checkpoints, TheErrorsOfCompressionAreLoadedOnlyOnTheirOwnMesh) {
  const std::string model =
      " gpt:layers=2,width=32,vocabulary=64,sequence=32,batch=4 --pass compress_gradients --steps 2";
  ASSERT_THAT(Shell("tandem run" + model + " --mesh dp=2 --seed 1 --save dp.safetensors"), Exits(0));
  EXPECT_THAT(
      Shell("tandem check" + model + " --mesh dp=2,tp=2 --load dp.safetensors --situations given --no-unsharded"),
      Exits(0, "same: "));
  ASSERT_THAT(Shell("tandem run" + model + " --mesh pp=2,dp=2 --seed 1 --save pp.safetensors"), Exits(0));
  const Outcome resumed = Shell("tandem run" + model + " --mesh pp=2,dp=2 --load pp.safetensors");
  EXPECT_THAT(resumed, Exits(0));
  EXPECT_THAT(resumed.output, ::testing::Not(::testing::HasSubstr("Ignoring")));
}

TEST_F(Checkpoints, TheConfigSetsGptsArchitecture) {
  const std::string gpt = "gpt:layers=1,width=16,vocabulary=11,heads=8,positions=40,epsilon=0.01,tied=false";
  io::WriteTensorFile(Path("hub/model.safetensors"), WeightsOf(gpt));
  Write("hub/config.json", R"({"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "vocab_size": 11, "n_head": 8,
      "n_positions": 40, "layer_norm_epsilon": 0.01, "tie_word_embeddings": false, "n_inner": null})");
  EXPECT_EQ(Logits("gpt:", "--load hub/"), Logits(gpt));
}

TEST_F(Checkpoints, AConfigThatTheModelCannotFollowIsRefused) {
  io::WriteTensorFile(Path("hub/model.safetensors"), WeightsOf(llama_));
  for (const auto& [setting, cause] : {std::pair(R"("rope_scaling": {"rope_type": "llama3"})", "llama3"),
                                       {R"("attention_bias": true)", "attention_bias"},
                                       {R"("head_dim": 4)", "head_dim"},
                                       {R"("rope_theta": 0.0)", "rope_theta = 0"},
                                       {R"("hidden_act": "gelu")", "gelu"}}) {
    WriteLlamaConfig(setting);
    EXPECT_THAT(Shell("tandem run llama --load hub"), Exits(2, cause));
  }
  WriteLlamaConfig(R"("use_cache": true)");
  EXPECT_THAT(Shell("tandem run llama:heads=4 --load hub"), Exits(2, "num_attention_heads = 2", "heads=4"));
  EXPECT_THAT(Shell("tandem check llama:size=tiny --load hub -O"), Exits(2, "leave that option"));
  EXPECT_THAT(Shell("tandem run gpt --load hub"), Exits(2, "model_type 'llama'"));
}

TEST_F(Checkpoints, ShardsLoadThroughTheirIndexAndWithoutTheirWrappers) {
  Attrs shards[2];
  Attrs map;
  for (const auto& [name, tensor] : WeightsOf(llama_)) {
    const size_t shard = map.size() % 2;
    shards[shard].set("module._orig_mod." + name, tensor);
    map.set("module._orig_mod." + name, Str(shard, ".safetensors"));
  }
  for (const int shard : {0, 1}) io::WriteTensorFile(Path(Str("hub/", shard, ".safetensors")), shards[shard]);
  Write("hub/model.safetensors.index.json", io::ToJson(Attrs{{"weight_map", map}}));
  EXPECT_EQ(Logits(llama_, "--load hub"), Logits(llama_));
  EXPECT_EQ(Logits(llama_, "--load hub/model.safetensors.index.json"), Logits(llama_));
  Write("hub/model.safetensors.index.json", R"({"weight_map": {"w": "../own.safetensors"}})");
  EXPECT_THAT(Shell("tandem run llama --load hub"), Exits(2, "not inside its folder"));
}

TEST_F(Checkpoints, ATiedWeightHasBothItsNamesAndOneValue) {
  Attrs weights = WeightsOf(llama_);
  const Tensor embeddings = weights.get<Tensor>("model.embed_tokens.weight");
  EXPECT_EQ(weights.get<Tensor>("lm_head.weight"), embeddings);
  weights.set("model.embed_tokens.weight", Tensor::Zeros(embeddings.type()));
  io::WriteTensorFile(Path("untied.safetensors"), weights);
  EXPECT_THAT(Shell(Str("tandem run ", llama_, " --load untied.safetensors")), Exits(2, "ties", "differ"));
  weights.set("model.embed_tokens.weight", {});
  io::WriteTensorFile(Path("head.safetensors"), weights);
  EXPECT_EQ(Logits(llama_, "--load head.safetensors"), Logits(llama_));
}

TEST_F(Checkpoints, InferenceNeedsTheRunningStatistics) {
  Attrs parameters;
  for (const auto& [name, tensor] : WeightsOf("resnet:")) {
    if (name.find("running_") == std::string::npos) parameters.set(name, tensor);
  }
  io::WriteTensorFile(Path("parameters.safetensors"), parameters);
  EXPECT_THAT(Shell("tandem run resnet:train=false --load parameters.safetensors"), Exits(2, "running statistic"));
  EXPECT_THAT(Shell("tandem run resnet --load parameters.safetensors"), Exits(0));
}

TEST_F(Checkpoints, APickleIsRefusedWithTheLineThatConvertsIt) {
  Write("old.bin", "\x80\x02}q and so on");
  Write("new.pt", "PK\3\4 archive/data.pkl");
  EXPECT_THAT(Shell("tandem run mlp --load old.bin"), Exits(2, "pickle", "python -c", "'old.bin' 'old.safetensors'"));
  EXPECT_THAT(Shell("tandem run mlp --load new.pt"), Exits(2, "pickle", "python -c"));
  EXPECT_THAT(Shell("tandem run new.pt"), Exits(2, "ONNX"));
}

}  // namespace
}  // namespace tandem::cli
