// The IR itself. The C API's handles are these objects.
#ifndef CORE_IR_MODULE_H_
#define CORE_IR_MODULE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tandem/attr.h"

namespace tandem::core {

inline constexpr int64_t kMaxOps = 10'000'000;
inline constexpr int kMaxNesting = 64;

void RequireFewOps(int64_t count);
void RequireNoNul(std::string_view name);

class Module;
class Op;
class Program;

// The attributes of one thing in a module. Changes count as edits of the module.
class AttrTable : public AttrReader<AttrTable> {
 public:
  // `edits` is null for attributes that are not part of the module's meaning.
  explicit AttrTable(uint64_t* edits, Attrs entries = {}) : entries_(std::move(entries)), edits_(edits) { NoteEdit(); }

  Attr attr(std::string_view name) const { return entries_.attr(name); }
  const Attrs& entries() const { return entries_; }
  void set(std::string_view name, Attr value);

  // Counts an edit of the thing that has these attributes.
  void NoteEdit() {
    if (edits_ != nullptr) edited_at_ = ++*edits_;
  }
  // The module's count of edits when that thing was made or last edited.
  uint64_t edited_at() const { return edited_at_; }

 private:
  Attrs entries_;
  uint64_t* edits_;
  uint64_t edited_at_ = 0;
};

// An op's result or, with no producer, a variable.
class Value {
 public:
  struct Use {
    Op* op;
    int operand;
  };

  Value(Module* module, Op* producer, Type type);

  const Type& type() const { return type_; }
  void set_type(Type type);
  const std::string& name() const { return name_; }
  // "" gives it a fresh number.
  void set_name(std::string_view name);
  Op* producer() const { return producer_; }
  AttrTable& attrs() { return attrs_; }
  const AttrTable& attrs() const { return attrs_; }
  const std::vector<Use>& uses() const { return uses_; }
  // Dense within its program, and larger for younger values.
  int64_t serial() const { return serial_; }

  // See TdmApi::value_replace.
  void ReplaceWith(Value* replacement);

 private:
  friend class Module;
  friend class Op;
  friend class Program;

  Module* module_;
  Op* producer_;
  Type type_;
  std::string name_;
  AttrTable attrs_;
  std::vector<Use> uses_;
  int64_t serial_ = 0;
};

// The ops that are the IR's own structure, and all the others.
enum class OpKind : uint8_t { kInput, kOutput, kRead, kAssign, kConstant, kPlugin };

class Op {
 public:
  Op(Program* program, std::string_view name, Attrs attrs);

  const std::string& name() const { return name_; }
  OpKind kind() const { return kind_; }
  // Null unless the kind is kPlugin.
  const TdmOpDefinition* definition() const { return definition_; }
  uint32_t flags() const;
  bool communicates() const { return (flags() & TDM_OP_COMMUNICATES) != 0; }
  bool has_effect() const { return (flags() & (TDM_OP_COMMUNICATES | TDM_OP_HAS_EFFECT)) != 0; }
  // The input, output or variable that a structural op names.
  std::string symbol() const { return attrs_.get<std::string>("name"); }

  // Its `loc` or, failing that, the line of text that it was read from, which is not stored. May be none.
  Attr location() const;
  void set_text_location(Attr location) { text_location_ = std::move(location); }

  Program* program() const { return program_; }
  Op* next() const { return next_; }
  Op* previous() const { return previous_; }
  bool erased() const { return erased_; }
  AttrTable& attrs() { return attrs_; }
  const AttrTable& attrs() const { return attrs_; }
  const std::vector<Value*>& operands() const { return operands_; }
  const std::vector<Value*>& results() const { return results_; }

  void set_operand(int index, Value* value);
  // A null `position` is the end.
  void MoveBefore(Op* position);
  void Erase();

  TdmOp* handle() const { return reinterpret_cast<TdmOp*>(const_cast<Op*>(this)); }

 private:
  friend class Program;

  void AddUse(int index);
  void DropUse(int index);

  Program* program_;
  std::string name_;
  OpKind kind_ = OpKind::kPlugin;
  bool erased_ = false;
  const TdmOpDefinition* definition_ = nullptr;
  Op* previous_ = nullptr;
  Op* next_ = nullptr;
  std::vector<Value*> operands_;
  // For each operand, where its Use is in the value's list, so that dropping it takes constant time.
  std::vector<int> use_positions_;
  std::vector<Value*> results_;
  Attr text_location_;
  AttrTable attrs_;
};

// For messages: "matmul %12 in block0/mlp at model.cc:40".
std::string ToString(const Op& op);

struct OpRequest {
  std::string_view name;
  std::span<Value* const> operands = {};
  Attrs attrs = {};
  // If absent, the op's type rule gives them.
  std::optional<std::vector<Type>> result_types = {};
  // If empty, the results get numbers.
  std::span<const std::string> result_names = {};
};

class Program {
 public:
  struct Cursor {
    Op* before;
    AttrTable attrs;
  };
  struct Observer {
    TdmError* (*notify)(void* data, TdmOp* op) = nullptr;
    void* data = nullptr;
  };

  explicit Program(Module* module);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  Module* module() const { return module_; }
  Op* first() const { return first_; }
  Op* last() const { return last_; }
  // Above every value's serial.
  int64_t value_capacity() const { return static_cast<int64_t>(values_.size()); }
  Value* FindValue(std::string_view name) const;

  // Inserts at the cursor.
  Op* Create(OpRequest request);

  Cursor& cursor() { return cursors_.back(); }
  void PushCursor(Op* before, const Op* origin);
  void PopCursor();
  void set_observer(Observer observer) { observer_ = observer; }

 private:
  friend class Op;
  friend class Value;

  void RequireOwn(const Value* value) const;
  void RequireOwn(const Op* op) const;
  void AddResults(Op* op, OpRequest& request);
  void Link(Op* op, Op* before);
  void Unlink(Op* op);
  void Name(Value* value, std::string_view name);

  Module* module_;
  // Erased ops and their results stay here, so that stale handles give errors instead of crashes.
  std::deque<Op> ops_;
  std::deque<Value> values_;
  Op* first_ = nullptr;
  Op* last_ = nullptr;
  int64_t op_count_ = 0;
  absl::flat_hash_map<std::string_view, Value*> values_by_name_;
  int64_t next_number_ = 0;
  std::deque<Cursor> cursors_;
  Observer observer_;
};

struct ReleaseModule {
  void operator()(Module* module) const;
};
// One reference.
using ModulePtr = std::unique_ptr<Module, ReleaseModule>;

class Module final : public internal::Counted {
 public:
  static ModulePtr Create() { return ModulePtr(new Module); }

  Program& program(int which) { return which == TDM_STARTUP ? startup_ : main_; }
  const Program& program(int which) const { return which == TDM_STARTUP ? startup_ : main_; }
  Program& main() { return main_; }
  AttrTable& attrs() { return attrs_; }
  const AttrTable& attrs() const { return attrs_; }

  Value* AddVariable(std::string_view name, Type type);
  Value* FindVariable(std::string_view name) const;
  // Throws NotFound, with the nearest names.
  Value* GetVariable(std::string_view name) const;
  void EraseVariable(std::string_view name);
  // In the order of declaration. Null starts the walk and ends it.
  Value* NextVariable(const Value* previous) const;

  // The pair of these changes whenever the module does, and is never another module's.
  uint64_t id() const { return id_; }
  uint64_t edits() const { return edits_; }
  // The count of edits at which it was last known to be valid; 0 if never.
  uint64_t valid_at() const { return valid_at_; }
  void MarkValid() { valid_at_ = edits_; }

  TdmModule* handle() const { return reinterpret_cast<TdmModule*>(const_cast<Module*>(this)); }
  static Module* From(const TdmModule* handle) { return reinterpret_cast<Module*>(const_cast<TdmModule*>(handle)); }
  // As a sub-program attribute.
  Attr ToAttr();

 private:
  friend class Op;
  friend class Program;
  friend class Value;

  Module();

  uint64_t id_;
  uint64_t edits_ = 0;
  uint64_t valid_at_ = 0;
  AttrTable attrs_{&edits_};
  std::vector<std::unique_ptr<Value>> variables_;
  absl::flat_hash_map<std::string_view, Value*> variables_by_name_;
  Program startup_{this};
  Program main_{this};
};

inline constexpr int kBothPrograms[] = {TDM_STARTUP, TDM_MAIN};
inline const char* ProgramName(int which) { return which == TDM_STARTUP ? "startup" : "main"; }

}  // namespace tandem::core

#endif  // CORE_IR_MODULE_H_
