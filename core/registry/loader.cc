#include "core/registry/loader.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <mutex>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_split.h"
#include "core/base/context.h"

namespace tandem::core {
namespace {

namespace fs = std::filesystem;

const TdmPluginDefinition* OpenDefinition(const fs::path& path) {
  // Not the canonical path: under Bazel, a plugin finds its libraries relative to its link in the runfiles.
  void* library = dlopen(fs::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) Fail(Code::kInvalidArgument, "it is not a shared object that loads here: ", dlerror());
  const auto define = reinterpret_cast<decltype(&TandemPlugin)>(dlsym(library, "TandemPlugin"));
  Require(define != nullptr,
          "it is not a Tandem plugin: it does not export TandemPlugin; define it with TANDEM_PLUGIN");
  const TdmPluginDefinition* definition = define();
  Require(definition != nullptr && definition->size >= TDM_END_OF(TdmPluginDefinition, abi_version),
          "its TandemPlugin function gave no definition");
  if (definition->abi_version != TDM_ABI_VERSION) {
    Fail(Code::kFailedPrecondition, "it was built for ABI version ", definition->abi_version,
         ", but this Tandem has version ", TDM_ABI_VERSION, "; ",
         definition->abi_version > TDM_ABI_VERSION ? "upgrade Tandem, or " : "",
         "rebuild it against this Tandem's headers");
  }
  Require(definition->size >= TDM_END_OF(TdmPluginDefinition, init) && definition->init != nullptr,
          "its definition has no init function");
  return definition;
}

std::vector<fs::path> SortedFiles(const fs::path& folder, const char* extension) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == extension) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

// Recursive, since a plugin's init may load another.
std::recursive_mutex& Mutex() {
  static auto* mutex = new std::recursive_mutex;
  return *mutex;
}

std::map<std::string, std::vector<std::string>>& Waiting() {
  static auto* waiting = new std::map<std::string, std::vector<std::string>>;
  return *waiting;
}

std::string& StandardFolder() {
  static auto* folder = new std::string;
  return *folder;
}

// `locate` gives the plugin that a file with this extension stands for.
void LoadFolder(const fs::path& folder, const char* extension = ".so",
                const std::function<fs::path(const fs::path&)>& locate = std::identity()) {
  const std::lock_guard lock(Mutex());
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.is_directory() || access(entry.path().c_str(), R_OK | X_OK) != 0) continue;
    for (const fs::path& file : SortedFiles(entry.path(), extension)) {
      std::vector<std::string>& waiting = Waiting()[entry.path().filename()];
      if (std::string path = locate(file); std::ranges::count(waiting, path) == 0) waiting.push_back(std::move(path));
    }
  }
  for (const fs::path& file : SortedFiles(folder, extension)) LoadPlugin(locate(file));
}

bool LoadInstalled() {
  Dl_info core;
  if (dladdr(reinterpret_cast<void*>(&LoadInstalled), &core) == 0) return false;
  const fs::path folder = fs::path(core.dli_fname).parent_path().lexically_normal() / "tandem/plugins";
  if (!fs::is_directory(folder)) return false;
  StandardFolder() = fs::absolute(folder);
  LoadFolder(folder);
  return true;
}

// The tandem_plugin macro leaves a note in the runfiles with each plugin's place there.
bool LoadRunfiles(const char* runfiles) {
  if (runfiles == nullptr || !fs::is_directory(fs::path(runfiles) / "tandem_plugins")) return false;
  StandardFolder() = fs::absolute(runfiles) / "tandem_plugins";
  LoadFolder(fs::path(runfiles) / "tandem_plugins", ".path", [&](const fs::path& note) {
    std::string place;
    std::getline(std::ifstream(note), place);
    return (fs::path(runfiles) / place).lexically_normal();
  });
  return true;
}

}  // namespace

void LoadPlugin(const std::string& path) {
  static auto* loaded = new std::set<fs::path>;
  const std::lock_guard lock(Mutex());
  InContext([&] { return Str("cannot load the plugin ", path); },
            [&] {
              std::error_code error;
              const fs::path identity = fs::canonical(path, error);
              if (error) Fail(Code::kNotFound, error.message());
              if (loaded->contains(identity)) return;
              Require(fs::is_regular_file(identity), "it is not a file; TANDEM_PLUGIN_PATH takes folders");
              const TdmPluginDefinition* definition = OpenDefinition(path);
              TdmRegistrar registrar{path, {}};
              InContext([] { return "its init failed"; }, [&] { ThrowIfError(definition->init(&Api(), &registrar)); });
              Register(registrar.pending);
              loaded->insert(identity);
              TANDEM_LOG(2, "Loaded ", path, " with ", registrar.pending.size(), " entries");
            });
}

void LoadStandardPlugins() {
  const std::lock_guard lock(Mutex());
  std::error_code ignored;
  const std::string beside_binary = fs::read_symlink("/proc/self/exe", ignored).string() + ".runfiles";
  if (!LoadInstalled() && !LoadRunfiles(std::getenv("RUNFILES_DIR"))) LoadRunfiles(beside_binary.c_str());

  const char* folders = std::getenv("TANDEM_PLUGIN_PATH");
  for (const std::string_view folder : absl::StrSplit(folders == nullptr ? "" : folders, ':', absl::SkipEmpty())) {
    if (!fs::is_directory(folder))
      Fail(Code::kNotFound, "TANDEM_PLUGIN_PATH names ", folder, ", which is not a folder");
    LoadFolder(folder);
  }
}

std::string StandardPluginFolder() {
  const std::lock_guard lock(Mutex());
  return StandardFolder();
}

std::map<std::string, std::vector<std::string>> OnDemandPlugins() {
  const std::lock_guard lock(Mutex());
  return Waiting();
}

void LoadOnDemand(const std::string& name) {
  const std::lock_guard lock(Mutex());
  // Taken out meanwhile, as one of these plugins may look the name up in its init.
  auto waiting = Waiting().extract(name);
  if (waiting.empty()) return;
  const absl::Cleanup restore = [&] { Waiting().insert(std::move(waiting)); };
  try {
    for (const std::string& file : waiting.mapped()) LoadPlugin(file);
  } catch (const Error& error) {
    Fail(Code::kUnavailable, "'", name, "' is not available here: ", error.what());
  }
}

}  // namespace tandem::core
