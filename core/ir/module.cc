#include "core/ir/module.h"

#include <algorithm>
#include <atomic>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "core/ir/type_inference.h"
#include "core/registry/registry.h"

namespace tandem::core {
namespace {

// The number that an unnamed value goes by, or -1 for a real name.
int64_t NumberOf(std::string_view name) {
  constexpr size_t kMostDigits = 15;
  if (name.empty() || name.size() > kMostDigits) return -1;
  int64_t number = 0;
  for (const char digit : name) {
    if (digit < '0' || digit > '9') return -1;
    number = number * 10 + (digit - '0');
  }
  return number;
}

}  // namespace

void RequireFewOps(int64_t count) {
  if (count > kMaxOps) Fail(Code::kResourceExhausted, "a program has at most ", kMaxOps, " ops");
}

void RequireNoNul(std::string_view name) {
  Require(name.find('\0') == std::string_view::npos, "a name cannot hold a NUL character");
}

void AttrTable::set(std::string_view name, Attr value) {
  if (entries_.attr(name) == value) return;
  entries_.set(name, std::move(value));
  NoteEdit();
}

Value::Value(Module* module, Op* producer, Type type)
    : module_(module), producer_(producer), type_(std::move(type)), attrs_(&module->edits_) {}

void Value::set_type(Type type) {
  if (type == type_) return;
  type.Validate();
  type_ = std::move(type);
  attrs_.NoteEdit();
}

void Value::set_name(std::string_view name) {
  if (name == name_) return;
  Require(producer_ != nullptr, "the variable '", name_, "' cannot be renamed");
  producer_->program()->RequireOwn(this);
  producer_->program()->Name(this, name);
  ++module_->edits_;
}

void Value::ReplaceWith(Value* replacement) {
  Require(producer_ != nullptr, "the variable '", name_, "' cannot be replaced");
  Program& program = *producer_->program();
  program.RequireOwn(this);
  program.RequireOwn(replacement);
  if (replacement == this) return;
  for (const Use& use : std::vector<Use>(uses_)) {
    if (use.op != replacement->producer_) use.op->set_operand(use.operand, replacement);
  }
  if (replacement->serial_ < serial_ || NumberOf(replacement->name_) < 0) return;
  const std::string identity = name_;
  set_name("");
  replacement->set_name(identity);
  for (const auto& [name, value] : attrs_.entries()) {
    if (!replacement->attrs_.has(name.c_str())) replacement->attrs_.set(name, value);
  }
}

Op::Op(Program* program, std::string_view name, Attrs attrs)
    : program_(program), name_(name), attrs_(&program->module()->edits_, std::move(attrs)) {
  constexpr std::string_view kStructural[] = {"input", "output", "read", "assign", "constant"};
  kind_ = static_cast<OpKind>(std::find(std::begin(kStructural), std::end(kStructural), name) - kStructural);
  if (kind_ == OpKind::kPlugin) definition_ = &GetRegistered<TdmOpDefinition>(TDM_INTERFACE_OP, name);
}

uint32_t Op::flags() const {
  if (definition_ != nullptr) return definition_->flags;
  return kind_ == OpKind::kOutput || kind_ == OpKind::kAssign ? TDM_OP_HAS_EFFECT : 0;
}

Attr Op::location() const { return attrs_.has("loc") ? attrs_.attr("loc") : text_location_; }

void Op::AddUse(int index) {
  std::vector<Value::Use>& uses = operands_[index]->uses_;
  use_positions_[index] = static_cast<int>(uses.size());
  uses.push_back({this, index});
}

void Op::DropUse(int index) {
  std::vector<Value::Use>& uses = operands_[index]->uses_;
  const Value::Use moved = uses.back();
  uses[use_positions_[index]] = moved;
  moved.op->use_positions_[moved.operand] = use_positions_[index];
  uses.pop_back();
}

void Op::set_operand(int index, Value* value) {
  program_->RequireOwn(this);
  program_->RequireOwn(value);
  Require(index >= 0 && index < static_cast<int>(operands_.size()), *this, " has no operand ", index);
  if (operands_[index] == value) return;
  DropUse(index);
  operands_[index] = value;
  AddUse(index);
  attrs_.NoteEdit();
}

void Op::MoveBefore(Op* position) {
  program_->RequireOwn(this);
  if (position != nullptr) program_->RequireOwn(position);
  if (position == this || position == next_) return;
  program_->Unlink(this);
  program_->Link(this, position);
}

void Op::Erase() {
  program_->RequireOwn(this);
  for (const Value* result : results_) {
    if (result->uses_.empty()) continue;
    Fail(Code::kFailedPrecondition, "cannot erase ", *this, ": ", *result->uses_[0].op, " still uses it");
  }
  for (int i = 0; i < static_cast<int>(operands_.size()); ++i) DropUse(i);
  for (const Value* result : results_) program_->values_by_name_.erase(result->name_);
  for (Program::Cursor& cursor : program_->cursors_) {
    if (cursor.before == this) cursor.before = next_;
  }
  program_->Unlink(this);
  erased_ = true;
}

std::string ToString(const Op& op) {
  std::string text = op.name();
  const auto append = [&](const char* prefix, const Attr& value, const char* suffix) {
    if (value.kind() == Attr::Kind::kString) text += prefix + value.AsString() + suffix;
  };
  if (op.kind() != OpKind::kPlugin && op.kind() != OpKind::kConstant) {
    append(" '", op.attrs().attr("name"), "'");
  } else if (!op.results().empty()) {
    text += " %" + op.results()[0]->name();
  }
  append(" in ", op.attrs().attr("scope"), "");
  append(" at ", op.location(), "");
  return text;
}

Program::Program(Module* module) : module_(module) { cursors_.push_back({nullptr, AttrTable(nullptr)}); }

Value* Program::FindValue(std::string_view name) const {
  const auto found = values_by_name_.find(name);
  return found == values_by_name_.end() ? nullptr : found->second;
}

void Program::RequireOwn(const Op* op) const {
  Require(op->program_ == this, *op, " is in another program");
  Require(!op->erased_, *op, " has been erased");
}

void Program::RequireOwn(const Value* value) const {
  Require(value != nullptr, "a value is null");
  Require(value->producer_ != nullptr, "'", value->name_, "' is a variable's declaration; read it to get a value");
  RequireOwn(value->producer_);
}

void Program::Name(Value* value, std::string_view name) {
  RequireNoNul(name);
  if (const Value* holder = name.empty() ? nullptr : FindValue(name)) {
    Fail(Code::kAlreadyExists, "the name %", name, " is already taken by ", *holder->producer_);
  }
  std::string chosen(name);
  while (chosen.empty() || (name.empty() && FindValue(chosen) != nullptr)) chosen = std::to_string(next_number_++);
  next_number_ = std::max(next_number_, NumberOf(chosen) + 1);
  if (!value->name_.empty()) values_by_name_.erase(value->name_);
  value->name_ = std::move(chosen);
  values_by_name_.emplace(value->name_, value);
}

void Program::Link(Op* op, Op* before) {
  op->next_ = before;
  op->previous_ = before == nullptr ? last_ : before->previous_;
  (op->previous_ == nullptr ? first_ : op->previous_->next_) = op;
  (before == nullptr ? last_ : before->previous_) = op;
  ++op_count_;
  ++module_->edits_;
}

// The op keeps its own links, so that a walk can go on from an erased op.
void Program::Unlink(Op* op) {
  (op->previous_ == nullptr ? first_ : op->previous_->next_) = op->next_;
  (op->next_ == nullptr ? last_ : op->next_->previous_) = op->previous_;
  --op_count_;
  ++module_->edits_;
}

void Program::AddResults(Op* op, OpRequest& request) {
  std::vector<Type> types = request.result_types ? std::move(*request.result_types) : InferTypes(*op);
  Require(request.result_names.empty() || request.result_names.size() == types.size(), op->name(), " has ",
          types.size(), " results, but ", request.result_names.size(), " are named");
  for (size_t i = 0; i < types.size(); ++i) {
    types[i].Validate();
    Value* value = &values_.emplace_back(module_, op, std::move(types[i]));
    value->serial_ = value_capacity() - 1;
    Name(value, request.result_names.empty() ? std::string_view() : request.result_names[i]);
    op->results_.push_back(value);
  }
}

Op* Program::Create(OpRequest request) {
  RequireFewOps(op_count_ + 1);
  for (const Value* operand : request.operands) {
    InContext([&] { return Str("an operand of ", request.name); }, [&] { RequireOwn(operand); });
  }
  for (const auto& [name, value] : cursor().attrs.entries()) {
    if (!request.attrs.has(name.c_str())) request.attrs.set(name, value);
  }
  Op* op = &ops_.emplace_back(this, request.name, std::move(request.attrs));
  op->operands_.assign(request.operands.begin(), request.operands.end());
  op->use_positions_.resize(op->operands_.size());
  for (int i = 0; i < static_cast<int>(op->operands_.size()); ++i) op->AddUse(i);
  Link(op, cursor().before);
  try {
    AddResults(op, request);
    if (observer_.notify != nullptr) ThrowIfError(observer_.notify(observer_.data, op->handle()));
  } catch (...) {
    op->Erase();
    throw;
  }
  return op;
}

void Program::PushCursor(Op* before, const Op* origin) {
  if (before != nullptr) RequireOwn(before);
  Attrs attrs = origin == nullptr ? cursor().attrs.entries() : Attrs();
  if (origin != nullptr) {
    attrs.set("loc", origin->location());
    for (const char* name : {"scope", "role", "forward", "device", "stream"}) {
      attrs.set(name, origin->attrs().attr(name));
    }
  }
  cursors_.push_back({before, AttrTable(nullptr, std::move(attrs))});
}

void Program::PopCursor() {
  if (cursors_.size() > 1) cursors_.pop_back();
}

void ReleaseModule::operator()(Module* module) const { module->release(module); }

Module::Module() {
  static std::atomic<uint64_t> count = 0;
  id_ = ++count;
}

Value* Module::AddVariable(std::string_view name, Type type) {
  RequireNoNul(name);
  Require(!name.empty(), "a variable needs a name");
  if (FindVariable(name) != nullptr) Fail(Code::kAlreadyExists, "the variable '", name, "' is declared twice");
  type.Validate();
  Require(IsKnown(type.shape), "the variable '", name, "' needs known dimensions, not ", type);
  Value* variable = variables_.emplace_back(std::make_unique<Value>(this, nullptr, std::move(type))).get();
  variable->name_ = name;
  variable->serial_ = static_cast<int64_t>(variables_.size()) - 1;
  variables_by_name_.emplace(variable->name_, variable);
  ++edits_;
  return variable;
}

Value* Module::FindVariable(std::string_view name) const {
  const auto found = variables_by_name_.find(name);
  return found == variables_by_name_.end() ? nullptr : found->second;
}

Value* Module::GetVariable(std::string_view name) const {
  if (Value* variable = FindVariable(name)) return variable;
  std::vector<std::string> names;
  for (const Value* known = NextVariable(nullptr); known != nullptr; known = NextVariable(known)) {
    names.push_back(known->name());
  }
  Fail(Code::kNotFound, "no variable is called '", name, "'", Suggest(name, names));
}

void Module::EraseVariable(std::string_view name) { edits_ += variables_by_name_.erase(name); }

Value* Module::NextVariable(const Value* previous) const {
  for (size_t i = previous == nullptr ? 0 : previous->serial_ + 1; i < variables_.size(); ++i) {
    if (FindVariable(variables_[i]->name_) == variables_[i].get()) return variables_[i].get();
  }
  return nullptr;
}

Attr Module::ToAttr() {
  TdmAttr body{};
  body.kind = TDM_ATTR_PROGRAM;
  body.as.module = handle();
  body.owner = this;
  return Attr::FromC(body);
}

}  // namespace tandem::core
