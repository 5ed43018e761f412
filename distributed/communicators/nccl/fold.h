// The reductions that NCCL does differently from Tandem: its max and min drop a NaN, its mean of integers wraps, and it
// has none for i16.
#ifndef DISTRIBUTED_COMMUNICATORS_NCCL_FOLD_H_
#define DISTRIBUTED_COMMUNICATORS_NCCL_FOLD_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <cstdint>

#include "tandem/c/runtime.h"

namespace tandem::communicators::nccl {

// A reduction over `input_count` rows of `count` elements. `output` may be the first row.
struct Fold {
  int32_t dtype;
  int32_t reduction;
  const void* inputs;
  int input_count;
  // What a mean is divided by.
  int members;
  void* output;
  int64_t count;

  __host__ __device__ void Compute(int64_t element) const {
    // clang-format off
    switch (dtype) {
      case TDM_I8: return ComputeAs<int8_t, int64_t, uint64_t>(element);
      case TDM_U8: return ComputeAs<uint8_t, int64_t, uint64_t>(element);
      case TDM_I32: return ComputeAs<int32_t, int64_t, uint64_t>(element);
      case TDM_I16: return ComputeAs<int16_t, int64_t, uint64_t>(element);
      case TDM_U32: return ComputeAs<uint32_t, uint64_t, uint64_t>(element);
      case TDM_U64: return ComputeAs<uint64_t, uint64_t, uint64_t>(element);
      case TDM_I64: return ComputeAs<int64_t, int64_t, uint64_t>(element);
      case TDM_F16: return ComputeAs<__half, float, float>(element);
      case TDM_BF16: return ComputeAs<__nv_bfloat16, float, float>(element);
      case TDM_F32: return ComputeAs<float, float, float>(element);
      default: return ComputeAs<double, double, double>(element);
    }
    // clang-format on
  }

 private:
  // Sums and products are taken in `Wrapping`.
  template <class Stored, class Wide, class Wrapping>
  __host__ __device__ void ComputeAs(int64_t element) const {
    const Stored* column = static_cast<const Stored*>(inputs) + element;
    auto total = static_cast<Wide>(column[0]);  // NOLINT(bugprone-signed-char-misuse): it is a number.
    for (int input = 1; input < input_count; ++input) {
      const auto next = static_cast<Wide>(column[input * count]);  // NOLINT(bugprone-signed-char-misuse)
      if (reduction == TDM_MEAN || reduction == TDM_SUM) {
        total = static_cast<Wide>(static_cast<Wrapping>(total) + static_cast<Wrapping>(next));
      } else if (reduction == TDM_PRODUCT) {
        total = static_cast<Wide>(static_cast<Wrapping>(total) * static_cast<Wrapping>(next));
      } else if (total == total && !(reduction == TDM_MAX ? total > next : total < next)) {
        total = next;
      }
    }
    if (reduction == TDM_MEAN) total /= static_cast<Wide>(members);
    static_cast<Stored*>(output)[element] = static_cast<Stored>(total);
  }
};

// Queues Compute for every element. There is at least one.
cudaError_t QueueFold(const Fold& fold, cudaStream_t stream);

}  // namespace tandem::communicators::nccl

#endif  // DISTRIBUTED_COMMUNICATORS_NCCL_FOLD_H_
