// Replaces each op that no kernel accepts by its decomposition, so that a device needs only the primitives.
#include "tandem/op_definition.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// An op that follows a data-dependent shape has to wait until that shape is known.
bool HasKnownShapes(Op op) {
  for (const Values& values : {op.operands(), op.results()}) {
    for (const Value value : values) {
      if (!IsKnown(value.shape())) return false;
    }
  }
  return true;
}

void Decompose(const PassRun& run) {
  const std::string device = run.device();
  for (const Program program : run.module().programs()) {
    DecomposeWhere(program, [&](Op op) { return HasKnownShapes(op) && !HasKernel(op, device); });
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "decompose",
                   .summary = "Replaces ops that have no kernel on their device by simpler ones.",
                   .stage = "plan",
                   .required = true},
                  tandem::Decompose);
}
