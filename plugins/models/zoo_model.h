// A model of the zoo and its data, for tests that run it in their own process.
#ifndef PLUGINS_MODELS_ZOO_MODEL_H_
#define PLUGINS_MODELS_ZOO_MODEL_H_

#include <optional>
#include <string>

#include "tandem/executor.h"
#include "tandem/plugin.h"
#include "tandem/sharding.h"

namespace tandem {

class ZooModel {
 public:
  ZooModel(const std::string& name, const std::string& options, const std::optional<Mesh>& mesh = {})
      : entry_(GetEntry<TdmModel>(TDM_INTERFACE_MODEL, name)) {
    TdmAttr parsed{};
    ThrowIfError(Api().options_parse(name.c_str(), entry_.options, entry_.option_count, options.c_str(), &parsed));
    options_ = Attr::Adopt(parsed);
    module.set("seed", 7);
    if (mesh) AddMesh(module, *mesh);
    ThrowIfError(entry_.build(entry_.data, options_.c(), module.c()));
    module.Verify();
  }

  Attrs Batch(int64_t step, int64_t seed = 7) const {
    TdmAttr feeds{};
    ThrowIfError(entry_.batch(entry_.data, options_.c(), seed, step, &feeds));
    return Attr::Adopt(feeds).AsDict();
  }

  Executor Start() const {
    const Executor executor;
    executor.Run(module.startup());
    return executor;
  }

  double Loss(const Executor& executor, int64_t step) const {
    return executor.Run(module.main(), Batch(step)).get<Tensor>("loss").at(0);
  }

  Module module;

 private:
  const TdmModel& entry_;
  Attr options_;
};

}  // namespace tandem

#endif  // PLUGINS_MODELS_ZOO_MODEL_H_
