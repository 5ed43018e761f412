// Finding and loading plugins. A loaded plugin stays for the rest of the process.
#ifndef CORE_REGISTRY_LOADER_H_
#define CORE_REGISTRY_LOADER_H_

#include <map>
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
// The plugins in a subfolder wait until its name is demanded.
void LoadStandardPlugins();
// Where that found Tandem's own plugins, or "" if it has found none.
std::string StandardPluginFolder();

// By the name that they wait for.
std::map<std::string, std::vector<std::string>> OnDemandPlugins();
// Does nothing if no plugin waits for the name. Throws Unavailable if one does not load.
void LoadOnDemand(const std::string& name);

}  // namespace tandem::core

#endif  // CORE_REGISTRY_LOADER_H_
