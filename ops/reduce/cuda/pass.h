// One pass of a reduction, which shortens one dimension by a bounded factor.
#ifndef OPS_REDUCE_CUDA_PASS_H_
#define OPS_REDUCE_CUDA_PASS_H_

#include <cstdint>

#include "ops/common/scalars.h"
#include "ops/cuda/grid.h"
#include "tandem/type.h"

namespace tandem::cuda {

// Takes [outer, length, inner] to [outer, chunks(), inner].
struct ReductionPass {
  // A thread adds up no more than this, which bounds its error and leaves work for many.
  static constexpr int kChunkOfThread = 32;
  static constexpr int kChunkOfWarp = 2048;

  constexpr bool takes_warps() const { return inner == 1 && length > kChunkOfThread; }
  constexpr int64_t chunks() const { return CeilDiv(length, takes_warps() ? kChunkOfWarp : kChunkOfThread); }
  constexpr int64_t results() const { return outer * chunks() * inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

struct ReduceArgs {
  Reduction reduction;
  ReductionPass pass;
  // A float, an i64 or a u64.
  DType from_dtype;
  // Any with the same compute type.
  DType to_dtype;
  const void* from;
  void* to;
};
void Enqueue(const StreamContext& stream, const ReduceArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_REDUCE_CUDA_PASS_H_
