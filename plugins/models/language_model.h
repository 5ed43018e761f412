// What gpt and llama share: sizes, batches of tokens, and sequence parallelism.
#ifndef PLUGINS_MODELS_LANGUAGE_MODEL_H_
#define PLUGINS_MODELS_LANGUAGE_MODEL_H_

#include <string>
#include <vector>

#include "plugins/models/architecture.h"
#include "plugins/models/layers.h"
#include "plugins/models/network.h"
#include "tandem/guards.h"

namespace tandem::zoo {

struct Sizes {
  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t sequence;
  int64_t vocabulary;
  int64_t batch;
  // The rows of a table of positions, if the model has one.
  int64_t positions;

  int64_t head_dim() const { return width / heads; }
};

// `own`, followed by the options that Transformer and ReadTokens read.
std::vector<Option> WithLanguageOptions(std::vector<Option> own);

// Fills in the options from a checkpoint's config, which is empty if there is none.
Attrs WithCheckpointConfig(const Architecture& architecture, const Attrs& config, Attrs options);

// `tokens` and `labels`, which are the tokens that follow.
Attrs ReadTokens(const Attrs& options, int64_t seed, int64_t step);

class Transformer : public Network {
 public:
  Transformer(const Attrs& options, const Module& module, bool is_tied_by_default);

  // The weight [vocabulary, width] that gives the logits.
  Value OutputWeight(Value embeddings, const Initializer& initializer) const;
  // Sets the module's `config`, which its checkpoints keep. `own` are the settled options that only this model has.
  void RecordConfig(const Architecture& architecture, Attrs own) const;

  // For a value [batch, sequence, width] of the residual stream. Sequence parallelism splits its sequence over `tp`.
  Value Residual(Value x) const;
  // For a value [batch, sequence, ...] inside a layer, where `tp` splits the dimension `axis` instead.
  Value Inner(Value x, int axis) const;

  const Sizes sizes;
  const double epsilon;
  const bool is_tied;
  const Layers layers;
  const Value tokens;
  const Value labels;

 private:
  bool sequence_parallel_;
  bool has_odd_sizes_;
};

}  // namespace tandem::zoo

#endif  // PLUGINS_MODELS_LANGUAGE_MODEL_H_
