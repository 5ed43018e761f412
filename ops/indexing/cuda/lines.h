// The kernels that work along one axis of dense tensors.
#ifndef OPS_INDEXING_CUDA_LINES_H_
#define OPS_INDEXING_CUDA_LINES_H_

#include "ops/cuda/ids.h"
#include "ops/cuda/sort.h"
#include "ops/cuda/walk.h"
#include "ops/indexing/scatter_reduction.h"
#include "tandem/type.h"

namespace tandem::cuda {

// `lines` are those of the indices, and differ from those of x only in their length, which is `indices.size`.
struct GatherArgs {
  DType dtype;
  Lines lines;
  Ids indices;
  const void* x;
  void* y;
};
void Enqueue(const StreamContext& stream, const GatherArgs& args);

// Updates `y` in place. `lines` are those of the indices, whose sorted entries these are.
struct ScatterArgs {
  DType dtype;
  ScatterReduction reduction;
  Lines lines;
  int64_t y_length;
  const SortEntry* entries;
  const void* updates;
  void* y;
};
void Enqueue(const StreamContext& stream, const ScatterArgs& args);

struct CumSumArgs {
  DType dtype;
  Lines lines;
  bool reverse;
  const void* x;
  void* y;
};
void Enqueue(const StreamContext& stream, const CumSumArgs& args);

// Writes the entries' indices along the lines of `order`.
struct OrderArgs {
  Lines lines;
  const SortEntry* entries;
  int64_t* order;
};
void Enqueue(const StreamContext& stream, const OrderArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_INDEXING_CUDA_LINES_H_
