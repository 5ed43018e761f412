#include "core/ir/misspelling.h"

#include <algorithm>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "core/ir/type_inference.h"

namespace tandem::core {
namespace {

using Names = std::set<std::string, std::less<>>;

// While a type rule is watched: its op's attributes, and the names that it has asked for.
thread_local const AttrTable* watched = nullptr;
thread_local Names* asked = nullptr;

Names MeaningfulAttrs(const Op& op) {
  Names names = {"device", "forward", "loc", "role", "scope", "shard", "stream"};
  if (op.communicates()) names.insert("ring_id");
  if (op.kind() == OpKind::kInput) names.insert({"default", "dim_names"});
  watched = &op.attrs();
  asked = &names;
  const absl::Cleanup unwatch = [] { watched = nullptr; };
  InferTypes(op);
  return names;
}

std::string Simplified(std::string_view name) {
  std::string simple = absl::AsciiStrToLower(name);
  std::erase(simple, '_');
  return simple;
}

// Apart from case and underscores: one letter is wrong, missing, extra or swapped with the next, or it is cut short.
bool IsSlipFor(std::string_view written, std::string_view meant) {
  constexpr size_t kShortestAbbreviation = 3;
  const std::string texts[] = {Simplified(written), Simplified(meant)};
  const size_t common = std::ranges::mismatch(texts[0], texts[1]).in1 - texts[0].begin();
  const std::string_view a = std::string_view(texts[0]).substr(common);
  const std::string_view b = std::string_view(texts[1]).substr(common);
  if (a.empty()) return b.size() <= 1 || common >= kShortestAbbreviation;
  if (b.empty()) return a.size() == 1;
  return a.substr(1) == b.substr(1) || a.substr(1) == b || a == b.substr(1) ||
         (a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2));
}

class Proofreader {
 public:
  void Read(const Module& module) {
    Check(module.attrs(), {"groups", "meshes", "per_rank", "pipeline", "rank", "seed", "stage", "world_size"},
          "the module");
    for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
      if (!IsFirstOfItsKind("variable", variable->attrs())) continue;
      Check(variable->attrs(), {"global_shape", "offsets", "shard", "stored_shape", "trainable"},
            Str("the variable '", variable->name(), "'"));
    }
    for (const int which : kBothPrograms) {
      for (const Op* op = module.program(which).first(); op != nullptr; op = op->next()) Read(*op);
    }
  }

 private:
  void Read(const Op& op) {
    if (IsFirstOfItsKind(op.name(), op.attrs())) Check(op.attrs(), MeaningfulAttrs(op), Str(op));
    for (const Value* result : op.results()) {
      if (!IsFirstOfItsKind("%", result->attrs())) continue;
      Check(result->attrs(), {"global_shape", "offsets", "shard"}, Str("a result of ", op));
    }
    for (const auto& [name, value] : op.attrs().entries()) {
      if (value.kind() == Attr::Kind::kProgram) Read(*Module::From(value.c().as.module));
    }
  }

  // So a slip that was copied is reported once, and few type rules run again.
  bool IsFirstOfItsKind(std::string kind, const AttrTable& attrs) {
    if (attrs.entries().empty()) return false;
    for (const auto& [name, value] : attrs.entries()) kind.append(1, '\0').append(name);
    return seen_.insert(std::move(kind)).second;
  }

  static void Check(const AttrTable& attrs, const Names& meaningful, const std::string& holder) {
    for (const Attrs::Entry& entry : attrs.entries()) {
      if (meaningful.contains(entry.first)) continue;
      const auto meant = std::ranges::find_if(meaningful, [&](const std::string& name) {
        return IsSlipFor(entry.first, name) && !attrs.has(name.c_str());
      });
      if (meant == meaningful.end()) continue;
      TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the attribute '", entry.first, "' of ", holder, "; did you mean '", *meant,
                 "'?");
    }
  }

  Names seen_;
};

}  // namespace

void WarnOfMisspeltAttrs(const Module& module) { Proofreader().Read(module); }

void NoteLookUp(const AttrTable& attrs, const char* name) {
  if (&attrs == watched) asked->emplace(name);
}

}  // namespace tandem::core
