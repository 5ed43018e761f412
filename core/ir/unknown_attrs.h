// Finds the attributes that mean nothing where they stand, and so would be ignored in silence.
#ifndef CORE_IR_UNKNOWN_ATTRS_H_
#define CORE_IR_UNKNOWN_ATTRS_H_

#include <string>
#include <vector>

#include "core/ir/module.h"

namespace tandem::core {

struct UnknownAttr {
  // Names the attribute and what has it, and suggests those that it could have.
  std::string message;
  // The op of the module's own programs that has it, or in whose sub-program it is. Otherwise it is null.
  const Op* op;
};

// Gives one of each kind. A name with a namespace, such as "acme.mark", is never unknown, and nor is an attribute of an
// op that has a namespace. Ops declare no attributes, so an op's are those that its type rule asks for. The module must
// be valid.
std::vector<UnknownAttr> FindUnknownAttrs(const Module& module);

// To be called whenever a plugin asks for an attribute.
void NoteLookUp(const AttrTable& attrs, const char* name);

}  // namespace tandem::core

#endif  // CORE_IR_UNKNOWN_ATTRS_H_
