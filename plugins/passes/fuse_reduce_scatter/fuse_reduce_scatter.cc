// Merges reduce-scatters into buckets, such as those of the gradients under ZeRO.
//
//   %sa = reduce_scatter(%a) {axis = 0}         %b = exp(%x)
//   %u = neg(%sa)                         =>    %sa, %sb = reduce_scatter(%a, %b) {axes = [0, 1]}
//   %b = exp(%x)                                %u = neg(%sa)
//   %sb = reduce_scatter(%b) {axis = 1}
#include "plugins/passes/common/bucket_size.h"
#include "plugins/passes/common/training_step.h"
#include "tandem/buckets.h"

namespace tandem {
namespace {

void FuseReduceScatters(const PassRun& run) {
  for (const Program program : run.module().programs()) {
    MergeIntoBuckets(program, {.pass = "fuse_reduce_scatter", .op = "reduce_scatter", .max_bytes = MaxBytes(run)});
  }
  if (HasFixedSumOrder(run)) run.ReportNumerics(Numerics::kExact);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_reduce_scatter",
                   .summary = "Merges reduce-scatters into buckets, such as those of the gradients under ZeRO.",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {tandem::MaxBytesOption()},
                   .kind = tandem::PassKind::kCommunication,
                   .before = {"overlap_communication"},
                   .check = tandem::MaxBytes},
                  tandem::FuseReduceScatters);
}
