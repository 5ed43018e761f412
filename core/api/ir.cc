// Modules, programs, ops, values and attributes.
#include "core/api/table.h"
#include "core/format/format.h"
#include "core/ir/transform.h"
#include "core/ir/unknown_attrs.h"
#include "core/ir/verifier.h"

namespace tandem::core {
namespace {

// clang-format off
Module* In(const TdmModule* handle) { return Module::From(handle); }
Program* In(TdmProgram* handle) { return reinterpret_cast<Program*>(handle); }
Op* In(const TdmOp* handle) { return reinterpret_cast<Op*>(const_cast<TdmOp*>(handle)); }
Value* In(const TdmValue* handle) { return reinterpret_cast<Value*>(const_cast<TdmValue*>(handle)); }
AttrTable* In(const TdmAttrs* handle) { return reinterpret_cast<AttrTable*>(const_cast<TdmAttrs*>(handle)); }
TdmProgram* Out(Program* program) { return reinterpret_cast<TdmProgram*>(program); }
TdmOp* Out(Op* op) { return reinterpret_cast<TdmOp*>(op); }
TdmValue* Out(Value* value) { return reinterpret_cast<TdmValue*>(value); }
TdmAttrs* Out(AttrTable& attrs) { return reinterpret_cast<TdmAttrs*>(&attrs); }
// clang-format on

TdmValue* At(const std::vector<Value*>& values, int32_t index) {
  return index >= 0 && index < std::ssize(values) ? Out(values[index]) : nullptr;
}

void AddAttrFunctions(TdmApi& api) {
  api.attrs_get = [](const TdmAttrs* attrs, const char* name) {
    NoteLookUp(*In(attrs), name);
    for (const Attrs::Entry& entry : In(attrs)->entries()) {
      if (entry.first == name) return entry.second.c();
    }
    return TdmAttr{};
  };
  api.attrs_set = [](TdmAttrs* attrs, const char* name, TdmAttr value) {
    return CatchErrors([&] { In(attrs)->set(name, Attr::FromC(value)); });
  };
  api.attrs_count = [](const TdmAttrs* attrs) { return static_cast<int32_t>(In(attrs)->entries().size()); };
  api.attrs_at = [](const TdmAttrs* attrs, int32_t index) {
    const Attrs& entries = In(attrs)->entries();
    if (index < 0 || static_cast<size_t>(index) >= entries.size()) return TdmNamedAttr{"", {}};
    return TdmNamedAttr{entries.begin()[index].first.c_str(), entries.begin()[index].second.c()};
  };
}

void AddModuleFunctions(TdmApi& api) {
  api.module_create = [] { return Module::Create().release()->handle(); };
  api.module_owner = [](TdmModule* module) -> TdmOwner* { return In(module); };
  api.module_clone = [](const TdmModule* module, TdmModule** clone) {
    return CatchErrors([&] { *clone = Clone(*In(module)).release()->handle(); });
  };
  api.module_parse = [](const char* bytes, size_t count, const char* source_name, TdmModule** module) {
    return CatchErrors([&] {
      const std::string_view content(bytes, count);
      *module = (LooksBinary(content) ? ParseBinary : ParseText)(content, source_name).release()->handle();
    });
  };
  api.module_print = [](const TdmModule* module, int32_t format, TdmAttr* bytes) {
    return CatchErrors(
        [&] { *bytes = Attr((format == TDM_FORMAT_BINARY ? PrintBinary : PrintText)(*In(module))).Detach(); });
  };
  api.module_verify = [](TdmModule* module) { return CatchErrors([&] { Verify(*In(module)); }); };
  api.module_attrs = [](TdmModule* module) { return Out(In(module)->attrs()); };
  api.module_program = [](TdmModule* module, int32_t which) { return Out(&In(module)->program(which)); };

  api.variable_add = [](TdmModule* module, const char* name, TdmType type, TdmValue** variable) {
    return CatchErrors([&] { *variable = Out(In(module)->AddVariable(name, Type::FromC(type))); });
  };
  api.variable_find = [](TdmModule* module, const char* name) { return Out(In(module)->FindVariable(name)); };
  api.variable_erase = [](TdmModule* module, const char* name) { In(module)->EraseVariable(name); };
  api.variable_next = [](TdmModule* module, TdmValue* previous) { return Out(In(module)->NextVariable(In(previous))); };
}

void AddProgramFunctions(TdmApi& api) {
  api.program_module = [](TdmProgram* program) { return In(program)->module()->handle(); };
  api.program_next = [](TdmProgram* program, TdmOp* previous) {
    Op* op = previous == nullptr ? In(program)->first() : In(previous)->next();
    while (op != nullptr && op->erased()) op = op->next();
    return Out(op);
  };
  api.program_find_value = [](TdmProgram* program, const char* name) { return Out(In(program)->FindValue(name)); };
  api.cursor_push = [](TdmProgram* program, TdmOp* before, TdmOp* origin) {
    return CatchErrors([&] { In(program)->PushCursor(In(before), In(origin)); });
  };
  api.cursor_pop = [](TdmProgram* program) { In(program)->PopCursor(); };
  api.cursor_position = [](TdmProgram* program) { return Out(In(program)->cursor().before); };
  api.cursor_attrs = [](TdmProgram* program) { return Out(In(program)->cursor().attrs); };
  api.program_observe = [](TdmProgram* program, TdmError* (*observer)(void*, TdmOp*), void* data) {
    In(program)->set_observer({observer, data});
  };
}

TdmError* CreateOp(TdmProgram* program, const char* name, TdmValue* const* operands, int32_t operand_count,
                   TdmAttr attrs, const TdmType* result_types, int32_t result_count, const char* file, int32_t line,
                   TdmOp** op) {
  return CatchErrors([&] {
    std::vector<Value*> values(operand_count);
    for (int i = 0; i < operand_count; ++i) values[i] = In(operands[i]);
    OpRequest request{name, values};
    if (attrs.kind != TDM_ATTR_NONE) request.attrs = Attr::FromC(attrs).AsDict();
    if (file != nullptr && !request.attrs.has("loc") && !In(program)->cursor().attrs.has("loc")) {
      request.attrs.set("loc", Str(file, ":", line));
    }
    if (result_count >= 0) request.result_types.emplace();
    for (int i = 0; i < result_count; ++i) request.result_types->push_back(Type::FromC(result_types[i]));
    *op = Out(In(program)->Create(std::move(request)));
  });
}

void AddOpFunctions(TdmApi& api) {
  api.op_create = CreateOp;
  api.op_erase = [](TdmOp* op) { return CatchErrors([&] { In(op)->Erase(); }); };
  api.op_is_erased = [](const TdmOp* op) -> int32_t { return In(op)->erased(); };
  api.op_move_before = [](TdmOp* op, TdmOp* before) { return CatchErrors([&] { In(op)->MoveBefore(In(before)); }); };
  api.op_name = [](const TdmOp* op) { return In(op)->name().c_str(); };
  api.op_flags = [](const TdmOp* op) { return In(op)->flags(); };
  api.op_program = [](const TdmOp* op) { return Out(In(op)->program()); };
  api.op_attrs = [](TdmOp* op) { return Out(In(op)->attrs()); };
  api.op_operand_count = [](const TdmOp* op) { return static_cast<int32_t>(In(op)->operands().size()); };
  api.op_result_count = [](const TdmOp* op) { return static_cast<int32_t>(In(op)->results().size()); };
  api.op_operand = [](const TdmOp* op, int32_t index) { return At(In(op)->operands(), index); };
  api.op_result = [](const TdmOp* op, int32_t index) { return At(In(op)->results(), index); };
  api.op_set_operand = [](TdmOp* op, int32_t index, TdmValue* value) {
    return CatchErrors([&] { In(op)->set_operand(index, In(value)); });
  };
}

void AddValueFunctions(TdmApi& api) {
  api.value_type = [](const TdmValue* value) { return In(value)->type().c(); };
  api.value_set_type = [](TdmValue* value, TdmType type) {
    return CatchErrors([&] { In(value)->set_type(Type::FromC(type)); });
  };
  api.value_name = [](const TdmValue* value) { return In(value)->name().c_str(); };
  api.value_set_name = [](TdmValue* value, const char* name) {
    return CatchErrors([&] { In(value)->set_name(name); });
  };
  api.value_attrs = [](TdmValue* value) { return Out(In(value)->attrs()); };
  api.value_producer = [](const TdmValue* value) { return Out(In(value)->producer()); };
  api.value_use_count = [](const TdmValue* value) { return static_cast<int32_t>(In(value)->uses().size()); };
  api.value_user = [](const TdmValue* value, int32_t index) {
    const std::vector<Value::Use>& uses = In(value)->uses();
    return index >= 0 && index < std::ssize(uses) ? Out(uses[index].op) : nullptr;
  };
  api.value_replace = [](TdmValue* value, TdmValue* replacement) {
    return CatchErrors([&] { In(value)->ReplaceWith(In(replacement)); });
  };
}

}  // namespace

void AddIrFunctions(TdmApi& api) {
  AddAttrFunctions(api);
  AddModuleFunctions(api);
  AddProgramFunctions(api);
  AddOpFunctions(api);
  AddValueFunctions(api);
}

}  // namespace tandem::core
