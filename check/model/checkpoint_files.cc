#include "check/model/checkpoint_files.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/numbers.h"
#include "core/base/context.h"
#include "io/file.h"
#include "io/json.h"

namespace tandem::harness {
namespace {

namespace fs = std::filesystem;

// The keys of a checkpoint's metadata. A file without a format, such as another tool's, is read as format 1.
constexpr const char* kFormatKey = "tandem.format";
constexpr const char* kSeedKey = "tandem.seed";
constexpr const char* kStepsKey = "tandem.steps";
constexpr const char* kConfigKey = "tandem.config";

constexpr const char* kConfigFile = "config.json";

Attrs ReadJsonObject(const std::string& path) {
  const io::FileBytes file(path);
  return core::InContext([&] { return path; }, [&] { return io::FromJson(file.bytes()).AsDict(); });
}

// Prefers the names that Hugging Face gives.
std::string WeightsIn(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (fs::exists(folder / name)) return folder / name;
  }
  std::set<std::string> all;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) all.insert(entry.path());
  for (const char* ending : {".safetensors.index.json", ".safetensors", "pytorch_model.bin", ".pt", ".pth", ".bin"}) {
    std::vector<std::string> found;
    std::ranges::copy_if(all, std::back_inserter(found),
                         [&](const std::string& path) { return path.ends_with(ending); });
    Require(found.size() <= 1, "the folder ", folder.string(), " holds several checkpoints, ", found, "; name one");
    if (!found.empty()) return found[0];
  }
  Fail(Code::kNotFound, "the folder ", folder.string(), " holds no .safetensors file");
}

std::vector<std::string> ShardsInIndex(const fs::path& index) {
  const Attrs fields = ReadJsonObject(index);
  Require(fields.has("weight_map"), index.string(), " is no index of shards, as it has no 'weight_map'");
  std::set<std::string> shards;
  for (const auto& [tensor, file] : fields.get<Attrs>("weight_map")) {
    const fs::path name = fs::path(file.AsString()).lexically_normal();
    Require(!name.empty() && name.is_relative() && *name.begin() != "..", index.string(), " names the shard '",
            file.AsString(), "', which is not inside its folder");
    shards.insert(index.parent_path() / name);
  }
  Require(!shards.empty(), index.string(), " names no shard");
  return {shards.begin(), shards.end()};
}

// Only a file that names a `model_type` describes a model. Any other is some program's settings.
Attrs ConfigBeside(const CheckpointFiles& files) {
  if (files.others.empty() || !files.others.back().ends_with(kConfigFile)) return {};
  const std::string& path = files.others.back();
  if (io::FileBytes(path).bytes().find("\"model_type\"") == std::string_view::npos) return {};
  return ReadJsonObject(path);
}

}  // namespace

CheckpointFiles FindCheckpointFiles(const std::string& path) {
  std::error_code absent;
  const std::string named = fs::is_directory(path, absent) ? WeightsIn(path) : path;
  CheckpointFiles files =
      named.ends_with(".json") ? CheckpointFiles{ShardsInIndex(named), {named}} : CheckpointFiles{{named}, {}};
  const fs::path config = fs::path(named).parent_path() / kConfigFile;
  if (fs::is_regular_file(config, absent)) files.others.push_back(config);
  return files;
}

io::TensorFile ReadCheckpoint(const std::string& path) {
  io::TensorFile all;
  for (const std::string& shard : FindCheckpointFiles(path).shards) {
    io::TensorFile own = io::ReadTensorFile(shard);
    if (all.tensors.empty()) all.metadata = own.metadata;
    all.tensors.merge(own.tensors);
    if (own.tensors.empty()) continue;
    Fail(Code::kInvalidArgument, "'", own.tensors.begin()->first, "' is in ", shard, " and in another shard");
  }
  return all;
}

CheckpointFacts InspectCheckpoint(const std::string& path) {
  const CheckpointFiles files = FindCheckpointFiles(path);
  const Attrs metadata = io::ReadTensorFile(files.shards[0]).metadata;
  const auto count = [&](const char* key, int64_t number) {
    Require(!metadata.has(key) || (absl::SimpleAtoi(metadata.get<std::string>(key), &number) && number >= 0), path,
            ": '", key, "' is not a count");
    return number;
  };
  Require(count(kFormatKey, 1) <= kCheckpointFormat, path, " has checkpoint format ", count(kFormatKey, 1),
          ", but this Tandem reads format ", kCheckpointFormat, "; upgrade Tandem");
  // Tandem's own file says what it is for, wherever it has been put.
  const Attrs config =
      metadata.has(kFormatKey)
          ? core::InContext([&] { return Str(path, ": '", kConfigKey, "'"); },
                            [&] { return io::FromJson(metadata.get<std::string>(kConfigKey, "{}")).AsDict(); })
          : ConfigBeside(files);
  return {count(kSeedKey, -1), count(kStepsKey, 0), config};
}

Attrs CheckpointMetadata(const CheckpointFacts& facts) {
  Attrs metadata{{"format", "pt"},
                 {kFormatKey, Str(kCheckpointFormat)},
                 {kSeedKey, Str(facts.seed)},
                 {kStepsKey, Str(facts.steps)}};
  if (!facts.config.empty()) metadata.set(kConfigKey, io::ToJson(facts.config));
  return metadata;
}

}  // namespace tandem::harness
