// Runs connected elementwise ops as one, which reads each operand and writes each result once.
//
//   %s = add(%x, %bias)             %s, %y = fused_elementwise(%x, %bias) {body = program {...}}
//   %y = gelu(%s)             =>    output "s" %s
//   output "s" %s                   output "y" %y
//   output "y" %y
//
// Each step rounds as it did on its own, so the results keep their bits.
#include "plugins/passes/fusion/regions.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

void FuseElementwise(const PassRun& run) {
  for (const Region& region : FindRegions(run.module().main())) {
    if (region.ops.size() > 1) FuseRegion(region, "fused_elementwise");
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_elementwise",
                   .summary = "Runs connected elementwise ops as one.",
                   .kind = tandem::PassKind::kFusion,
                   .recommended_for = {"cpu", "cuda"}},
                  tandem::FuseElementwise);
}
