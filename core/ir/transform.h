// Copying and pruning programs.
#ifndef CORE_IR_TRANSFORM_H_
#define CORE_IR_TRANSFORM_H_

#include <functional>
#include <span>

#include "core/ir/module.h"

namespace tandem::core {

// A module with the attributes and variables of `module`, and empty programs.
ModulePtr CloneDeclarations(const Module& module);
// Appends a copy of `op`, with its results' names and attributes, to another program.
Op* CloneOp(const Op& op, std::span<Value* const> operands, Program& destination);
void CloneProgram(const Program& source, Program& destination);
ModulePtr Clone(const Module& module);

// Erases the ops that no effect needs, among those for which `eligible` holds (null: all).
void EraseDeadOps(Program& program, const std::function<bool(const Op&)>& eligible = nullptr);

}  // namespace tandem::core

#endif  // CORE_IR_TRANSFORM_H_
