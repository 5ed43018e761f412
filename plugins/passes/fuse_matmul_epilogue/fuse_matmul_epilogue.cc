// Has a product apply the elementwise ops that follow it to each of its tiles, while that is still in the cache.
//
//   %p = matmul(%x, %w)
//   %s = add(%p, %bias)       =>    %y = fused_matmul(%x, %w, %bias) {body = program {...}}
//   %y = gelu(%s)
//
// The CPU sums and rounds as it did before. Another device's library may choose another algorithm for the fused op.
#include "plugins/passes/fusion/regions.h"
#include "tandem/device.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

void FuseEpilogues(const PassRun& run) {
  for (const Region& region : FindRegions(run.module().main(), [](Op op) { return op.is("matmul"); })) {
    if (region.head) FuseRegion(region, "fused_matmul");
  }
  const auto* device = FindEntry<TdmDevice>(TDM_INTERFACE_DEVICE, run.device());
  if (device != nullptr && RunsHostKernels(*device)) run.ReportNumerics(Numerics::kExact);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_matmul_epilogue",
                   .summary = "Has each product apply the elementwise ops that follow it.",
                   .numerics = tandem::Numerics::kReassociates,
                   .kind = tandem::PassKind::kFusion,
                   .before = {"fuse_elementwise"},
                   .recommended_for = {"cpu", "cuda"}},
                  tandem::FuseEpilogues);
}
