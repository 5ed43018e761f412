#include "tandem/importer.h"

TANDEM_PLUGIN(registrar) {
  const auto read = [](const std::string& path, const tandem::Attrs& options, const tandem::Module& module) {
    module.set("source", tandem::Str(path, " ", options.get<int>("size")));
  };
  tandem::AddImporter(registrar, {"lazy", "", read});

  // The size is that of the first release's struct, so what lies beyond it must not be called.
  const auto read_file = [](void*, const char* path, TdmAttr, TdmModule* module) {
    return tandem::CatchErrors([&] { tandem::Module(module).set("source", path); });
  };
  const auto beyond_the_end = [](void*, const char*, size_t, const char*, TdmAttr, TdmModule*) -> TdmError* {
    return nullptr;
  };
  registrar.Add(TDM_INTERFACE_IMPORTER, "test.first_release",
                TdmImporter{TDM_END_OF(TdmImporter, read), nullptr, "", read_file, beyond_the_end});
}
