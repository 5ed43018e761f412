#include "core/ir/verifier.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "core/base/context.h"
#include "core/ir/type_inference.h"
#include "tandem/sharding.h"

namespace tandem::core {
namespace {

constexpr int kMaxRanks = 65536;

void VerifyModule(const Module& module, int depth, const Op** culprit);

void VerifyAxisNames(const AxisNames& names) {
  for (const std::string& name : names) {
    Require(name.find('\0') == std::string::npos, "a name cannot hold a NUL character");
  }
}

bool IsName(const TdmAttr& attr) {
  return attr.kind == TDM_ATTR_STRING && std::memchr(attr.as.string, '\0', attr.count) == nullptr;
}

bool IsListOf(const TdmAttr& attr, bool (*is_item)(const TdmAttr&)) {
  return attr.kind == TDM_ATTR_LIST && std::all_of(attr.as.items, attr.as.items + attr.count, is_item);
}

bool IsNames(const TdmAttr& attr) { return IsListOf(attr, IsName); }

// Every value of a partitioned program has a sharding, so this allocates nothing unless it has to say what is wrong.
void VerifySharding(const TdmAttr& attr) {
  const TdmAttr* parts = attr.as.items;
  if (attr.count == 4 && IsName(parts[0]) && parts[0].count > 0 && IsListOf(parts[1], IsNames) && IsNames(parts[2]) &&
      IsName(parts[3])) {
    return;
  }
  Require(!Sharding::FromAttr(Attr::FromC(attr)).mesh.empty(), "a sharding needs a mesh");
  Fail(Code::kInvalidArgument, "a name cannot hold a NUL character");
}

void VerifyNesting(const TdmAttr& attr, int depth) {
  const bool nests = attr.kind == TDM_ATTR_LIST || attr.kind == TDM_ATTR_DICT || attr.kind == TDM_ATTR_PROGRAM;
  Require(!nests || depth < kMaxNesting, "attributes nest more than ", kMaxNesting, " levels deep");
  if (attr.kind == TDM_ATTR_LIST) {
    for (int64_t i = 0; i < attr.count; ++i) VerifyNesting(attr.as.items[i], depth + 1);
  } else if (attr.kind == TDM_ATTR_DICT) {
    for (int64_t i = 0; i < attr.count; ++i) VerifyNesting(attr.as.entries[i].value, depth + 1);
  } else if (attr.kind == TDM_ATTR_SHARDING) {
    VerifySharding(attr);
  } else if (attr.kind == TDM_ATTR_PROGRAM) {
    VerifyModule(*Module::From(attr.as.module), depth + 1, nullptr);
  }
}

void VerifyNesting(const AttrTable& attrs, int depth) {
  RequireFew(attrs.entries().size(), "attributes on one thing");
  for (const auto& entry : attrs.entries()) VerifyNesting(entry.second.c(), depth);
}

void VerifyRanks(std::vector<int> ranks) {
  std::sort(ranks.begin(), ranks.end());
  Require(!ranks.empty(), "it has no ranks");
  Require(ranks.front() >= 0 && ranks.back() < kMaxRanks, "ranks go from 0 to ", kMaxRanks - 1);
  const auto twice = std::adjacent_find(ranks.begin(), ranks.end());
  if (twice != ranks.end()) Fail(Code::kInvalidArgument, "it lists rank ", *twice, " twice");
}

void VerifyMesh(const Attrs& mesh) {
  auto axes = mesh.get<std::vector<std::string>>("axes");
  const auto sizes = mesh.get<Shape>("sizes");
  const auto ranks = mesh.get<std::vector<int>>("ranks");
  VerifyRanks(ranks);
  RequireFew(axes.size(), "axes");
  VerifyAxisNames(axes);
  Require(axes.size() == sizes.size(), "it needs one size for each axis");
  for (const int64_t size : sizes) Require(size > 0, "an axis needs a positive size, not ", size);
  Require(ElementCount(sizes) == static_cast<int64_t>(ranks.size()), "its axes make ", ElementCount(sizes),
          " places, but it lists ", ranks.size(), " ranks");
  std::sort(axes.begin(), axes.end());
  const auto twice = std::adjacent_find(axes.begin(), axes.end());
  if (twice != axes.end()) Fail(Code::kInvalidArgument, "it has two axes called '", *twice, "'");
}

void VerifyModuleAttrs(const AttrTable& attrs) {
  RequireFew(attrs.get<Attrs>("meshes", {}).size(), "meshes");
  for (const Attrs::Entry& mesh : attrs.get<Attrs>("meshes", {})) {
    Require(!mesh.first.empty(), "a mesh needs a name");
    InContext([&] { return Str("mesh @", mesh.first); }, [&] { VerifyMesh(mesh.second.AsDict()); });
  }
  int ring_id = 0;
  for (const auto& group : attrs.get<std::vector<std::vector<int>>>("groups", {})) {
    ++ring_id;
    InContext([&] { return Str("group ", ring_id); }, [&] { VerifyRanks(group); });
  }
  const int world_size = attrs.get("world_size", kMaxRanks);
  const int rank = attrs.get("rank", 0);
  Require(world_size > 0 && world_size <= kMaxRanks, "'world_size' must be from 1 to ", kMaxRanks);
  Require(rank >= 0 && rank < world_size, "there is no rank ", rank, " among ", world_size);
  attrs.get<std::string>("stage", "");
  attrs.get<int64_t>("seed", 0);
  attrs.get("per_rank", false);
}

void VerifyValue(const Value& value, int depth) {
  const AttrTable& attrs = value.attrs();
  if (attrs.entries().empty()) return;
  VerifyNesting(attrs, depth);
  const Attr shard = attrs.attr("shard");
  if (!shard.is_none() && shard.kind() != Attr::Kind::kSharding) attrs.get<Sharding>("shard");
  if (!attrs.has("global_shape") && !attrs.has("offsets")) return;
  const Type whole{value.type().dtype, attrs.get<Shape>("global_shape")};
  whole.Validate();
  const auto offsets = attrs.get<Shape>("offsets");
  const Shape& shape = value.type().shape;
  bool inside = whole.shape.size() == shape.size() && offsets.size() == shape.size();
  for (size_t i = 0; inside && i < shape.size(); ++i)
    inside = offsets[i] >= 0 && offsets[i] <= whole.shape[i] - shape[i];
  Require(inside, "a shard of shape ", shape, " at ", offsets, " does not lie inside ", whole.shape);
}

class ProgramVerifier {
 public:
  ProgramVerifier(const Program& program, int depth)
      : defined_(program.value_capacity()),
        group_count_(program.module()->attrs().attr("groups").c().count),
        depth_(depth),
        module_(*program.module()) {}

  void Check(const Op& op) {
    InContext([&] { return Str(op); }, [&] { CheckStructure(op); });
    for (const Value* result : op.results()) defined_[result->serial()] = true;
    if (IsAsWhenValid(op)) return;
    InContext([&] { return Str(op); }, [&] { CheckAttrs(op); });
    const std::vector<Type> types = InferTypes(op);
    Require(types.size() == op.results().size(), op, " has ", op.results().size(), " results, but should have ",
            types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const Value& result = *op.results()[i];
      Require(Compatible(types[i], result.type()), op, ": %", result.name(), " has type ", result.type(),
              ", but should have type ", types[i]);
      InContext([&] { return Str("%", result.name()); }, [&] { VerifyValue(result, depth_); });
    }
  }

 private:
  // Whether nothing that its type rule reads has been edited since the module was valid.
  bool IsAsWhenValid(const Op& op) const {
    const auto is_old = [&](const auto* thing) { return thing->attrs().edited_at() <= module_.valid_at(); };
    return op.kind() == OpKind::kPlugin && is_old(&module_) && is_old(&op) &&
           std::ranges::all_of(op.operands(), is_old) && std::ranges::all_of(op.results(), is_old);
  }

  void CheckStructure(const Op& op) {
    for (const Value* operand : op.operands()) {
      Require(defined_[operand->serial()], "it uses %", operand->name(), " before that is defined");
    }
    if (op.kind() == OpKind::kInput || op.kind() == OpKind::kOutput || op.kind() == OpKind::kAssign) {
      Require(symbols_.emplace(op.kind(), op.symbol()).second, "the program has another ", op.name(), " of that name");
    }
  }

  void CheckAttrs(const Op& op) const {
    const AttrTable& attrs = op.attrs();
    VerifyNesting(attrs, depth_);
    for (const auto& [name, value] : attrs.entries()) {
      if (name == "loc" || name == "scope" || name == "role" || name == "forward" || name == "device") {
        Require(value.kind() == Attr::Kind::kString, "'", name, "' must be a string");
      }
      if (name == "stream") Require(attrs.get<int>("stream") >= 0, "'stream' cannot be negative");
      Require(name != "shard", "'shard' belongs on a result, not on the op");
    }
    if (op.communicates()) {
      const int ring_id = attrs.get("ring_id", 0);
      Require(ring_id >= 0 && ring_id <= group_count_, "no group has the ring_id ", ring_id);
    }
  }

  std::vector<bool> defined_;
  absl::flat_hash_set<std::pair<OpKind, std::string>> symbols_;
  int64_t group_count_;
  int depth_;
  const Module& module_;
};

void VerifyModule(const Module& module, int depth, const Op** culprit) {
  VerifyNesting(module.attrs(), depth);
  VerifyModuleAttrs(module.attrs());
  for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
    InContext([&] { return Str("variable '", variable->name(), "'"); },
              [&] {
                VerifyValue(*variable, depth);
                Require(IsKnown(variable->type().shape), "it needs known dimensions");
                const auto whole = variable->attrs().get<Shape>("global_shape", variable->type().shape);
                const Type stored{variable->type().dtype, variable->attrs().get<Shape>("stored_shape", whole)};
                stored.Validate();
                Require(stored.elements() == ElementCount(whole), "its stored_shape ", stored.shape,
                        " does not have the elements of ", whole);
              });
  }
  for (const int which : kBothPrograms) {
    ProgramVerifier verifier(module.program(which), depth);
    for (const Op* op = module.program(which).first(); op != nullptr; op = op->next()) {
      if (culprit != nullptr) *culprit = op;
      verifier.Check(*op);
    }
  }
  if (culprit != nullptr) *culprit = nullptr;
}

}  // namespace

void Verify(const Module& module, const Op** culprit) {
  if (module.valid_at() != module.edits()) VerifyModule(module, 0, culprit);
}

}  // namespace tandem::core
