#include "core/ir/unknown_attrs.h"

#include <algorithm>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "core/ir/type_inference.h"

namespace tandem::core {
namespace {

using Names = std::set<std::string, std::less<>>;

// While a type rule is watched, these are its op's attributes, and the names that it has asked for.
thread_local const AttrTable* watched = nullptr;
thread_local Names* asked = nullptr;

bool HasNamespace(std::string_view name) { return absl::StrContains(name, '.'); }

Names AttrsOfEveryOp() {
  return {"device",  "forward", "global_shape", "impl_idx", "impl_type", "loc",
          "offsets", "reason",  "resolved",     "role",     "scope",     "stream"};
}

Names OwnAttrs(const Op& op) {
  if (op.kind() == OpKind::kInput) return {"default", "dim_names", "fixed", "name"};
  if (op.kind() == OpKind::kConstant) return {"value"};
  if (op.kind() != OpKind::kPlugin) return {"name"};
  Names names;
  if (op.communicates()) names.insert("ring_id");
  watched = &op.attrs();
  asked = &names;
  const absl::Cleanup unwatch = [] { watched = nullptr; };
  InferTypes(op);
  return names;
}

class Finder {
 public:
  // `outer` is the op whose sub-program the module is, if any.
  void Read(const Module& module, const Op* outer) {
    Check(module.attrs(),
          {"config", "free_dims", "groups", "holds_for_any_weights", "longest_slice_bound", "meshes", "per_rank",
           "pipeline", "random_keys", "rank", "seed", "source_ops", "stage", "world_size"},
          {}, "the module", outer);
    for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
      if (!IsFirstOfItsKind("variable", variable->attrs())) continue;
      Check(variable->attrs(),
            {"aliases", "global_shape", "offsets", "shard", "statistic", "stored_shape", "trainable"},
            {"annotated", "counts_skipped_steps"}, Str("the variable '", variable->name(), "'"), outer);
    }
    for (const int which : kBothPrograms) {
      for (const Op* op = module.program(which).first(); op != nullptr; op = op->next()) {
        Read(*op, outer == nullptr ? op : outer);
      }
    }
  }

  std::vector<UnknownAttr> found;

 private:
  void Read(const Op& op, const Op* outermost) {
    if (!HasNamespace(op.name()) && IsFirstOfItsKind(op.name(), op.attrs())) {
      Check(op.attrs(), OwnAttrs(op), AttrsOfEveryOp(), Str(op), outermost);
    }
    for (const Value* result : op.results()) {
      if (!IsFirstOfItsKind("%", result->attrs())) continue;
      Check(result->attrs(), {"global_shape", "offsets", "shard"}, {"annotated"}, Str("a result of ", op), outermost);
    }
    for (const auto& [name, value] : op.attrs().entries()) {
      if (value.kind() == Attr::Kind::kProgram) Read(*Module::From(value.c().as.module), outermost);
    }
  }

  // So an attribute that was copied is reported once, and few type rules run again.
  bool IsFirstOfItsKind(std::string kind, const AttrTable& attrs) {
    if (attrs.entries().empty()) return false;
    for (const auto& [name, value] : attrs.entries()) kind.append(1, '\0').append(name);
    return seen_.insert(std::move(kind)).second;
  }

  // The message lists the `own` attributes, and leaves out the `common` ones.
  void Check(const AttrTable& attrs, const Names& own, const Names& common, const std::string& holder, const Op* op) {
    for (const auto& [name, value] : attrs.entries()) {
      if (HasNamespace(name) || own.contains(name) || common.contains(name)) continue;
      const std::string known = own.empty() ? "none of its own" : absl::StrJoin(own, ", ");
      found.push_back({Str(holder, " has no attribute '", name, "'; it takes ", known,
                           ". An attribute of your own needs a namespace, as in 'acme.", name, "'"),
                       op});
    }
  }

  Names seen_;
};

}  // namespace

std::vector<UnknownAttr> FindUnknownAttrs(const Module& module) {
  Finder finder;
  finder.Read(module, nullptr);
  return std::move(finder.found);
}

void NoteLookUp(const AttrTable& attrs, const char* name) {
  if (&attrs == watched) asked->emplace(name);
}

}  // namespace tandem::core
