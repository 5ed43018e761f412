// For programs that link libtandem.so. Plugins must not include this file.
#ifndef TANDEM_EMBED_H_
#define TANDEM_EMBED_H_

#include <string>

#include "tandem/error.h"

namespace tandem {

// Connects the SDK to the core, and loads the standard plugins and those in TANDEM_PLUGIN_PATH. Call it before
// anything else; calling it again does no harm.
inline void Initialize() {
  internal::api_table = TandemGetApi(TDM_ABI_VERSION);
  if (internal::api_table == nullptr) {
    Fail(Code::kFailedPrecondition, "libtandem.so does not offer ABI version ", TDM_ABI_VERSION);
  }
  ThrowIfError(Api().plugin_load_standard());
}

// A plugin is code, and runs with all the rights of the process.
inline void LoadPlugin(const std::string& path) { ThrowIfError(Api().plugin_load(path.c_str())); }

}  // namespace tandem

#endif  // TANDEM_EMBED_H_
