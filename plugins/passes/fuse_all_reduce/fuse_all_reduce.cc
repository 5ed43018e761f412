// Merges all-reduces into buckets, so that the ranks meet less often.
//
//   %ra = all_reduce(%a)            %b = exp(%x)
//   %u = neg(%ra)           =>      %ra, %rb = all_reduce(%a, %b)
//   %b = exp(%x)                    %u = neg(%ra)
//   %rb = all_reduce(%b)
//
// The fused op reduces each tensor where it lies, so nothing is copied into a bucket. tandem/buckets.h says how the
// ranks come to find the same buckets.
#include "plugins/passes/common/bucket_size.h"
#include "plugins/passes/common/training_step.h"
#include "tandem/buckets.h"

namespace tandem {
namespace {

void FuseAllReduces(const PassRun& run) {
  for (const Program program : run.module().programs()) {
    MergeIntoBuckets(program, {.pass = "fuse_all_reduce", .op = "all_reduce", .max_bytes = MaxBytes(run)});
  }
  if (HasFixedSumOrder(run)) run.ReportNumerics(Numerics::kExact);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_all_reduce",
                   .summary = "Merges all-reduces into buckets, so that the ranks meet less often.",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {tandem::MaxBytesOption()},
                   .kind = tandem::PassKind::kCommunication,
                   .recommended_for = {"cpu", "cuda"},
                   .check = tandem::MaxBytes},
                  tandem::FuseAllReduces);
}
