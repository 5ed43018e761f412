// Llama: RMS norm, rotary positions, grouped-query attention and SwiGLU. Weights have the names of Hugging Face's
// checkpoints, and their outputs first.
#include <algorithm>

#include "plugins/models/experts.h"
#include "plugins/models/language_model.h"

namespace tandem::zoo {
namespace {

constexpr MatMulDims kLinear{.transpose_b = true};

Architecture DenseArchitecture() {
  return {"llama",
          {{"layers", "num_hidden_layers", 32},
           {"width", "hidden_size", 4096},
           {"heads", "num_attention_heads", 32},
           {"kv_heads", "num_key_value_heads", 32},
           {"hidden", "intermediate_size", 11008},
           {"vocabulary", "vocab_size", 32000},
           {"rope_theta", "rope_theta", 10000},
           {"epsilon", "rms_norm_eps", 1e-6},
           {"tied", "tie_word_embeddings", false}},
          {{"hidden_act", {"silu", "swish"}},
           {"attention_bias", {false}},
           {"mlp_bias", {false}},
           {"rope_type", {"default"}},
           {"type", {"default"}},
           {"partial_rotary_factor", {1}},
           {"rope_interleaved", {false}},
           {"quantization_config", {}}}};
}

Architecture LlamaArchitecture(bool has_experts) {
  Architecture architecture = DenseArchitecture();
  if (!has_experts) return architecture;
  architecture.settings.push_back({"experts", "num_local_experts", 0});
  architecture.settings.push_back({"top_k", "num_experts_per_tok", 2});
  return architecture;
}

Attrs LlamaOptions(const Attrs& given) {
  auto config = given.get<Attrs>("checkpoint_config", {});
  if (config.empty()) return given;
  // Each version of the library has the rotary settings in another place.
  for (const char* group : {"rope_scaling", "rope_parameters"}) {
    for (const auto& [key, value] : config.get<Attrs>(group, {})) config.set(key, value);
  }
  const auto heads = config.get<int64_t>("num_attention_heads", 32);
  if (!config.has("num_key_value_heads")) config.set("num_key_value_heads", heads);
  Architecture architecture = LlamaArchitecture(config.has("num_local_experts"));
  architecture.limits.push_back({"head_dim", {config.get<int64_t>("hidden_size", 4096) / std::max<int64_t>(heads, 1)}});
  return WithCheckpointConfig(architecture, config, given);
}

class Llama : public Transformer {
 public:
  Llama(const Attrs& options, const Module& module)
      : Transformer(options, module, /*is_tied_by_default=*/false),
        kv_heads_(CountOption(options, "kv_heads", sizes.heads % 2 == 0 ? sizes.heads / 2 : sizes.heads)),
        hidden_(SizeOption(options, "hidden", (width_ + 5) / 6 * 16)),
        rope_theta_(PositiveOption(options, "rope_theta", 10000)),
        experts_(options, *this) {
    Require(sizes.heads % kv_heads_ == 0, "the ", sizes.heads, " 'heads' must be a multiple of the ", kv_heads_,
            " 'kv_heads'");
    Require(sizes.head_dim() % 2 == 0, "rotary positions need an even 'width' / 'heads', not ", sizes.head_dim());
  }

  void Build() {
    const Value embeddings = Weight("model.embed_tokens.weight", {Tp(sizes.vocabulary), width_}, normal_);
    Value x = Residual(Drop(Embedding(embeddings, tokens)));
    for (int64_t layer = 0; layer < sizes.layers; ++layer) {
      const ScopeGuard scope(main(), Str("block", layer));
      const std::string block = Str("model.layers.", layer);
      x = Residual(x + Drop(SelfAttention(block + ".self_attn", Norm(block + ".input_layernorm", x))));
      x = Residual(x + Drop(FeedForward(block + ".mlp", Norm(block + ".post_attention_layernorm", x))));
      EndBlock(x);
    }
    x = Norm("model.norm", x);
    Finish(Inner(MatMul(x, OutputWeight(embeddings, normal_), kLinear), 2), labels, experts_.BalanceLoss());
    RecordConfig(LlamaArchitecture(experts_.count() > 0), {{"kv_heads", kv_heads_},
                                                           {"hidden", hidden_},
                                                           {"rope_theta", rope_theta_},
                                                           {"experts", experts_.count()},
                                                           {"top_k", experts_.top_k()}});
  }

 private:
  Value Norm(const std::string& name, Value x) const {
    return layers.RmsNorm(x, Weight(name + ".weight", {width_}, ConstantInit(1)));
  }

  Value Linear(const std::string& name, Value x, int64_t outputs) const {
    return Inner(MatMul(x, Weight(name + ".weight", {Tp(outputs), width_}, normal_), kLinear), 2);
  }

  Value ToHeads(const std::string& name, Value x, int64_t heads) const {
    const int64_t head_dim = sizes.head_dim();
    const Value w = Weight(name + ".weight", {Tp(heads), head_dim, width_}, normal_, {heads * head_dim, width_});
    return Inner(MatMul(x, w, kLinear), 2);
  }

  Value SelfAttention(const std::string& name, Value x) const {
    const ScopeGuard scope(main(), "attention");
    const Value q = Rotary(ToHeads(name + ".q_proj", x, sizes.heads), rope_theta_);
    const Value k = Rotary(ToHeads(name + ".k_proj", x, kv_heads_), rope_theta_);
    const Value v = ToHeads(name + ".v_proj", x, kv_heads_);
    const Value w_out =
        Weight(name + ".o_proj.weight", {width_, Tp(sizes.heads), sizes.head_dim()}, normal_, {width_, width_});
    return MatMul(layers.CausalAttention(q, k, v), w_out, {.contract_dims = 2, .transpose_b = true});
  }

  Value FeedForward(const std::string& name, Value x) {
    const ScopeGuard scope(main(), "mlp");
    if (experts_.count() > 0) return experts_.FeedForward(name, x, hidden_, normal_);
    const Value gate = Silu(Linear(name + ".gate_proj", x, hidden_));
    const Value up = Linear(name + ".up_proj", x, hidden_);
    const Value w_down = Weight(name + ".down_proj.weight", {width_, Tp(hidden_)}, normal_);
    return MatMul(gate * up, w_down, kLinear);
  }

  const int64_t width_ = sizes.width;
  const int64_t kv_heads_;
  const int64_t hidden_;
  const double rope_theta_;
  Experts experts_;
  const Initializer normal_ = NormalInit(0.02);
};

}  // namespace

void AddLlama(Registrar& registrar) {
  const std::vector<Option> options = WithLanguageOptions(
      {{"kv_heads", 0, "The heads of keys and values. 0 is half of `heads`, if that is even."},
       {"hidden", 0, "The width inside the feed-forward layers. 0 is about 8/3 of `width`."},
       {"rope_theta", 0.0, "The base of the rotary positions' angles. 0 is 10000."},
       {"experts", 0, "The experts in each feed-forward layer, each `hidden` wide. With 0 the layers are dense."},
       {"top_k", 0, "The experts that each token goes to. 0 is 2, or 1 if there is one expert."},
       {"balance_loss", 0.01, "The weight of the loss that spreads the tokens over the experts, in training."}});
  AddModel(registrar, {"llama", "A Llama-style language model.", options,
                       [](const Attrs& given, const Module& module) { Llama(LlamaOptions(given), module).Build(); },
                       [](const Attrs& given, int64_t seed, int64_t step) {
                         return ReadTokens(LlamaOptions(given), seed, step);
                       }});
}

}  // namespace tandem::zoo
