#include "testing/harness/checkpoint.h"

#include <set>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "testing/files/tensor_file.h"

namespace tandem::harness {
namespace {

const files::StoredTensor* FindStored(const files::TensorFile& file, const std::string& name) {
  const std::string prefix = "transformer.";
  auto found = file.tensors.find(name);
  if (found == file.tensors.end()) {
    found = file.tensors.find(name.starts_with(prefix) ? name.substr(prefix.size()) : prefix + name);
  }
  return found == file.tensors.end() ? nullptr : &found->second;
}

void CheckCoverage(const files::TensorFile& file, const Module& module, const std::string& path) {
  std::set<const files::StoredTensor*> used;
  std::vector<std::string> names;
  for (const auto& entry : file.tensors) names.push_back(entry.first);
  for (const Value variable : module.variables()) {
    if (const files::StoredTensor* stored = FindStored(file, variable.name())) {
      used.insert(stored);
    } else if (variable.get("trainable", false)) {
      Fail(Code::kInvalidArgument, path, " lacks the parameter '", variable.name(), "'",
           core::Suggest(variable.name(), names));
    }
  }
  Require(!used.empty() || (names.empty() && module.variables().empty()), path, " holds none of the model's variables");
  for (const auto& [name, stored] : file.tensors) {
    if (used.contains(&stored)) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring ", names.size() - used.size(), " tensors in ", path,
               " that are not variables of the model, such as '", name, "'");
    return;
  }
}

Tensor LocalPart(const files::StoredTensor& stored, Value variable) {
  const auto whole = variable.get<Shape>("global_shape", variable.shape());
  const auto expected = variable.get<Shape>("stored_shape", whole);
  const Shape& shape = stored.tensor.shape();
  Require(shape == expected || shape == whole, "it has shape ", shape, ", but the model needs ", expected);
  Tensor part = stored.tensor.Reshaped(whole);
  if (variable.has("offsets")) part = part.Block(variable.get<Shape>("offsets"), variable.shape());
  return files::ConvertStored({part, stored.was_uint16}, variable.dtype());
}

}  // namespace

void LoadCheckpoint(const std::string& path, const Module& original, const Module& compiled, const Scope& scope) {
  const files::TensorFile file = files::ReadTensorFile(path);
  CheckCoverage(file, original, path);
  for (const Value variable : compiled.variables()) {
    const files::StoredTensor* stored = FindStored(file, variable.name());
    if (stored == nullptr) continue;
    scope.Set(variable.name(), core::InContext([&] { return Str("cannot load '", variable.name(), "' from ", path); },
                                               [&] { return LocalPart(*stored, variable); }));
    if (stored->tensor.dtype() == variable.dtype()) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Converted variables in ", path, " from ", stored->tensor.dtype(), " to ",
               variable.dtype());
  }
  for (const Op op : compiled.startup().ops()) {
    if (op.is("assign") && FindStored(file, op.get<std::string>("name")) != nullptr) op.Erase();
  }
}

Shard MakeShard(std::string name, Tensor tensor, Value layout) {
  Shape whole = layout.get<Shape>("global_shape", tensor.shape());
  Shape offsets = layout.get<Shape>("offsets", Shape(whole.size(), 0));
  return {std::move(name), std::move(tensor), std::move(whole), std::move(offsets),
          layout.producer() ? Shape() : layout.get<Shape>("stored_shape", {})};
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
