#include "core/ir/type_inference.h"

#include <algorithm>

#include "core/base/context.h"

namespace tandem::core {
namespace {

std::vector<Type> DeclaredTypes(const Op& op) {
  std::vector<Type> types;
  for (const Value* result : op.results()) types.push_back(result->type());
  return types;
}

std::vector<Type> InferStructural(const Op& op) {
  const size_t operand_count = op.kind() == OpKind::kOutput || op.kind() == OpKind::kAssign ? 1 : 0;
  Require(op.operands().size() == operand_count, "expected ", operand_count, " operands");
  if (op.kind() == OpKind::kConstant) return {op.attrs().get<Tensor>("value").type()};

  const std::string symbol = op.symbol();
  Require(!symbol.empty() && symbol.find('\0') == std::string::npos, "the name is empty or holds a NUL character");
  if (op.kind() == OpKind::kOutput) return {};
  if (op.kind() == OpKind::kInput) {
    Require(op.results().size() == 1, "an input needs a type, as in `: f32[4]`");
    const Type& type = op.results()[0]->type();
    if (op.attrs().has("default")) {
      Require(op.attrs().get<Tensor>("default").dtype() == type.dtype, "the default is not of type ", type);
    }
    const auto names = op.attrs().get<std::vector<std::string>>("dim_names", {});
    Require(names.empty() || names.size() == type.shape.size(), "'dim_names' needs a name for each dimension");
    return {type};
  }
  const Type& declared = op.program()->module()->GetVariable(symbol)->type();
  if (op.kind() == OpKind::kRead) return {declared};
  Require(Compatible(op.operands()[0]->type(), declared), "the variable has type ", declared);
  return {};
}

}  // namespace

TypeCollector::TypeCollector()
    : TdmTypeSink{[](TdmTypeSink* self, TdmType type) {
        static_cast<TypeCollector*>(self)->types.push_back(Type::FromC(type));
      }} {}

std::vector<Type> InferTypes(const Op& op) {
  return InContext([&] { return op.operands().empty() ? Str(op) : Str(op, ", on ", DescribeTypes(op.operands())); },
                   [&] {
                     if (op.kind() != OpKind::kPlugin) return InferStructural(op);
                     TypeCollector collector;
                     ThrowIfError(op.definition()->infer(op.definition()->data, op.handle(), &collector));
                     for (const Type& type : collector.types) type.Validate();
                     const bool resolved = op.definition()->resolve != nullptr && op.attrs().get("resolved", false);
                     return resolved ? DeclaredTypes(op) : std::move(collector.types);
                   });
}

void PropagateTypes(Program& program) {
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    std::vector<Type> types = InferTypes(*op);
    Require(types.size() == op->results().size(), *op, " now has ", types.size(), " results");
    for (size_t i = 0; i < types.size(); ++i) {
      const Shape& declared = op->results()[i]->type().shape;
      for (size_t axis = 0; declared.size() == types[i].shape.size() && axis < declared.size(); ++axis) {
        if (types[i].shape[axis] == kUnknownDim) types[i].shape[axis] = declared[axis];
      }
      op->results()[i]->set_type(std::move(types[i]));
    }
  }
}

bool HasKnownTypes(const std::vector<Value*>& values) {
  return std::all_of(values.begin(), values.end(), [](const Value* value) { return IsKnown(value->type().shape); });
}

std::string DescribeTypes(const std::vector<Value*>& values) {
  constexpr size_t kMostShown = 8;
  std::string text;
  for (size_t i = 0; i < std::min(values.size(), kMostShown); ++i) text += Str(i > 0 ? ", " : "", values[i]->type());
  return Str("(", text, values.size() > kMostShown ? ", ...)" : ")");
}

}  // namespace tandem::core
