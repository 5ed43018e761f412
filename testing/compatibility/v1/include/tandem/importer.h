// Registering a reader of another system's model files, and reading such a file.
#ifndef TANDEM_IMPORTER_H_
#define TANDEM_IMPORTER_H_

#include <functional>
#include <string>
#include <utility>

#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

struct ImporterDefinition {
  // Without its dot.
  std::string extension;
  std::string summary;
  // Fills a module that may already have the run's mesh, and its `seed`, `rank` and `world_size` attributes. An
  // importer ignores the options that it does not know; docs/onnx.md lists those that the command line gives.
  std::function<void(const std::string& path, const Attrs& options, const Module& module)> read;
};

inline void AddImporter(Registrar& registrar, ImporterDefinition definition) {
  ImporterDefinition* kept = registrar.Keep(std::move(definition));
  const auto read = [](void* data, const char* path, TdmAttr options, TdmModule* module) {
    return CatchErrors(
        [&] { static_cast<ImporterDefinition*>(data)->read(path, Attr::FromC(options).AsDict(), Module(module)); });
  };
  registrar.Add(TDM_INTERFACE_IMPORTER, kept->extension,
                TdmImporter{TDM_END_OF(TdmImporter, read), kept, kept->summary.c_str(), read});
}

// Fills `module` with the importer for the file's extension.
inline void Import(const std::string& path, const Attrs& options, const Module& module) {
  const auto& importer = GetEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, path.substr(path.rfind('.') + 1));
  ThrowIfError(importer.read(importer.data, path.c_str(), Attr(options).c(), module.c()));
}

}  // namespace tandem

#endif  // TANDEM_IMPORTER_H_
