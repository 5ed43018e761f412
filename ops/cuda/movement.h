// The kernels that copy, fill and convert elements of any type.
#ifndef OPS_CUDA_MOVEMENT_H_
#define OPS_CUDA_MOVEMENT_H_

#include <cstdint>

#include "ops/cuda/walk.h"
#include "tandem/type.h"

namespace tandem::cuda {

// In each walk, the source is tensor 0 and the destination tensor 1.

struct CopyArgs {
  DType dtype;
  Walk<2> walk;
  // If set, every element becomes `bits`, and there is no source.
  bool fills = false;
  uint64_t bits = 0;
  const void* from = nullptr;
  void* to = nullptr;
};
void Enqueue(const StreamContext& stream, const CopyArgs& args);

// Copies matrices whose rows are contiguous in the source and whose columns are in the destination.
struct TransposeArgs {
  DType dtype;
  Walk<2> matrices;
  int64_t rows;
  int64_t columns;
  int64_t from_row_stride;
  int64_t to_column_stride;
  const void* from = nullptr;
  void* to = nullptr;
};
void Enqueue(const StreamContext& stream, const TransposeArgs& args);

// The destination is dense.
struct CastArgs {
  DType from_dtype;
  DType to_dtype;
  Walk<2> walk;
  // If set, there is no source, and its element at each offset counts as the i64 `first` + that offset.
  bool counts = false;
  int64_t first = 0;
  const void* from = nullptr;
  void* to = nullptr;
};
void Enqueue(const StreamContext& stream, const CastArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_CUDA_MOVEMENT_H_
