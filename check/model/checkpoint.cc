#include "check/model/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "check/model/model_source.h"
#include "check/model/options.h"
#include "core/base/context.h"
#include "core/base/suggest.h"
#include "io/tensor_file.h"

namespace tandem::harness {
namespace {

// Drops what wrappers such as DistributedDataParallel and torch.compile add, and the name of the model inside its head.
std::string WithoutWrappers(const std::string& name) {
  const std::string inner = absl::StrReplaceAll(
      name, {{"_orig_mod.", ""}, {"_fsdp_wrapped_module.", ""}, {"_checkpoint_wrapped_module.", ""}});
  std::string_view rest = inner;
  while (absl::ConsumePrefix(&rest, "module.") || absl::ConsumePrefix(&rest, "model.") ||
         absl::ConsumePrefix(&rest, "transformer.")) {
  }
  return std::string(rest);
}

// Finds each variable's tensor in a checkpoint.
class StoredVariables {
 public:
  StoredVariables(std::string path, const Values& variables) : path_(std::move(path)), file_(ReadCheckpoint(path_)) {
    for (const Value variable : variables) {
      for (const std::string& name : NamesOf(variable)) variable_names_[WithoutWrappers(name)].insert(name);
    }
    for (const auto& [name, stored] : file_.tensors) stored_names_[WithoutWrappers(name)].push_back(name);
  }

  const io::TensorFile& file() const { return file_; }
  bool was_found(const io::StoredTensor& stored) const { return found_.contains(&stored); }

  // Gives null if there is none. `suffix` follows the variable's name.
  const io::StoredTensor* Find(Value variable, const std::string& suffix = "") {
    const io::StoredTensor* first = nullptr;
    for (const std::string& name : NamesOf(variable)) {
      const io::StoredTensor* stored = FindName(name, suffix);
      if (stored == nullptr) continue;
      Require(stored->refusal.empty(), "cannot load '", name, "' from ", path_, ": ", stored->refusal);
      Require(first == nullptr || first->tensor == stored->tensor, "the model ties '", name, "' to '", variable.name(),
              "', but they differ in ", path_);
      first = stored;
      found_.insert(stored);
    }
    return first;
  }

 private:
  // Another spelling counts only if it could be no other variable's.
  const io::StoredTensor* FindName(const std::string& name, const std::string& suffix) {
    if (const auto exact = file_.tensors.find(name + suffix); exact != file_.tensors.end()) return &exact->second;
    const std::vector<std::string>& alike = stored_names_[WithoutWrappers(name) + suffix];
    if (alike.empty() || variable_names_[WithoutWrappers(name)].size() > 1) return nullptr;
    Require(alike.size() == 1, path_, " has ", alike, ", each of which could be the variable '", name, "'");
    return &file_.tensors.at(alike[0]);
  }

  std::string path_;
  io::TensorFile file_;
  // Both are by the name without wrappers.
  std::map<std::string, std::set<std::string>> variable_names_;
  std::map<std::string, std::vector<std::string>> stored_names_;
  std::set<const io::StoredTensor*> found_;
};

std::set<std::string> AssignedBy(Program program) {
  std::set<std::string> names;
  for (Op op = program.first(); op; op = op.next()) {
    if (op.is("assign")) names.insert(op.get<std::string>("name"));
  }
  return names;
}

void RequireEnough(StoredVariables& stored, const Module& module, const std::string& path) {
  std::vector<std::string> names;
  for (const auto& entry : stored.file().tensors) names.push_back(entry.first);
  const std::set<std::string> updated = AssignedBy(module.main());
  bool has_any = names.empty() && module.variables().empty();
  for (const Value variable : module.variables()) {
    if (stored.Find(variable) != nullptr) {
      has_any = true;
    } else if (variable.get("trainable", false)) {
      // Release 1.0.0 took an imported scalar parameter for a constant, and so its checkpoints have none.
      if (variable.rank() == 0 && stored.file().metadata.has("tandem.format")) continue;
      Fail(Code::kInvalidArgument, path, " lacks the parameter '", variable.name(), "'",
           core::Suggest(variable.name(), names));
    } else if (variable.get("statistic", false) && !updated.contains(variable.name())) {
      Fail(Code::kInvalidArgument, path, " lacks the running statistic '", variable.name(),
           "', which inference reads; save the buffers too, as state_dict() does");
    }
  }
  Require(has_any, path, " holds none of the model's variables");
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

std::string LoadCheckpoint(const std::string& pattern, const Module& original, const Module& compiled,
                           const Scope& scope) {
  const std::string path = ForRank(pattern, compiled.rank());
  // A pass may have added variables, and a stage of a pipeline has only some.
  Values variables = original.variables();
  std::ranges::copy(compiled.variables(), std::back_inserter(variables));
  StoredVariables all(path, variables);
  RequireEnough(all, IsPerRank(pattern) ? compiled : original, path);
  std::set<std::string> loaded;
  for (const Value variable : compiled.variables()) {
    const io::StoredTensor* own = all.Find(variable, Str("@rank", compiled.rank()));
    const io::StoredTensor* common = all.Find(variable);
    const io::StoredTensor* stored = own != nullptr ? own : common;
    if (stored == nullptr) continue;
    loaded.insert(variable.name());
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
    const bool is_loaded = op->is("assign") && loaded.contains(op->get<std::string>("name"));
    if (is_loaded || (!used && !op->has_effect())) op->Erase();
  }
  // The variables that a pass adds start with its name, and another stage of a pipeline has others of them.
  std::set<std::string> passes;
  const auto first_word = [](const std::string& name) { return name.substr(0, name.find('.')); };
  for (const Value variable : compiled.variables()) passes.insert(first_word(variable.name()));
  for (const Value variable : original.variables()) passes.erase(first_word(variable.name()));
  for (const auto& [name, stored] : all.file().tensors) {
    if (all.was_found(stored) || absl::StrContains(name, "@rank") || passes.contains(first_word(name))) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the tensors in ", path, " that are not variables of the model, such as '",
               name, "'");
    return name;
  }
  return "";
}

std::string FindDiverged(const Module& compiled, const std::vector<Shard>& variables) {
  const std::set<std::string> updated = AssignedBy(compiled.main());
  for (const Shard& shard : variables) {
    if (!IsFloat(shard.tensor.dtype()) || !updated.contains(shard.name)) continue;
    // Other state may rightly be infinite, as a running minimum is at first.
    const bool must_be_finite = compiled.FindVariable(shard.name).get("trainable", false);
    const bool has_diverged = VisitDType(shard.tensor.dtype(), [&](auto zero) {
      const auto* elements = shard.tensor.data<decltype(zero)>();
      return std::any_of(elements, elements + shard.tensor.elements(), [&](auto element) {
        const auto number = static_cast<double>(element);
        return std::isnan(number) || (must_be_finite && std::isinf(number));
      });
    });
    if (has_diverged) return shard.name;
  }
  return "";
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
