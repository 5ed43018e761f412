#include "check/model/checkpoint.h"

#include <algorithm>
#include <set>

#include "absl/strings/numbers.h"
#include "check/model/options.h"
#include "core/base/context.h"
#include "core/base/suggest.h"
#include "io/tensor_file.h"

namespace tandem::harness {
namespace {

// The keys of a checkpoint's metadata. A file without a format, such as another tool's, is read as format 1.
constexpr const char* kFormatKey = "tandem.format";
constexpr const char* kSeedKey = "tandem.seed";
constexpr const char* kStepsKey = "tandem.steps";

const io::StoredTensor* FindStored(const io::TensorFile& file, const std::string& name) {
  const std::string prefix = "transformer.";
  auto found = file.tensors.find(name);
  if (found == file.tensors.end()) {
    found = file.tensors.find(name.starts_with(prefix) ? name.substr(prefix.size()) : prefix + name);
  }
  return found == file.tensors.end() ? nullptr : &found->second;
}

void CheckCoverage(const io::TensorFile& file, const Module& module, const Module& compiled, const std::string& path) {
  std::set<const io::StoredTensor*> used;
  std::vector<std::string> names;
  for (const auto& entry : file.tensors) names.push_back(entry.first);
  for (const Value variable : module.variables()) {
    if (const io::StoredTensor* stored = FindStored(file, variable.name())) {
      used.insert(stored);
    } else if (variable.get("trainable", false)) {
      Fail(Code::kInvalidArgument, path, " lacks the parameter '", variable.name(), "'",
           core::Suggest(variable.name(), names));
    }
  }
  Require(!used.empty() || (names.empty() && module.variables().empty()), path, " holds none of the model's variables");
  for (const auto& [name, stored] : file.tensors) {
    if (used.contains(&stored) || name.find("@rank") != std::string::npos) continue;
    // A pass may have added a variable of this name.
    if (compiled.FindVariable(name)) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the tensors in ", path, " that are not variables of the model, such as '",
               name, "'");
    return;
  }
}

// A tensor that was saved for one rank may be just that rank's part.
Tensor LocalPart(const io::StoredTensor& stored, Value variable, bool for_this_rank) {
  if (for_this_rank && stored.tensor.shape() == variable.shape()) return io::ConvertStored(stored, variable.dtype());
  const auto whole = variable.get<Shape>("global_shape", variable.shape());
  const auto expected = variable.get<Shape>("stored_shape", whole);
  const Shape& shape = stored.tensor.shape();
  Require(shape == expected || shape == whole, "it has shape ", shape, ", but the model needs ", expected);
  Tensor part = stored.tensor.Reshaped(whole);
  if (variable.has("offsets")) part = part.Block(variable.get<Shape>("offsets"), variable.shape());
  return io::ConvertStored({part, stored.was_uint16}, variable.dtype());
}

}  // namespace

CheckpointFacts InspectCheckpoint(const std::string& path) {
  const Attrs metadata = io::ReadTensorFile(path).metadata;
  const auto count = [&](const char* key, int64_t number) {
    Require(!metadata.has(key) || (absl::SimpleAtoi(metadata.get<std::string>(key), &number) && number >= 0), path,
            ": '", key, "' is not a count");
    return number;
  };
  Require(count(kFormatKey, 1) <= kCheckpointFormat, path, " has checkpoint format ", count(kFormatKey, 1),
          ", but this Tandem reads format ", kCheckpointFormat, "; upgrade Tandem");
  return {count(kSeedKey, -1), count(kStepsKey, 0)};
}

Attrs CheckpointMetadata(const CheckpointFacts& facts) {
  return {{"format", "pt"},
          {kFormatKey, Str(kCheckpointFormat)},
          {kSeedKey, Str(facts.seed)},
          {kStepsKey, Str(facts.steps)}};
}

void LoadCheckpoint(const std::string& pattern, const Module& original, const Module& compiled, const Scope& scope) {
  const std::string path = ForRank(pattern, compiled.rank());
  const io::TensorFile file = io::ReadTensorFile(path);
  CheckCoverage(file, IsPerRank(pattern) ? compiled : original, compiled, path);
  for (const Value variable : compiled.variables()) {
    const io::StoredTensor* own = FindStored(file, Str(variable.name(), "@rank", compiled.rank()));
    const io::StoredTensor* stored = own != nullptr ? own : FindStored(file, variable.name());
    if (stored == nullptr) continue;
    scope.Set(variable.name(),
              core::InContext([&] { return Str("cannot load '", variable.name(), "' from ", path); },
                              [&] { return LocalPart(*stored, variable, own != nullptr || IsPerRank(pattern)); }));
    if (stored->tensor.dtype() == variable.dtype()) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Converted variables in ", path, " from ", stored->tensor.dtype(), " to ",
               variable.dtype());
  }
  const std::vector<Op> startup = compiled.startup().ops();
  for (auto op = startup.rbegin(); op != startup.rend(); ++op) {
    const Values results = op->results();
    const bool used = std::any_of(results.begin(), results.end(), [](Value value) { return value.use_count() > 0; });
    const bool loaded = op->is("assign") && FindStored(file, op->get<std::string>("name")) != nullptr;
    if (loaded || (!used && !op->has_effect())) op->Erase();
  }
}

std::vector<Shard> VariableShards(const Module& compiled, const Scope& scope) {
  std::vector<Shard> shards;
  for (const std::string& name : scope.names()) {
    if (const Value variable = compiled.FindVariable(name))
      shards.push_back(MakeShard(name, scope.Get(name), variable));
  }
  return shards;
}

}  // namespace tandem::harness
