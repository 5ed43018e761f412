#include "distributed/communicators/nccl/fold.h"

namespace tandem::communicators::nccl {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMaxBlocks = 1 << 16;

__global__ void FoldElements(Fold fold) {
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < fold.count; i += stride) fold.Compute(i);
}

}  // namespace

cudaError_t QueueFold(const Fold& fold, cudaStream_t stream) {
  const int64_t blocks = (fold.count + kThreads - 1) / kThreads;
  void* arguments[] = {const_cast<Fold*>(&fold)};
  return cudaLaunchKernel(FoldElements, dim3(blocks < kMaxBlocks ? blocks : kMaxBlocks), dim3(kThreads), arguments, 0,
                          stream);
}

}  // namespace tandem::communicators::nccl
