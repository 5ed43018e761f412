// What the op builders share.
#ifndef TANDEM_OPS_BUILDER_H_
#define TANDEM_OPS_BUILDER_H_

#include <string_view>
#include <utility>

#include "tandem/ir.h"

namespace tandem {

// A builder's first parameter. It converts from a Value, or a Program, and notes where the call is in the source.
template <class Handle>
struct Located : Handle {
  Located(Handle handle, Location here = Location::Here()) : Handle(handle), at(here) {}
  Location at;
};
using Operand = Located<Value>;
using Target = Located<Program>;

// Builds an op whose operands are `first` and `rest`.
inline Op Build(std::string_view name, Operand first, Values rest = {}, Attrs attrs = {}) {
  rest.insert(rest.begin(), first);
  return first.program().Create(name, rest, std::move(attrs), first.at);
}

// Makes `next` the new state of `value`, which is how an op works "in place" on immutable values: `next` takes over
// the name, and if `value` is a variable's, the variable is assigned `next`.
inline void Rebind(Value& value, Value next) {
  const Program program = value.program();
  const std::string name = value.name();
  value.Named("");
  next.Named(name);
  if (program.module().FindVariable(name)) {
    for (const Op user : value.users()) {
      if (user.is("assign") && user.get<std::string>("name") == name) user.Erase();
    }
    program.Assign(name, next);
  }
  value = next;
}

}  // namespace tandem

#endif  // TANDEM_OPS_BUILDER_H_
