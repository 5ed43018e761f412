#include "tandem/ops/shape.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

// A rule is offered every op, and says whether it changed the program. This one turns a squeeze into a reshape.
static bool SqueezeToReshape(tandem::Op op) {
  if (!op.is("squeeze")) return false;
  const tandem::Shape shape = op.result().shape();
  if (!tandem::IsKnown(shape)) return false;

  op.ReplaceWith({tandem::Reshape(op.operand(0), shape)});
  return true;
}

TANDEM_PLUGIN(registrar) {
  tandem::PassDefinition pass;
  pass.name = "my_pass";
  pass.summary = "Turns squeezes into reshapes.";
  // "forward" sees the model before gradients, "global" the whole training step, "per-rank" one rank's program.
  pass.stage = "per-rank";
  // A promise that `tandem check` holds the pass to. One that changes the rounding says kReassociates.
  pass.numerics = tandem::Numerics::kExact;
  tandem::AddPass(registrar, pass,
                  [](const tandem::PassRun& run) { tandem::Rewrite(run.module(), {SqueezeToReshape}); });
}
