#include "tandem/ops/elementwise.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

using tandem::Pattern;

// a2 * (a1 * x + b1) + b2  becomes  (a2 * a1) * x + (a2 * b1 + b2).
static bool FoldScales(tandem::Op outer) {
  tandem::Value x;
  tandem::Op inner;
  if (!Matches(outer, Pattern("scale", {Pattern("scale", {&x}).Capture(&inner).UsedOnce()}))) return false;

  const double factor = outer.get("scale", 1.0);
  outer.ReplaceWith(
      {tandem::Scale(x, factor * inner.get("scale", 1.0), factor * inner.get("bias", 0.0) + outer.get("bias", 0.0))});
  return true;
}

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {"example.fold_scales", "Merges chains of scale ops.", "forward", tandem::Numerics::kReassociates},
                  [](const tandem::PassRun& run) { tandem::Rewrite(run.module(), {FoldScales}); });
}
