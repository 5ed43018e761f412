// Registering a reader of another system's models, and reading such a model from a file or from memory.
#ifndef TANDEM_IMPORTER_H_
#define TANDEM_IMPORTER_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "tandem/ir.h"
#include "tandem/plugin.h"

namespace tandem {

struct ImporterDefinition {
  // The extension of its files, without the dot. It is also the importer's name.
  std::string extension;
  std::string summary;
  // Fills a module that may already have the run's mesh, and its `seed`, `rank` and `world_size` attributes. An
  // importer ignores the options that it does not know; docs/onnx.md lists those that the command line gives.
  std::function<void(const std::string& path, const Attrs& options, const Module& module)> read;
  // Optional. Does the same with a model in memory, which the module must not point into. `source_name` stands for the
  // path in messages and source locations, and names no file.
  std::function<void(std::string_view bytes, const std::string& source_name, const Attrs& options,
                     const Module& module)>
      read_bytes = nullptr;
};

inline void AddImporter(Registrar& registrar, ImporterDefinition definition) {
  ImporterDefinition* kept = registrar.Keep(std::move(definition));
  TdmImporter entry{};
  entry.size = TDM_END_OF(TdmImporter, read_bytes);
  entry.data = kept;
  entry.summary = kept->summary.c_str();
  entry.read = [](void* data, const char* path, TdmAttr options, TdmModule* module) {
    return CatchErrors(
        [&] { static_cast<ImporterDefinition*>(data)->read(path, Attr::FromC(options).AsDict(), Module(module)); });
  };
  if (kept->read_bytes) {
    entry.read_bytes = [](void* data, const char* bytes, size_t byte_count, const char* source_name, TdmAttr options,
                          TdmModule* module) {
      return CatchErrors([&] {
        static_cast<ImporterDefinition*>(data)->read_bytes(std::string_view(bytes, byte_count), source_name,
                                                           Attr::FromC(options).AsDict(), Module(module));
      });
    };
  }
  registrar.Add(TDM_INTERFACE_IMPORTER, kept->extension, entry);
}

// Fills `module` from a file, whatever its extension.
inline void Import(const std::string& importer_name, const std::string& path, const Attrs& options,
                   const Module& module) {
  const auto& importer = GetEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, importer_name);
  ThrowIfError(importer.read(importer.data, path.c_str(), Attr(options).c(), module.c()));
}

// Fills `module` with the importer for the file's extension.
inline void Import(const std::string& path, const Attrs& options, const Module& module) {
  Import(path.substr(path.rfind('.') + 1), path, options, module);
}

// Fills `module` from a model in memory. Messages call it `source_name`. Throws Unimplemented if the importer reads
// only files.
inline void ImportBytes(const std::string& importer_name, std::string_view bytes, const std::string& source_name,
                        const Attrs& options, const Module& module) {
  const auto& importer = GetEntry<TdmImporter>(TDM_INTERFACE_IMPORTER, importer_name);
  if (importer.size < TDM_END_OF(TdmImporter, read_bytes) || importer.read_bytes == nullptr) {
    Fail(Code::kUnimplemented, source_name, ": the importer '", importer_name,
         "' reads only files, not bytes in memory; save the model to a file, and give its path");
  }
  ThrowIfError(importer.read_bytes(importer.data, bytes.data(), bytes.size(), source_name.c_str(), Attr(options).c(),
                                   module.c()));
}

}  // namespace tandem

#endif  // TANDEM_IMPORTER_H_
