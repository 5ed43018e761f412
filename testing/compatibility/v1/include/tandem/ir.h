// Handles to the IR. Module shares ownership; the others borrow from their module, and copy like pointers.
#ifndef TANDEM_IR_H_
#define TANDEM_IR_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tandem/attr.h"

namespace tandem {

class Module;
class Op;
class Program;

// As a default argument, the place of the call.
struct Location {
  const char* file = nullptr;
  int line = 0;
  static Location Here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) { return {file, line}; }
};

namespace internal {

// A nullable handle to something that has attributes.
template <class Self, class Raw, TdmAttrs* (*TdmApi::*kGetAttrs)(Raw*)>
class Handle : public AttrReader<Self> {
 public:
  Handle() = default;
  explicit Handle(Raw* raw) : raw_(raw) {}

  explicit operator bool() const { return raw_ != nullptr; }
  Raw* c() const {
    Require(raw_ != nullptr, "a null handle to the IR was used");
    return raw_;
  }
  Raw* c_or_null() const { return raw_; }

  // None if absent.
  Attr attr(const char* name) const { return Attr::FromC(Api().attrs_get(table(), name)); }
  // Setting none removes the attribute.
  void set(const char* name, const Attr& value) const { ThrowIfError(Api().attrs_set(table(), name, value.c())); }
  Attrs attrs() const {
    std::vector<Attrs::Entry> entries;
    for (int32_t i = 0, count = Api().attrs_count(table()); i < count; ++i) {
      const TdmNamedAttr entry = Api().attrs_at(table(), i);
      entries.emplace_back(entry.name, Attr::FromC(entry.value));
    }
    return Attrs(std::move(entries));
  }

  // Whether both are the same object.
  friend bool operator==(const Self& a, const Self& b) { return a.c_or_null() == b.c_or_null(); }
  friend bool operator!=(const Self& a, const Self& b) { return !(a == b); }

 private:
  TdmAttrs* table() const { return (Api().*kGetAttrs)(c()); }

  Raw* raw_ = nullptr;
};

}  // namespace internal

// A result of an op, or a variable's declaration.
class Value : public internal::Handle<Value, TdmValue, &TdmApi::value_attrs> {
 public:
  using Handle::Handle;

  Type type() const { return Type::FromC(Api().value_type(c())); }
  DType dtype() const { return static_cast<DType>(Api().value_type(c()).dtype); }
  Shape shape() const { return type().shape; }
  int rank() const { return Api().value_type(c()).rank; }
  // A negative axis counts from the end.
  int64_t dim(int axis) const { return Api().value_type(c()).dims[NormalizeAxis(axis, rank())]; }
  void set_type(const Type& type) const { ThrowIfError(Api().value_set_type(c(), type.c())); }

  // Its identity: unique in its program, and a number unless someone named it.
  std::string name() const { return Api().value_name(c()); }
  // "" gives it a fresh number.
  Value Named(const std::string& name) const {
    ThrowIfError(Api().value_set_name(c(), name.c_str()));
    return *this;
  }

  // Null for a variable.
  Op producer() const;
  Program program() const;
  int use_count() const { return Api().value_use_count(c()); }
  // An op appears once for each of its operands that is this value.
  std::vector<Op> users() const;

  // Claims that `replacement` is equal, and moves the uses to it, apart from those by its own producer. If it is newer
  // and unnamed, it takes over this value's name and the attributes that it lacks.
  void ReplaceWith(Value replacement) const { ThrowIfError(Api().value_replace(c(), replacement.c())); }
};

using Values = std::vector<Value>;

class Op : public internal::Handle<Op, TdmOp, &TdmApi::op_attrs> {
 public:
  using Handle::Handle;

  std::string_view name() const { return Api().op_name(c()); }
  // False for a null op.
  bool is(std::string_view op_name) const { return *this && name() == op_name; }
  bool communicates() const { return (Api().op_flags(c()) & TDM_OP_COMMUNICATES) != 0; }
  // Whether it must run even if nothing uses its results. Communication, `output` and `assign` must.
  bool has_effect() const { return (Api().op_flags(c()) & (TDM_OP_COMMUNICATES | TDM_OP_HAS_EFFECT)) != 0; }
  bool is_elementwise() const { return (Api().op_flags(c()) & TDM_OP_ELEMENTWISE) != 0; }
  Program program() const;
  // Null after the last op.
  Op next() const { return Op(Api().program_next(Api().op_program(c()), c())); }

  int operand_count() const { return Api().op_operand_count(c()); }
  int result_count() const { return Api().op_result_count(c()); }
  Value operand(int index) const { return Present(Api().op_operand(c(), index), "operand", index); }
  Value result(int index = 0) const { return Present(Api().op_result(c(), index), "result", index); }
  Values operands() const { return Collect(operand_count(), Api().op_operand); }
  Values results() const { return Collect(result_count(), Api().op_result); }
  void set_operand(int index, Value value) const { ThrowIfError(Api().op_set_operand(c(), index, value.c())); }

  // A null `position` is the end of the program.
  void MoveBefore(Op position) const { ThrowIfError(Api().op_move_before(c(), position.c_or_null())); }
  // The results must have no uses.
  void Erase() const { ThrowIfError(Api().op_erase(c())); }
  bool is_erased() const { return Api().op_is_erased(c()) != 0; }
  // Replaces each result, and erases the op.
  void ReplaceWith(const Values& replacements) const {
    Require(static_cast<int>(replacements.size()) == result_count(), name(), " has ", result_count(),
            " results, but got ", replacements.size(), " replacements");
    for (int i = 0; i < result_count(); ++i) result(i).ReplaceWith(replacements[i]);
    Erase();
  }

 private:
  Value Present(TdmValue* value, const char* role, int index) const {
    if (value == nullptr) Fail(Code::kInvalidArgument, name(), " has no ", role, " ", index);
    return Value(value);
  }
  Values Collect(int count, TdmValue* (*at)(const TdmOp*, int32_t)) const {
    Values values;
    values.reserve(count);
    for (int i = 0; i < count; ++i) values.emplace_back(at(c(), i));
    return values;
  }
};

// A straight line of ops. New ops go in at its cursor, which is at the end unless a guard (tandem/guards.h) moves it.
// The attributes of this handle are the cursor's: every new op takes them.
class Program : public internal::Handle<Program, TdmProgram, &TdmApi::cursor_attrs> {
 public:
  using Handle::Handle;

  Module module() const;
  // A snapshot, so the program may change during a loop over it.
  std::vector<Op> ops() const {
    std::vector<Op> all;
    for (Op op = first(); op; op = op.next()) all.push_back(op);
    return all;
  }
  Op first() const { return Op(Api().program_next(c(), nullptr)); }
  // Null if no value has this name.
  Value Find(const std::string& name) const { return Value(Api().program_find_value(c(), name.c_str())); }

  // The op's type rule checks it, and gives its result types.
  Op Create(std::string_view name, const Values& operands, Attrs attrs = {}, Location at = Location::Here()) const {
    return Create(name, operands, std::move(attrs), nullptr, -1, at);
  }
  // Nothing is checked until the module is verified.
  Op CreateTyped(std::string_view name, const Values& operands, Attrs attrs, const std::vector<Type>& result_types,
                 Location at = Location::Here()) const {
    std::vector<TdmType> types;
    types.reserve(result_types.size());
    for (const Type& type : result_types) types.push_back(type.c());
    return Create(name, operands, std::move(attrs), types.data(), static_cast<int32_t>(types.size()), at);
  }

  Value Input(const std::string& name, const Type& type, Location at = Location::Here()) const {
    return CreateTyped("input", {}, {{"name", name}}, {type}, at).result().Named(name);
  }
  void Output(const std::string& name, Value value, Location at = Location::Here()) const {
    Create("output", {value}, {{"name", name}}, at);
  }
  Value Constant(Tensor tensor, Location at = Location::Here()) const {
    return Create("constant", {}, {{"value", std::move(tensor)}}, at).result();
  }
  // A variable's value on entry to the program. The first call makes a `read` op, and names its result after the
  // variable; later calls return the value of that name.
  Value Read(const std::string& variable, Location at = Location::Here()) const {
    const Value known = Find(variable);
    return known ? known : Create("read", {}, {{"name", variable}}, at).result().Named(variable);
  }
  // Sets a variable when the program ends. At most once for each variable.
  void Assign(const std::string& variable, Value value, Location at = Location::Here()) const {
    Create("assign", {value}, {{"name", variable}}, at);
  }

 private:
  Op Create(std::string_view name, const Values& operands, Attrs attrs, const TdmType* types, int32_t type_count,
            Location at) const {
    std::vector<TdmValue*> raw;
    raw.reserve(operands.size());
    for (const Value operand : operands) raw.push_back(operand.c());
    const Attr dictionary = attrs.empty() ? Attr() : Attr(std::move(attrs));
    TdmOp* op = nullptr;
    ThrowIfError(Api().op_create(c(), std::string(name).c_str(), raw.data(), static_cast<int32_t>(raw.size()),
                                 dictionary.c(), types, type_count, at.file, at.line, &op));
    return Op(op);
  }
};

// A startup program, which runs once, a main program, which runs every step, and the variables that they share.
// docs/ir.md lists the attributes that have a meaning.
class Module : public internal::Handle<Module, TdmModule, &TdmApi::module_attrs> {
 public:
  // An empty module.
  Module() : Module(Adopt(Api().module_create())) {}
  explicit Module(TdmModule* shared) : Handle(shared), owner_(internal::Reference::Share(Api().module_owner(shared))) {}
  static Module Adopt(TdmModule* owned) {
    const auto reference = internal::Reference::Adopt(Api().module_owner(owned));
    return Module(owned);
  }

  // Reads the text or the binary form. `source_name` is for error messages.
  static Module Parse(std::string_view bytes, const std::string& source_name = "<text>") {
    TdmModule* parsed = nullptr;
    ThrowIfError(Api().module_parse(bytes.data(), bytes.size(), source_name.c_str(), &parsed));
    return Adopt(parsed);
  }
  std::string ToText() const { return Print(TDM_FORMAT_TEXT); }
  std::string ToBinary() const { return Print(TDM_FORMAT_BINARY); }

  Module Clone() const {
    TdmModule* clone = nullptr;
    ThrowIfError(Api().module_clone(c(), &clone));
    return Adopt(clone);
  }
  void Verify() const { ThrowIfError(Api().module_verify(c())); }

  Program startup() const { return Program(Api().module_program(c(), TDM_STARTUP)); }
  Program main() const { return Program(Api().module_program(c(), TDM_MAIN)); }
  std::vector<Program> programs() const { return {startup(), main()}; }

  Value AddVariable(const std::string& name, const Type& type) const {
    TdmValue* variable = nullptr;
    ThrowIfError(Api().variable_add(c(), name.c_str(), type.c(), &variable));
    return Value(variable);
  }
  // Null if there is none.
  Value FindVariable(const std::string& name) const { return Value(Api().variable_find(c(), name.c_str())); }
  void EraseVariable(const std::string& name) const { Api().variable_erase(c(), name.c_str()); }
  Values variables() const {
    Values all;
    for (TdmValue* at = nullptr; (at = Api().variable_next(c(), at)) != nullptr;) all.emplace_back(at);
    return all;
  }

  // The rank that the module is compiled, or written, for.
  int rank() const { return get<int>("rank", 0); }
  int world_size() const { return get<int>("world_size", 1); }

  // The `ring_id` of the group of these ranks, in this order, which is added if it is new. All ranks must add their
  // groups in one order.
  int AddGroup(const std::vector<int>& ranks) const {
    if (has("world_size") && ranks == Group(0)) return 0;
    auto groups = get<std::vector<std::vector<int>>>("groups", {});
    for (size_t i = 0; i < groups.size(); ++i) {
      if (groups[i] == ranks) return static_cast<int>(i) + 1;
    }
    groups.push_back(ranks);
    set("groups", groups);
    return static_cast<int>(groups.size());
  }
  // Group 0 is the world.
  std::vector<int> Group(int ring_id) const {
    if (ring_id == 0) {
      std::vector<int> world(world_size());
      for (size_t i = 0; i < world.size(); ++i) world[i] = static_cast<int>(i);
      return world;
    }
    const TdmAttr groups = Api().attrs_get(Api().module_attrs(c()), "groups");
    Require(groups.kind == TDM_ATTR_LIST && ring_id > 0 && ring_id <= groups.count, "no group has the ring_id ",
            ring_id, "; declare it, or use 0 for all ranks");
    return Attr::FromC(groups.as.items[ring_id - 1]).As<std::vector<int>>();
  }

  // As an attribute, the main program is an isolated body, such as a fused region's. It must not change afterwards.
  Attr ToAttr() const {
    TdmAttr body{};
    body.kind = TDM_ATTR_PROGRAM;
    body.as.module = c();
    return Attr::FromC(body);
  }
  static Module FromAttr(const Attr& attr) {
    Require(attr.kind() == Attr::Kind::kProgram, "expected a program, but got ", Attr::KindName(attr.kind()));
    return Module(attr.c().as.module);
  }

 private:
  std::string Print(int32_t format) const {
    TdmAttr bytes{};
    ThrowIfError(Api().module_print(c(), format, &bytes));
    return Attr::Adopt(bytes).AsString();
  }

  internal::Reference owner_;
};

inline Op Value::producer() const { return Op(Api().value_producer(c())); }
inline Program Value::program() const {
  const Op op = producer();
  if (!op) Fail(Code::kInvalidArgument, "'", name(), "' is a variable's declaration; Read it to get a value");
  return op.program();
}
inline std::vector<Op> Value::users() const {
  std::vector<Op> all;
  for (int i = 0, count = use_count(); i < count; ++i) all.emplace_back(Api().value_user(c(), i));
  return all;
}
inline Program Op::program() const { return Program(Api().op_program(c())); }
inline Module Program::module() const { return Module(Api().program_module(c())); }

// For messages: "matmul %12 at model.cc:40".
inline std::string ToString(Op op) {
  std::string text(op.name());
  if (op.result_count() > 0) text += " %" + op.result().name();
  if (op.has("loc")) text += " at " + op.get<std::string>("loc");
  return text;
}

}  // namespace tandem

template <>
struct std::hash<tandem::Value> {
  size_t operator()(tandem::Value value) const noexcept { return std::hash<void*>()(value.c_or_null()); }
};

template <>
struct std::hash<tandem::Op> {
  size_t operator()(tandem::Op op) const noexcept { return std::hash<void*>()(op.c_or_null()); }
};

#endif  // TANDEM_IR_H_
