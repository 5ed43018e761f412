#include "check/launch/context.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace tandem::harness {
namespace {

namespace fs = std::filesystem;

// In an installation this is lib/tandem/plugins. Under Bazel it is a folder of notes in the runfiles.
fs::path PluginFolder() {
  TdmAttr path{};
  ThrowIfError(Api().plugin_folder(&path));
  return Attr::Adopt(path).AsString();
}

// Under Bazel, a note beside those of the plugins gives the worker's place in the runfiles. It is empty otherwise.
fs::path WorkerInRunfiles() {
  std::string place;
  std::getline(std::ifstream(PluginFolder() / "tandem-worker.program"), place);
  return place.empty() ? fs::path() : (PluginFolder().parent_path() / place).lexically_normal();
}

}  // namespace

WorkerProgram ThisProgram() {
  WorkerProgram program{{fs::read_symlink("/proc/self/exe")}};
  for (char** variable = environ; *variable != nullptr; ++variable) program.environment.emplace_back(*variable);
  return program;
}

WorkerProgram InstalledWorker() {
  Require(!PluginFolder().empty(), "Tandem's standard plugins are not loaded; call tandem::Initialize() first");
  WorkerProgram program = ThisProgram();
  const fs::path built = WorkerInRunfiles();
  program.arguments = {built.empty() ? PluginFolder().parent_path() / "tandem-worker" : built};
  if (access(program.arguments[0].c_str(), X_OK) != 0) {
    Fail(Code::kFailedPrecondition, "cannot run ", program.arguments[0], ", which is part of Tandem; install it again");
  }
  if (built.empty()) return program;
  // The worker is to load the plugins in this program's runfiles.
  std::erase_if(program.environment, [](const std::string& variable) { return variable.starts_with("RUNFILES_DIR="); });
  program.environment.push_back("RUNFILES_DIR=" + PluginFolder().parent_path().string());
  return program;
}

bool IsStandardPlugin(const std::string& file) {
  const auto is_in = [path = fs::absolute(file).lexically_normal().string()](const fs::path& folder) {
    return path.starts_with((folder / "").lexically_normal().string());
  };
  const fs::path built = WorkerInRunfiles();
  if (built.empty()) return !PluginFolder().empty() && is_in(PluginFolder());
  // The worker lies in check/worker of Tandem's repository, whatever name the workspace gives that.
  const fs::path repository = built.parent_path() / "../..";
  return is_in(repository / "plugins") || is_in(repository / "ops") || is_in(repository / "distributed");
}

}  // namespace tandem::harness
