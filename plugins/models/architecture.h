// The options that decide what a language model computes from its weights, and how Hugging Face's config.json has them.
#ifndef PLUGINS_MODELS_ARCHITECTURE_H_
#define PLUGINS_MODELS_ARCHITECTURE_H_

#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::zoo {

struct Architecture {
  // An option of the model, its key in a config, and what a config means by leaving it out.
  struct Setting {
    const char* option;
    const char* key;
    Attr absent;
  };
  // A key of a config, and the values that the model implements. It may also be left out.
  struct Limit {
    const char* key;
    std::vector<Attr> supported;
  };

  const char* model_type;
  std::vector<Setting> settings;
  std::vector<Limit> limits;

  // Fills in the options from `config`. Throws if that is another model's, asks for what this one lacks, or
  // contradicts an option that is not 0 or "".
  Attrs Apply(const Attrs& config, Attrs options) const;
  // Gives the config of a model with these options, which have all been settled.
  Attrs ConfigOf(const Attrs& options) const;
};

}  // namespace tandem::zoo

#endif  // PLUGINS_MODELS_ARCHITECTURE_H_
