// The kernels that work on whole rows: softmax and its kin, and the norms. All their tensors are dense.
#ifndef OPS_NN_CUDA_ROWS_H_
#define OPS_NN_CUDA_ROWS_H_

#include <algorithm>
#include <cstdint>

#include "ops/cuda/ids.h"
#include "tandem/type.h"

namespace tandem::cuda {

// A block has a row at a time, and each thread a few packs of 16 bytes of it.
inline constexpr int kMaxRowThreads = 512;

struct RowsOf {
  // A block for each row, of the fewest warps that hold it.
  Grid GridWith(int packs_per_thread) const {
    const int64_t warps = CeilDiv(length * SizeOf(dtype), int64_t{16} * kWarp * packs_per_thread);
    return {count, static_cast<int>(std::clamp<int64_t>(warps, 1, kMaxRowThreads / kWarp)) * kWarp};
  }
  bool FitsBlock(int packs_per_thread) const {
    return length * SizeOf(dtype) <= int64_t{16} * kMaxRowThreads * packs_per_thread;
  }

  DType dtype;
  int64_t count;
  int64_t length;
};

struct SoftmaxArgs {
  RowsOf rows;
  const void* x;
  void* y;
};
void Enqueue(const StreamContext& stream, const SoftmaxArgs& args);

// With labels, it is cross_entropy.
struct LogSumExpArgs {
  RowsOf rows;
  const void* x;
  void* lse;
  Ids labels = {};
  void* loss = nullptr;
};
void Enqueue(const StreamContext& stream, const LogSumExpArgs& args);

struct CrossEntropyGradArgs {
  RowsOf rows;
  const void* logits;
  Ids labels;
  const void* lse;
  const void* dloss;
  void* dlogits;
};
void Enqueue(const StreamContext& stream, const CrossEntropyGradArgs& args);

// The norms keep a row in registers, so it must fit a block.
struct NormArgs {
  static constexpr int kPacks = 4;

  RowsOf rows;
  double epsilon;
  const void* x;
  const void* gain;
  // Null for RMS norm.
  const void* bias;
  void* y;
};
void Enqueue(const StreamContext& stream, const NormArgs& args);

// The rows are dealt out in turn to `parts`, each of which sums its share of the gain's and the bias's gradients.
struct NormGradArgs {
  static constexpr int kPacks = 2;

  RowsOf rows;
  double epsilon;
  int64_t parts;
  const void* x;
  const void* gain;
  const void* dy;
  void* dx;
  // [parts, length], of the compute type. The second is null for RMS norm.
  void* dgain_parts;
  void* dbias_parts;
};
void Enqueue(const StreamContext& stream, const NormGradArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ROWS_H_
