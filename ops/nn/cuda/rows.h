// The kernels that work on whole rows: softmax and its kin. Their tensors are dense, unless a
// `pitch` gives the elements from one row to the next.
#ifndef OPS_NN_CUDA_ROWS_H_
#define OPS_NN_CUDA_ROWS_H_

#include <algorithm>
#include <cstdint>

#include "ops/cuda/ids.h"
#include "tandem/type.h"

namespace tandem::cuda {

// A block has a row at a time, and each thread a few packs of it.
inline constexpr int kMaxRowThreads = 512;

struct RowsOf {
  // A block for each row, of the fewest warps that hold it.
  Grid GridWith(int elements_per_thread) const {
    const int64_t warps = CeilDiv(length, int64_t{kWarp} * elements_per_thread);
    return {count, static_cast<int>(std::clamp<int64_t>(warps, 1, kMaxRowThreads / kWarp)) * kWarp};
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
  int64_t pitch;
  // Of the log-sum-exp and the loss.
  DType total_dtype;
  const void* x;
  void* lse;
  Ids labels = {};
  void* loss = nullptr;
};
void Enqueue(const StreamContext& stream, const LogSumExpArgs& args);

struct CrossEntropyGradArgs {
  RowsOf rows;
  int64_t pitch;
  // How many zeros follow each row of the result.
  int64_t padding;
  // Of the log-sum-exp and the loss's gradient.
  DType total_dtype;
  const void* logits;
  Ids labels;
  const void* lse;
  const void* dloss;
  void* dlogits;
};
void Enqueue(const StreamContext& stream, const CrossEntropyGradArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ROWS_H_
