// Takes a module through the stages, running each stage's required passes and the user's.
#ifndef CORE_COMPILER_PASS_MANAGER_H_
#define CORE_COMPILER_PASS_MANAGER_H_

#include "core/ir/module.h"

namespace tandem::core {

// tandem/compile.h describes both dictionaries. After an error the module is only fit to be dropped.
void CompileInPlace(Module& module, const Attrs& options, const TdmPassObserver* observer = nullptr,
                    Attrs* report = nullptr);

// Makes the last stage run again at the next compilation, for a module whose types have been settled since.
void ReopenLastStage(Module& module);

// Whether the module has been through every stage.
bool IsCompiled(const Module& module);

}  // namespace tandem::core

#endif  // CORE_COMPILER_PASS_MANAGER_H_
