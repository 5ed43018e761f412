// Attention on tensor cores, for f16 and bf16. Only the scores of one tile exist at a time.
#ifndef OPS_NN_CUDA_ATTENTION_H_
#define OPS_NN_CUDA_ATTENTION_H_

#include <cstdint>

#include "ops/cuda/grid.h"
#include "tandem/type.h"

namespace tandem::cuda {

// A tensor [batch, length, heads, dim] whose last stride is 1.
struct HeadsOf {
  int64_t length;
  int64_t heads;
  int dim;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t head_stride;
  void* data = nullptr;
};

// What is added to the scores. It has their type or f32. Without data, it is absent.
struct MaskOf {
  bool is_f32 = false;
  // Whether a score is minus infinity wherever the mask is, even if the product is NaN.
  bool hides = false;
  // Along the sequences, heads, queries and keys.
  int64_t strides[4] = {};
  const void* data = nullptr;
};

// No tensor is empty.
struct AttentionArgs {
  static constexpr int kMaxDim = 128;

  DType dtype;
  int64_t batch;
  bool causal;
  // Whether a query whose weights come out as NaN gets none.
  bool nan_to_zero;
  float scale;
  HeadsOf q;
  HeadsOf k;
  HeadsOf v;
  MaskOf mask;
  // The gradient can do without the result's data.
  HeadsOf out = {};
  // The log-sum-exp is [batch, heads, queries]. The gradient can do without it too.
  DType lse_dtype = {};
  void* lse = nullptr;
};
void Enqueue(const StreamContext& stream, const AttentionArgs& args);

// What the gradient of a query's scores takes from all its keys.
struct alignas(16) QueryTotals {
  // A weight is exp(score - shift) / 2^log_sum. As one number, the second would be lost beside a very large mask.
  float shift;
  float log_sum;
  // What each weight's gradient is taken relative to.
  float common;
  // False for padding, and for a query whose weights are NaN and count as 0.
  bool has_weights;
};

// Without both the result and the log-sum-exp, it takes one more sweep over the keys to work out the totals.
struct AttentionGradArgs : AttentionArgs {
  HeadsOf dout;
  HeadsOf dq;
  HeadsOf dk;
  HeadsOf dv;
  // The gradient of the log-sum-exp, which may be null.
  const void* dlse = nullptr;
  // Room for [batch, heads, queries].
  QueryTotals* totals = nullptr;
};
void Enqueue(const StreamContext& stream, const AttentionGradArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ATTENTION_H_
