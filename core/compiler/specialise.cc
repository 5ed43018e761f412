#include "core/compiler/specialise.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "core/base/suggest.h"
#include "core/ir/transform.h"
#include "core/ir/type_inference.h"

namespace tandem::core {
namespace {

[[noreturn]] void UnknownFetch(const Program& program, const std::string& name) {
  std::vector<std::string> known;
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    if (op->kind() == OpKind::kOutput) known.push_back(op->symbol());
    for (const Value* result : op->results()) {
      if (result->name().find_first_not_of("0123456789") != std::string::npos) known.push_back(result->name());
    }
  }
  std::sort(known.begin(), known.end());
  known.erase(std::unique(known.begin(), known.end()), known.end());
  Fail(Code::kInvalidArgument, "cannot fetch '", name, "': the program has no output or value of that name",
       Suggest(name, known));
}

// What a named dimension is bound to, and by which input.
using NamedDims = absl::flat_hash_map<std::string, std::pair<int64_t, std::string>>;

void BindInput(const Op& input, const Shape& fed, NamedDims& named) {
  Value& value = *input.results()[0];
  const Type whole{value.type().dtype, value.attrs().get<Shape>("global_shape", value.type().shape)};
  Require(IsKnown(fed) && (Compatible(fed, value.type().shape) || Compatible(fed, whole.shape)), "the feed '",
          input.symbol(), "' has shape ", fed, ", but the input has type ", whole);
  if (IsKnown(value.type().shape)) return;
  const auto names = input.attrs().get<std::vector<std::string>>("dim_names", {});
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    const auto& [size, binder] = named.try_emplace(names[i], fed[i], input.symbol()).first->second;
    Require(size == fed[i], "the dimension '", names[i], "' is ", size, " in the feed '", binder, "', but ", fed[i],
            " in the feed '", input.symbol(), "'");
  }
  value.set_type({value.type().dtype, fed});
}

void EraseUnboundInputs(Program& program) {
  std::vector<bool> unbound(program.value_capacity());
  const auto is_unbound = [&](const Op& op) {
    if (op.kind() == OpKind::kInput) return !HasKnownTypes(op.results());
    return std::any_of(op.operands().begin(), op.operands().end(),
                       [&](const Value* operand) { return unbound[operand->serial()]; });
  };
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    if (!is_unbound(*op)) continue;
    for (const Value* result : op->results()) unbound[result->serial()] = true;
  }
  EraseDeadOps(program, is_unbound);
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    if (op->kind() != OpKind::kInput || !is_unbound(*op)) continue;
    Fail(Code::kInvalidArgument, "the input '", op->symbol(), "' of type ", op->results()[0]->type(),
         " is not fed, and only a feed can settle its dimensions");
  }
}

}  // namespace

void SetFetches(Program& program, const std::vector<std::string>& fetches) {
  absl::flat_hash_map<std::string, Op*> outputs;
  for (Op* op = program.first(); op != nullptr; op = op->next()) {
    if (op->kind() == OpKind::kOutput) outputs[op->symbol()] = op;
  }
  absl::flat_hash_set<std::string_view> wanted;
  for (const std::string& name : fetches) {
    if (!wanted.insert(name).second || outputs.contains(name)) continue;
    Value* value = program.FindValue(name.starts_with('%') ? name.substr(1) : name);
    if (value == nullptr) UnknownFetch(program, name);
    // At the end, so that it does not hold up an op that a pass moves.
    program.Create({"output", {&value, 1}, {{"name", name}}});
  }
  for (Op* op = program.last(); op != nullptr; op = op->previous()) {
    if (op->kind() == OpKind::kOutput && !wanted.contains(op->symbol())) op->Erase();
  }
}

void BindFeedShapes(Program& program, const Attrs& feed_shapes) {
  NamedDims named;
  bool any_unknown = false;
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    // Not only inputs: a type may depend on the world size, which the module has only now.
    any_unknown |= !HasKnownTypes(op->results());
    if (op->kind() != OpKind::kInput) continue;
    const Attr fed = feed_shapes.attr(op->symbol());
    if (!fed.is_none()) {
      BindInput(*op, fed.As<Shape>(), named);
    } else if (op->attrs().has("default") && !op->results()[0]->attrs().has("global_shape")) {
      BindInput(*op, op->attrs().get<Tensor>("default").shape(), named);
    }
  }
  if (!any_unknown) return;
  EraseUnboundInputs(program);
  PropagateTypes(program);
}

}  // namespace tandem::core
