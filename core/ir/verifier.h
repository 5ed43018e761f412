#ifndef CORE_IR_VERIFIER_H_
#define CORE_IR_VERIFIER_H_

#include "core/ir/module.h"

namespace tandem::core {

// Attributes and meshes are looked up one by one, so a module, op or value with a great many would make all slow.
inline void RequireFew(size_t count, const char* things) {
  constexpr size_t kMost = 1024;
  Require(count <= kMost, "there may be at most ", kMost, " ", things, ", not ", count);
}

// Throws at the first thing that breaks the IR's rules or an op's type rule. If that is in an op, `culprit` is set.
// It looks again only at what has changed since Module::valid_at.
void Verify(const Module& module, const Op** culprit = nullptr);

}  // namespace tandem::core

#endif  // CORE_IR_VERIFIER_H_
