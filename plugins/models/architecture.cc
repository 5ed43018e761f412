#include "plugins/models/architecture.h"

#include <algorithm>

namespace tandem::zoo {
namespace {

std::string Spell(const Attr& value) {
  if (value.kind() == Attr::Kind::kBool) return value.AsBool() ? "true" : "false";
  if (value.kind() == Attr::Kind::kInt) return Str(value.AsInt());
  if (value.kind() == Attr::Kind::kFloat) return Str(value.AsFloat());
  return value.kind() == Attr::Kind::kString ? value.AsString() : "...";
}

// JSON does not tell 10000 from 10000.0, and the option `tied` is a string, so that it can be left open.
Attr AsKindOf(const Attr& option, const Attr& value) {
  if (option.kind() == Attr::Kind::kString) return Spell(value);
  return option.kind() == Attr::Kind::kFloat ? Attr(value.AsFloat()) : Attr(value.AsInt());
}

}  // namespace

Attrs Architecture::Apply(const Attrs& config, Attrs options) const {
  const auto type = config.get<std::string>("model_type", "");
  Require(type == model_type, "the checkpoint's config has the model_type '", type, "', but this model is '",
          model_type, "'; the zoo has gpt for 'gpt2' and llama for 'llama'. Export any other to ONNX");
  for (const auto& [key, supported] : limits) {
    const Attr value = config.attr(key);
    const auto is_it = [&](const Attr& other) { return Spell(other) == Spell(value); };
    Require(value.is_none() || std::ranges::any_of(supported, is_it), "the checkpoint's config has ", key, " = ",
            Spell(value), ", which this model does not implement; export the model to ONNX");
  }
  for (const auto& [option, key, absent] : settings) {
    const Attr given = options.attr(option);
    const Attr wanted = AsKindOf(given, config.has(key) ? config.attr(key) : absent);
    Require(Spell(wanted) != "0", "the checkpoint's config has ", key, " = 0, which this model does not implement");
    const bool is_open = Spell(given).empty() || Spell(given) == "0";
    Require(is_open || given == wanted, "the checkpoint's config has ", key, " = ", Spell(wanted),
            ", but the model has ", option, "=", Spell(given), "; leave that option, and `size`, out");
    options.set(option, wanted);
  }
  return options;
}

Attrs Architecture::ConfigOf(const Attrs& options) const {
  Attrs config{{"model_type", model_type}};
  for (const Setting& setting : settings) config.set(setting.key, options.attr(setting.option));
  return config;
}

}  // namespace tandem::zoo
