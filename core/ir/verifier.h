#ifndef CORE_IR_VERIFIER_H_
#define CORE_IR_VERIFIER_H_

#include "core/ir/module.h"

namespace tandem::core {

// Throws at the first thing that breaks the IR's rules or an op's type rule. If that is in an op, `culprit` is set.
// It looks again only at what has changed since Module::valid_at.
void Verify(const Module& module, const Op** culprit = nullptr);

}  // namespace tandem::core

#endif  // CORE_IR_VERIFIER_H_
