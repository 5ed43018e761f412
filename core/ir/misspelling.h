// Unknown attributes are kept, so a misspelt one would be ignored in silence. This finds those that look like a slip.
#ifndef CORE_IR_MISSPELLING_H_
#define CORE_IR_MISSPELLING_H_

#include "core/ir/module.h"

namespace tandem::core {

// Warns of each attribute that has no meaning where it stands, but nearly the name of an absent one that has. Ops
// declare no attributes, so an op's are those that its type rule asks for. The module must be valid.
void WarnOfMisspeltAttrs(const Module& module);

// To be called whenever a plugin asks for an attribute.
void NoteLookUp(const AttrTable& attrs, const char* name);

}  // namespace tandem::core

#endif  // CORE_IR_MISSPELLING_H_
