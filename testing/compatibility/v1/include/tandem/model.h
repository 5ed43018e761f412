// Registering a model, which the command line and the harness can then name: "gpt:size=tiny".
#ifndef TANDEM_MODEL_H_
#define TANDEM_MODEL_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

struct ModelDefinition {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  // Fills a module that already has the run's mesh, if any, and its `seed`, `rank` and `world_size` attributes.
  std::function<void(const Attrs& options, const Module& module)> build;
  // The whole batch of a step, as tensors by input name. Equal arguments must give equal batches.
  std::function<Attrs(const Attrs& options, int64_t seed, int64_t step)> batch;
};

inline void AddModel(Registrar& registrar, ModelDefinition definition) {
  ModelDefinition* kept = registrar.Keep(std::move(definition));
  const auto build = [](void* data, TdmAttr options, TdmModule* module) {
    return CatchErrors(
        [&] { static_cast<ModelDefinition*>(data)->build(Attr::FromC(options).AsDict(), Module(module)); });
  };
  const auto batch = [](void* data, TdmAttr options, int64_t seed, int64_t step, TdmAttr* feeds) {
    return CatchErrors([&] {
      *feeds = Attr(static_cast<ModelDefinition*>(data)->batch(Attr::FromC(options).AsDict(), seed, step)).Detach();
    });
  };
  registrar.Add(
      TDM_INTERFACE_MODEL, kept->name,
      TdmModel{TDM_END_OF(TdmModel, batch), kept, kept->summary.c_str(), static_cast<int32_t>(kept->options.size()),
               internal::KeepOptions(registrar, kept->options), build, batch});
}

}  // namespace tandem

#endif  // TANDEM_MODEL_H_
