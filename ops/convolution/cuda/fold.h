// The kernel that adds sliding windows up.
#ifndef OPS_CONVOLUTION_CUDA_FOLD_H_
#define OPS_CONVOLUTION_CUDA_FOLD_H_

#include <cstdint>

#include "ops/cuda/walk.h"
#include "tandem/type.h"

namespace tandem::cuda {

// Takes [outer, size, count, inner] to the lines of `y`.
struct FoldArgs {
  DType dtype;
  Lines lines;
  int64_t size;
  int64_t count;
  int64_t stride;
  int64_t dilation;
  const void* windows = nullptr;
  void* y = nullptr;
};
void Enqueue(const StreamContext& stream, const FoldArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_CONVOLUTION_CUDA_FOLD_H_
