#include "tandem/importer.h"

TANDEM_PLUGIN(registrar) {
  const auto read = [](const std::string& path, const tandem::Attrs& options, const tandem::Module& module) {
    module.set("source", tandem::Str(path, " ", options.get<int>("size")));
  };
  tandem::AddImporter(registrar, {"lazy", "", read});
}
