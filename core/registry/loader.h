// Finding and loading plugins. A loaded plugin stays for the rest of the process.
#ifndef CORE_REGISTRY_LOADER_H_
#define CORE_REGISTRY_LOADER_H_

#include <string>
#include <vector>

#include "core/registry/registry.h"

// What one plugin has asked to register so far.
struct TdmRegistrar {
  std::string file;
  std::vector<tandem::core::Registration> pending;
};

namespace tandem::core {

// Does nothing for a file that is already loaded.
void LoadPlugin(const std::string& path);

// Loads the plugins beside the core or, under Bazel, in the runfiles; then those in TANDEM_PLUGIN_PATH. Each folder is
// loaded in the order of its file names.
void LoadStandardPlugins();

}  // namespace tandem::core

#endif  // CORE_REGISTRY_LOADER_H_
