// What the suites for the CPU and for other devices share.
#ifndef TESTING_CONFORMANCE_OPS_RUN_CASE_H_
#define TESTING_CONFORMANCE_OPS_RUN_CASE_H_

#include <ostream>
#include <vector>

#include "tandem/executor.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {

inline void PrintTo(const OpCase& op_case, std::ostream* out) { *out << op_case.name; }

// Runs the startup program, and then gives the case's results.
std::vector<Tensor> RunOutputs(const BuiltCase& built, const Executor& executor);

// Each gives a value equal to `x`, in memory that the planner lays out differently from a feed's.
Value AsTemporary(Value x);
Value AsSlice(Value x);
Value AsTransposed(Value x);

// The case with `relay` on its inputs. Its results become temporaries too, so they may be views or overwrite operands.
OpCase Relaid(OpCase op_case, Value (*relay)(Value));

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_OPS_RUN_CASE_H_
