// Scoped control over where new ops go and what they are tagged with. Guards nest.
#ifndef TANDEM_GUARDS_H_
#define TANDEM_GUARDS_H_

#include <string>

#include "tandem/ir.h"

namespace tandem {

// Puts new ops before `position` (null: at the end). They inherit the source location, scope, role and placement of
// `origin` (null: of the ops that were being built).
class CursorGuard {
 public:
  CursorGuard(Program program, Op position, Op origin) : program_(program.c()) {
    ThrowIfError(Api().cursor_push(program_, position.c_or_null(), origin.c_or_null()));
  }
  CursorGuard(const CursorGuard&) = delete;
  CursorGuard& operator=(const CursorGuard&) = delete;
  ~CursorGuard() { internal::api_table->cursor_pop(program_); }

 private:
  TdmProgram* program_;
};

// For rewrites: new ops go next to `op`, and inherit from it.
struct InsertBefore : CursorGuard {
  explicit InsertBefore(Op op) : CursorGuard(op.program(), op, op) {}
};
struct InsertAfter : CursorGuard {
  explicit InsertAfter(Op op) : CursorGuard(op.program(), op.next(), op) {}
};

// Gives new ops an attribute.
struct AttrGuard : CursorGuard {
  AttrGuard(Program program, const char* name, const Attr& value)
      : CursorGuard(program, Op(Api().cursor_position(program.c())), Op()) {
    program.set(name, value);
  }
};

// Appends a name to the scope path of new ops, as in "block3/mlp".
struct ScopeGuard : AttrGuard {
  ScopeGuard(Program program, const std::string& name)
      : AttrGuard(program, "scope", program.has("scope") ? program.get<std::string>("scope") + "/" + name : name) {}
};

// Places new ops: "cpu" is the host, and "gpu" or "gpu:0" is the device of the run.
struct DeviceGuard : AttrGuard {
  DeviceGuard(Program program, const std::string& device) : AttrGuard(program, "device", device) {}
};

// Puts new ops on a stream of their device. 0 is the default.
struct StreamGuard : AttrGuard {
  StreamGuard(Program program, int stream) : AttrGuard(program, "stream", stream) {}
};

}  // namespace tandem

#endif  // TANDEM_GUARDS_H_
