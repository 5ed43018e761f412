// Has a product apply the elementwise ops that follow it to each of its tiles, while that is still in the cache.
//
//   %p = matmul(%x, %w)
//   %s = add(%p, %bias)       =>    %y = fused_matmul(%x, %w, %bias) {body = program {...}}
//   %y = gelu(%s)
//
// It fuses only as many ops as the device's kernel takes, and leaves the rest to fuse_elementwise.
//
// The CPU sums and rounds as it did before. Another device's library may choose another algorithm for the fused op.
#include <algorithm>

#include "plugins/passes/fusion/regions.h"
#include "tandem/device.h"
#include "tandem/pass.h"

namespace tandem {
namespace {

// The first few of the region's ops that follow from its product. A library's epilogues are no longer than that.
Region NearestOps(const Region& region) {
  constexpr size_t kMostOps = 8;
  Region nearest{region.head, {}};
  const auto follows = [&](Value operand) {
    return operand.producer() == region.head || std::ranges::count(nearest.ops, operand.producer()) > 0;
  };
  for (const Op op : region.ops) {
    if (nearest.ops.size() < kMostOps && std::ranges::any_of(op.operands(), follows)) nearest.ops.push_back(op);
  }
  return nearest;
}

void FuseAsFarAsAccepted(const Region& region, const std::string& device) {
  const auto fuse = [&](const Region& part) {
    return FuseRegion(part, "fused_matmul", [&](Op fused) { return HasKernel(fused, device); });
  };
  if (fuse(region)) return;
  Region part = NearestOps(region);
  while (!part.ops.empty() && !fuse(part)) part.ops.pop_back();
}

void FuseEpilogues(const PassRun& run) {
  for (const Region& region : FindRegions(run.module().main(), [](Op op) { return op.is("matmul"); })) {
    if (region.head) FuseAsFarAsAccepted(region, run.device());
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
