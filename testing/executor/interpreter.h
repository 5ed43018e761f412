// A plain interpreter that shares no code with the executor or the kernels.
#ifndef TESTING_EXECUTOR_INTERPRETER_H_
#define TESTING_EXECUTOR_INTERPRETER_H_

#include <map>
#include <string>

#include "tandem/ir.h"

namespace tandem::test {

// Runs one step of a RandomProgram on one rank, updates `variables`, and gives every value by its name.
std::map<std::string, Tensor> Interpret(Program program, const Attrs& feeds, Attrs& variables);

}  // namespace tandem::test

#endif  // TESTING_EXECUTOR_INTERPRETER_H_
