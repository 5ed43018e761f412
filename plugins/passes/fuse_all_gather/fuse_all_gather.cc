// Merges all-gathers into buckets, such as those of the weights under ZeRO.
//
//   %a = read "a"                          %a = read "a"
//   %wa = all_gather(%a) {axis = 0}        %b = read "b"
//   %h = matmul(%x, %wa)             =>    %wa, %wb = all_gather(%a, %b) {axes = [0, 1]}
//   %b = read "b"                          %h = matmul(%x, %wa)
//   %wb = all_gather(%b) {axis = 1}
//
// Stored weights are there from the start, so their bucket runs where its first member was, and no layer waits for it.
// Any other bucket, such as one of updated weights, runs where its last member was.
#include <optional>
#include <string>

#include "plugins/passes/common/bucket_size.h"
#include "plugins/passes/common/communication.h"
#include "tandem/buckets.h"

namespace tandem {
namespace {

bool CanPrefetch(Op gather) {
  return !TextsDiffer(gather.program().module()) && std::ranges::all_of(gather.operands(), IsStored);
}

// ZeRO gathers a weight again for the backward ops, so as not to keep it. One bucket of both would undo that.
std::optional<std::string> KeyOfPrefetch(Op gather) {
  if (!CanPrefetch(gather)) return std::nullopt;
  return gather.get<std::string>("role", "");
}

std::optional<std::string> KeyOfOther(Op gather) {
  if (CanPrefetch(gather)) return std::nullopt;
  return "";
}

void FuseAllGathers(const PassRun& run) {
  for (const Program program : run.module().programs()) {
    MergeIntoBuckets(program, {"fuse_all_gather", "all_gather", MaxBytes(run), BucketPlace::kFirst, KeyOfPrefetch});
    MergeIntoBuckets(program, {"fuse_all_gather", "all_gather", MaxBytes(run), BucketPlace::kLast, KeyOfOther});
  }
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_all_gather",
                   .summary = "Merges all-gathers into buckets, such as those of the weights under ZeRO.",
                   .options = {tandem::MaxBytesOption()},
                   .kind = tandem::PassKind::kCommunication,
                   .before = {"overlap_communication"},
                   .check = tandem::MaxBytes},
                  tandem::FuseAllGathers);
}
