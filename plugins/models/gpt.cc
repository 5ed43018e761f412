// GPT-2, with the names of Hugging Face's checkpoints. Weights are declared with their heads apart, so that nothing is
// reshaped and heads can be split.
#include <cmath>

#include "plugins/models/language_model.h"
#include "tandem/ops/shape.h"

namespace tandem::zoo {
namespace {

Architecture GptArchitecture() {
  return {"gpt2",
          {{"layers", "n_layer", 12},
           {"width", "n_embd", 768},
           {"heads", "n_head", 12},
           {"vocabulary", "vocab_size", 50257},
           {"positions", "n_positions", 1024},
           {"epsilon", "layer_norm_epsilon", 1e-5},
           {"tied", "tie_word_embeddings", true}},
          {{"activation_function", {"gelu_new", "gelu_fast", "gelu_pytorch_tanh"}},
           {"scale_attn_weights", {true}},
           {"scale_attn_by_inverse_layer_idx", {false}},
           {"add_cross_attention", {false}},
           {"quantization_config", {}}}};
}

Attrs GptOptions(const Attrs& given) {
  const auto config = given.get<Attrs>("checkpoint_config", {});
  Architecture architecture = GptArchitecture();
  architecture.limits.push_back({"n_inner", {4 * config.get<int64_t>("n_embd", 768)}});
  return WithCheckpointConfig(architecture, config, given);
}

class Gpt : public Transformer {
 public:
  Gpt(const Attrs& options, const Module& module) : Transformer(options, module, /*is_tied_by_default=*/true) {}

  void Build() {
    const Value embeddings = Weight("transformer.wte.weight", {Tp(sizes.vocabulary), width_}, normal_);
    Value positions = Weight("transformer.wpe.weight", {sizes.positions, width_}, normal_);
    if (sizes.positions > sizes.sequence) positions = Slice(positions, 0, 0, sizes.sequence);

    Value x = Residual(Drop(Embedding(embeddings, tokens) + positions));
    for (int64_t layer = 0; layer < sizes.layers; ++layer) {
      const ScopeGuard scope(main(), Str("block", layer));
      const std::string block = Str("transformer.h.", layer);
      x = Residual(x + Drop(SelfAttention(block + ".attn", Norm(block + ".ln_1", x))));
      x = Residual(x + Drop(FeedForward(block + ".mlp", Norm(block + ".ln_2", x))));
      EndBlock(x);
    }
    x = Norm("transformer.ln_f", x);
    Finish(Inner(MatMul(x, OutputWeight(embeddings, normal_), {.transpose_b = true}), 2), labels);
    RecordConfig(GptArchitecture(), {{"positions", sizes.positions}});
  }

 private:
  Value Norm(const std::string& name, Value x) const {
    const Value gain = Weight(name + ".weight", {width_}, ConstantInit(1));
    const Value bias = Weight(name + ".bias", {width_}, zeros_);
    return layers.LayerNorm(x, gain, bias);
  }

  Value SelfAttention(const std::string& name, Value x) const {
    const ScopeGuard scope(main(), "attention");
    const Dim heads = Tp(sizes.heads);
    const int64_t head_dim = sizes.head_dim();
    const Value w_in = Weight(name + ".c_attn.weight", {width_, 3, heads, head_dim}, normal_, {width_, 3 * width_});
    const Value b_in = Weight(name + ".c_attn.bias", {3, heads, head_dim}, zeros_, {3 * width_});
    const Value w_out = Weight(name + ".c_proj.weight", {heads, head_dim, width_}, residual_, {width_, width_});
    const Value b_out = Weight(name + ".c_proj.bias", {width_}, zeros_);

    Values qkv = Split(Inner(MatMul(x, w_in), 3) + b_in, 2, {1, 1, 1});
    for (Value& part : qkv) part = Squeeze(part, 2);
    return MatMul(layers.CausalAttention(qkv[0], qkv[1], qkv[2]), w_out, {.contract_dims = 2}) + b_out;
  }

  Value FeedForward(const std::string& name, Value x) const {
    const ScopeGuard scope(main(), "mlp");
    const Dim hidden = Tp(4 * width_);
    const Value w_in = Weight(name + ".c_fc.weight", {width_, hidden}, normal_);
    const Value b_in = Weight(name + ".c_fc.bias", {hidden}, zeros_);
    const Value w_out = Weight(name + ".c_proj.weight", {hidden, width_}, residual_);
    const Value b_out = Weight(name + ".c_proj.bias", {width_}, zeros_);

    return MatMul(layers.Gelu(Inner(MatMul(x, w_in), 2) + b_in), w_out) + b_out;
  }

  const int64_t width_ = sizes.width;
  const Initializer zeros_ = ConstantInit(0);
  const Initializer normal_ = NormalInit(0.02);
  // For the weights that write to the residual stream, which sums two terms a layer.
  const Initializer residual_ = NormalInit(0.02 / std::sqrt(2 * sizes.layers));
};

}  // namespace

void AddGpt(Registrar& registrar) {
  AddModel(
      registrar,
      {"gpt", "GPT-2, which loads Hugging Face's checkpoints.",
       WithLanguageOptions({{"positions", 0, "The rows of the table of positions. 0 is enough for `sequence`."}}),
       [](const Attrs& options, const Module& module) { Gpt(GptOptions(options), module).Build(); },
       [](const Attrs& options, int64_t seed, int64_t step) { return ReadTokens(GptOptions(options), seed, step); }});
}

}  // namespace tandem::zoo
