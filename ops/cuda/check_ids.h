// Finding bad ids on the device.
#ifndef OPS_CUDA_CHECK_IDS_H_
#define OPS_CUDA_CHECK_IDS_H_

#include "ops/cuda/device.h"
#include "ops/cuda/ids.h"

namespace tandem::cuda {

// Every thread of a kernel that reads `ids` calls this.
TANDEM_DEVICE void CheckIds(const Ids& ids) {
  for (int64_t position = FirstItem(); position < ids.count; position += ItemStride()) {
    if (ids.IsValid(position) || !Claim(&ids.fault->claimed)) continue;
    // Whichever thread gets here, the error is about the first bad id.
    int64_t first = 0;
    while (ids.IsValid(first)) ++first;
    DescribeBadInput(ids.fault, ids.label, ids.complaint, ids[first], first, ids.vocabulary);
  }
}

}  // namespace tandem::cuda

#endif  // OPS_CUDA_CHECK_IDS_H_
