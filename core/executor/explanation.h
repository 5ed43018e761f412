// What a step would launch on a device, found by planning it and running nothing.
#ifndef CORE_EXECUTOR_EXPLANATION_H_
#define CORE_EXECUTOR_EXPLANATION_H_

#include "core/ir/module.h"

namespace tandem::core {

// Compiles `module` to the end, and plans its main program. tandem/explain.h describes the result.
Attrs ExplainInPlace(Module& module, const Attrs& compile_options);

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_EXPLANATION_H_
