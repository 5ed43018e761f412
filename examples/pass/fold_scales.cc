#include "tandem/tandem.h"

// a2 * (a1 * x + b1) + b2  becomes  (a2 * a1) * x + (a2 * b1 + b2).
static void FoldScales(const tandem::PassRun& run) {
  for (const tandem::Op outer : run.module().main().ops()) {
    if (!outer.is("scale")) continue;
    const tandem::Op inner = outer.operand(0).producer();
    if (!inner.is("scale") || inner.result().use_count() != 1) continue;

    const double factor = outer.get("scale", 1.0);
    const tandem::InsertBefore cursor(outer);
    outer.ReplaceWith({tandem::Scale(inner.operand(0), factor * inner.get("scale", 1.0),
                                     factor * inner.get("bias", 0.0) + outer.get("bias", 0.0))});
    inner.Erase();
  }
}

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {"example.fold_scales", "Merges chains of scale ops.", "forward", tandem::Numerics::kReassociates},
                  FoldScales);
}
