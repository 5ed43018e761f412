#include "core/ir/transform.h"

#include <algorithm>

namespace tandem::core {
namespace {

void CopyAttrs(const AttrTable& source, AttrTable& destination) {
  for (const auto& [name, value] : source.entries()) destination.set(name, value);
}

}  // namespace

ModulePtr CloneDeclarations(const Module& module) {
  ModulePtr clone = Module::Create();
  CopyAttrs(module.attrs(), clone->attrs());
  for (const Value* variable = nullptr; (variable = module.NextVariable(variable)) != nullptr;) {
    CopyAttrs(variable->attrs(), clone->AddVariable(variable->name(), variable->type())->attrs());
  }
  return clone;
}

Op* CloneOp(const Op& op, std::span<Value* const> operands, Program& destination) {
  std::vector<Type> types;
  std::vector<std::string> names;
  for (const Value* result : op.results()) {
    types.push_back(result->type());
    names.push_back(result->name());
  }
  Op* clone = destination.Create({op.name(), operands, op.attrs().entries(), std::move(types), names});
  clone->set_text_location(op.location());
  for (size_t i = 0; i < names.size(); ++i) CopyAttrs(op.results()[i]->attrs(), clone->results()[i]->attrs());
  return clone;
}

void CloneProgram(const Program& source, Program& destination) {
  std::vector<Value*> copies(source.value_capacity());
  std::vector<Value*> operands;
  for (const Op* op = source.first(); op != nullptr; op = op->next()) {
    operands.clear();
    for (const Value* operand : op->operands()) {
      Require(copies[operand->serial()] != nullptr, *op, " uses %", operand->name(), " before that is defined");
      operands.push_back(copies[operand->serial()]);
    }
    const Op* clone = CloneOp(*op, operands, destination);
    for (size_t i = 0; i < op->results().size(); ++i) copies[op->results()[i]->serial()] = clone->results()[i];
  }
}

ModulePtr Clone(const Module& module) {
  ModulePtr clone = CloneDeclarations(module);
  for (const int which : kBothPrograms) CloneProgram(module.program(which), clone->program(which));
  if (module.valid_at() == module.edits()) clone->MarkValid();
  return clone;
}

void EraseDeadOps(Program& program, const std::function<bool(const Op&)>& eligible) {
  for (Op* op = program.last(); op != nullptr; op = op->previous()) {
    const bool used = std::any_of(op->results().begin(), op->results().end(),
                                  [](const Value* result) { return !result->uses().empty(); });
    if (!used && !op->has_effect() && (!eligible || eligible(*op))) op->Erase();
  }
}

}  // namespace tandem::core
