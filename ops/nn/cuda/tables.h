// The kernels that look things up: by id in an operand, or by position in a table of angles.
#ifndef OPS_NN_CUDA_TABLES_H_
#define OPS_NN_CUDA_TABLES_H_

#include <cstdint>

#include "ops/cuda/ids.h"
#include "ops/cuda/sort.h"
#include "tandem/type.h"

namespace tandem::cuda {

// Copies, for id i, the `width` elements that start at i * `stride` + its place * `width`. Zeros if it has no place.
struct LookUpArgs {
  DType dtype;
  Ids ids;
  int64_t width;
  int64_t stride;
  const void* table;
  void* result;
};
void Enqueue(const StreamContext& stream, const LookUpArgs& args);

// Adds up the rows of each place, in the ids' order. It leaves the table's other rows alone.
struct SumByIdArgs {
  // f32 or f64.
  DType dtype;
  int64_t count;
  int64_t width;
  const SortEntry* entries;
  const void* rows;
  void* table;
};
void Enqueue(const StreamContext& stream, const SumByIdArgs& args);

struct RotaryArgs {
  static constexpr int kMaxPairs = 256;

  DType dtype;
  // Of heads, in the whole tensor.
  int64_t rows;
  int64_t sequence;
  int64_t heads;
  int64_t pairs;
  int64_t first_position;
  // From the host, as a late position would magnify any difference in the last bit of a GPU's pow.
  double frequencies[kMaxPairs] = {};
  // Room for [sequence, 2, pairs] cosines and sines, of the compute type.
  void* table = nullptr;
  const void* x = nullptr;
  void* y = nullptr;
};
void Enqueue(const StreamContext& stream, const RotaryArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_TABLES_H_
