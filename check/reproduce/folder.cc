#include "check/reproduce/folder.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "check/launch/context.h"
#include "check/model/checkpoint_files.h"
#include "check/reproduce/edits.h"
#include "core/base/context.h"
#include "io/file.h"
#include "io/json.h"
#include "io/tensor_file.h"
#include "tandem/embed.h"
#include "tandem/plugin.h"

namespace tandem::harness::reproduce {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = "reproduction.json";

// The options that the manifest holds as they are. One that a file lacks keeps its default.
template <class Options, class Visit>
void VisitOptions(Options& options, const Visit& visit) {
  visit("passes", options.passes);
  visit("base_passes", options.base_passes);
  visit("auto_solve_conflict", options.auto_solve_conflict);
  visit("ranks", options.ranks);
  visit("device", options.device);
  visit("threads", options.threads);
  visit("steps", options.steps);
  visit("fetches", options.fetches);
  visit("check_nan", options.check_nan);
  visit("static", options.static_only);
  visit("measured", options.measured);
  visit("rtol", options.tolerance.rtol);
  visit("atol", options.tolerance.atol);
  visit("equal_nan", options.tolerance.equal_nan);
  visit("unsharded", options.unsharded);
  visit("schedules", options.schedules);
  visit("timeout", options.timeout);
  visit("numerics", options.numerics);
  visit("is_situation", options.is_situation);
}

// Copies the plugins that do not come with Tandem, in the order of loading. Each is listed with the first thing that it
// registers, by which a newer build of it is known.
std::vector<Attrs> CopyOutsidePlugins(const fs::path& folder, const std::vector<std::string>& named) {
  std::vector<Attrs> plugins;
  std::string last_file;
  for (const EntryInfo& entry : ListEntries()) {
    if (std::exchange(last_file, entry.file) == entry.file) continue;
    if (IsStandardPlugin(entry.file) && std::ranges::count(named, entry.file) == 0) continue;
    fs::path copy = "plugins" / fs::path(entry.file).filename();
    if (fs::exists(folder / copy)) copy.replace_filename(Str(plugins.size(), "-", copy.filename().string()));
    fs::create_directories(folder / "plugins");
    fs::copy_file(entry.file, folder / copy);
    plugins.push_back({{"file", copy.string()}, {"interface", entry.interface}, {"name", entry.name}});
  }
  return plugins;
}

bool HasLargeConstants(const Module& module) {
  constexpr int64_t kMostElementsInText = 100'000;
  int64_t elements = 0;
  for (const Program program : module.programs()) {
    for (const Op op : program.ops()) elements += op.is("constant") ? op.result().type().elements() : 0;
  }
  return elements > kMostElementsInText;
}

std::string Numbered(const char* stem, size_t index, size_t count) { return count == 1 ? stem : Str(stem, "-", index); }

std::vector<std::string> WriteModules(const fs::path& folder, const std::vector<Module>& modules) {
  std::vector<std::string> names;
  for (const Module& module : modules) {
    const bool binary = HasLargeConstants(module);
    names.push_back(Numbered("model", names.size(), modules.size()) + (binary ? ".tdmb" : ".tdm"));
    io::WriteFile(folder / names.back(), {binary ? module.ToBinary() : module.ToText()});
  }
  return names;
}

// Gives the files' name, which has "{rank}" if there are several.
std::string WriteAgainst(const fs::path& folder, const std::vector<Module>& modules) {
  const std::string name = modules.size() == 1 ? "against.tdmb" : "against-{rank}.tdmb";
  for (int rank = 0; rank < std::ssize(modules); ++rank) {
    io::WriteFile(folder / ForRank(name, rank), {modules[rank].ToBinary()});
  }
  return name;
}

std::vector<std::string> WriteFeeds(const fs::path& folder, const std::vector<std::vector<Attrs>>& feeds) {
  std::vector<std::string> names;
  for (const std::vector<Attrs>& steps : feeds) {
    std::vector<Attrs::Entry> tensors;
    for (size_t step = 0; step < steps.size(); ++step) {
      for (const auto& [name, tensor] : steps[step]) tensors.emplace_back(Str(step, "/", name), tensor);
    }
    names.push_back(Numbered("feeds", names.size(), feeds.size()) + ".safetensors");
    io::WriteTensorFile(folder / names.back(), Attrs(std::move(tensors)));
  }
  return names;
}

// Shards are joined into one file. Gives the copies' name, which has "{rank}" if `path` has.
std::string CopyCheckpoint(const fs::path& folder, const std::string& path, int ranks) {
  const bool per_rank = IsPerRank(path);
  const std::string name = per_rank ? "variables-{rank}.safetensors" : "variables.safetensors";
  for (int rank = 0; rank < (per_rank ? ranks : 1); ++rank) {
    if (const auto shards = FindCheckpointFiles(ForRank(path, rank)).shards; shards.size() == 1) {
      fs::copy_file(shards[0], folder / ForRank(name, rank));
      continue;
    }
    const io::TensorFile checkpoint = ReadCheckpoint(ForRank(path, rank));
    std::vector<Attrs::Entry> tensors;
    for (const auto& [key, stored] : checkpoint.tensors) {
      if (stored.refusal.empty()) tensors.emplace_back(key, stored.tensor);
    }
    io::WriteTensorFile(folder / ForRank(name, rank), Attrs(std::move(tensors)), checkpoint.metadata);
  }
  return name;
}

std::string Inside(const fs::path& folder, const std::string& name) {
  const fs::path path = fs::path(name).lexically_normal();
  Require(!path.empty() && path.is_relative() && *path.begin() != "..", "the file '", name,
          "' is not inside the folder");
  return folder / path;
}

std::vector<Module> ReadModules(const fs::path& folder, const std::vector<std::string>& names) {
  std::vector<Module> modules;
  for (const std::string& name : names) {
    const std::string path = Inside(folder, name);
    modules.push_back(Module::Parse(io::FileBytes(path).bytes(), path));
  }
  return modules;
}

std::vector<Attrs> ReadFeeds(const std::string& path, int64_t steps) {
  std::vector<Attrs> feeds(steps);
  for (const auto& [key, stored] : io::ReadTensorFile(path).tensors) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(key, absl::MaxSplits('/', 1));
    int64_t step = 0;
    Require(absl::SimpleAtoi(parts.first, &step) && step >= 0, path, " has the tensor '", key, "', not STEP/INPUT");
    if (step < steps) feeds[step].set(parts.second, stored.tensor);
  }
  return feeds;
}

void LoadPlugins(const fs::path& folder, const std::vector<Attrs>& listed, std::vector<std::string>& plugins) {
  for (const std::string& plugin : plugins) LoadPlugin(plugin);
  for (const Attrs& plugin : listed) {
    const auto is_its_entry = [&](const EntryInfo& entry) {
      return entry.interface == plugin.get<std::string>("interface") && entry.name == plugin.get<std::string>("name");
    };
    // The workers need the plugin that stands in, too, which an earlier call may have loaded into this process alone.
    const std::vector<EntryInfo> entries = ListEntries();
    const auto loaded = std::ranges::find_if(entries, is_its_entry);
    LoadPlugin(
        plugins.emplace_back(loaded == entries.end() ? Inside(folder, plugin.get<std::string>("file")) : loaded->file));
  }
}

Case ReadManifest(const fs::path& folder, const Attrs& manifest, const LaunchOptions& launch) {
  using Names = std::vector<std::string>;
  constexpr int64_t kMostSteps = 1'000'000;
  Require(manifest.get<int>("format") == kFolderFormat, "it has format ", manifest.get<int>("format"),
          ", but this Tandem reads format ", kFolderFormat, "; upgrade Tandem");
  Case checked;
  Request& options = checked.options;
  static_cast<LaunchOptions&>(options) = launch;
  VisitOptions(options, [&]<class T>(const char* name, T& field) { field = manifest.get<T>(name, field); });
  if (!launch.device.empty()) options.device = launch.device;
  if (launch.threads > 0) options.threads = launch.threads;
  if (launch.timeout != LaunchOptions().timeout) options.timeout = launch.timeout;
  options.seed = manifest.get<int64_t>("seed");
  // The folder holds the very state and feeds that showed the fault.
  options.situations = {"given"};
  Require(options.steps >= 1 && options.steps <= kMostSteps, "'steps' must be from 1 to ", kMostSteps);
  if (manifest.has("variables")) options.load = Inside(folder, manifest.get<std::string>("variables"));
  LoadPlugins(folder, manifest.get<std::vector<Attrs>>("plugins", {}), options.plugins);

  checked.modules = ReadModules(folder, manifest.get<Names>("models"));
  if (manifest.has("against")) options.against = Inside(folder, manifest.get<std::string>("against"));
  for (const std::string& name : manifest.get<Names>("feeds")) {
    checked.feeds.push_back(ReadFeeds(Inside(folder, name), options.steps));
  }
  const auto suits_ranks = [&](int64_t count) { return count == 1 || (count > 0 && count == options.ranks); };
  Require(suits_ranks(std::ssize(checked.modules)) && suits_ranks(std::ssize(checked.feeds)),
          "its lists of files must have one entry, or one for each of the ", options.ranks, " ranks");
  return checked;
}

}  // namespace

int64_t WriteFolder(const Job& job, const std::function<LoadedModel(int)>& load_reference,
                    const std::function<LoadedModel(int)>& load_tested) try {
  const Case checked = LoadCase(job, load_reference);
  const Request& options = checked.options;
  const CheckResult found = job.found.value_or(CheckResult());
  const fs::path folder = job.folder;
  fs::create_directories(folder);
  Attrs manifest{{"format", kFolderFormat},
                 {"found", Attrs{{"verdict", ToString(found.verdict)}, {"message", found.message}}},
                 {"models", WriteModules(folder, checked.modules)},
                 {"feeds", WriteFeeds(folder, checked.feeds)},
                 {"plugins", CopyOutsidePlugins(folder, options.plugins)},
                 {"seed", job.seed}};
  if (!options.against.empty()) {
    // The other model takes the feeds of the first.
    const auto load = [&](int rank) { return LoadedModel{load_tested(rank).module, nullptr}; };
    manifest.set("against", WriteAgainst(folder, LoadCase(job, load).modules));
  }
  if (!options.load.empty()) manifest.set("variables", CopyCheckpoint(folder, options.load, options.ranks));
  VisitOptions(options, [&](const char* name, const auto& field) { manifest.set(name, field); });
  // The manifest comes last, so that a folder that has one is whole.
  io::WriteFile(fs::path(folder) / kManifest, {io::ToJson(manifest, 2), "\n"});
  return CountOps(checked);
} catch (const fs::filesystem_error& error) {
  Fail(Code::kFailedPrecondition, error.what());
}

Case ReadFolder(const std::string& folder, const LaunchOptions& launch) {
  const std::string path = fs::path(folder) / kManifest;
  std::error_code ignored;
  Require(fs::exists(path, ignored), "cannot replay ", folder, ": it has no ", kManifest,
          "; give the folder that a failed check or fuzz printed");
  return core::InContext(
      [&] { return Str("cannot replay ", path); },
      [&] { return ReadManifest(folder, io::FromJson(io::FileBytes(path).bytes()).AsDict(), launch); });
}

}  // namespace tandem::harness::reproduce
