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

// No tensor is empty.
struct AttentionArgs {
  static constexpr int kMaxDim = 128;

  DType dtype;
  int64_t batch;
  bool causal;
  float scale;
  HeadsOf q;
  HeadsOf k;
  HeadsOf v;
  // The result, or its gradient.
  HeadsOf out;
  // [batch, heads, queries]: the log-sum-exp, or its gradient, which may be null.
  void* lse = nullptr;
};
void Enqueue(const StreamContext& stream, const AttentionArgs& args);

// What the gradient of a query's scores takes from all its keys. It is worked out afresh: a log-sum-exp that has been
// rounded to 16 bits would put every weight off by a few percent.
struct alignas(8) QueryTotals {
  // In base 2.
  float lse;
  // What each weight's gradient is taken relative to.
  float common;
};

struct AttentionGradArgs : AttentionArgs {
  HeadsOf dq;
  HeadsOf dk;
  HeadsOf dv;
  // Room for [batch, heads, queries].
  QueryTotals* totals = nullptr;
};
void Enqueue(const StreamContext& stream, const AttentionGradArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ATTENTION_H_
