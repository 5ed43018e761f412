// Matrix products by cuBLASLt, in its own terms: every matrix is column-major.
#ifndef OPS_MATMUL_CUDA_BLAS_H_
#define OPS_MATMUL_CUDA_BLAS_H_

#include <cstdint>

#include "ops/cuda/grid.h"
#include "tandem/type.h"

namespace tandem::cuda {

struct BlasOperand {
  bool transposed;
  // In elements.
  int64_t leading;
  int64_t batch_stride;
  const void* data = nullptr;
};

enum class Activation : uint8_t { kNone, kGelu, kGeluGrad };

// d = activation(a * b + c + bias), for a [m, k] and b [k, n] once transposed. No size is 0. Sums are in f32 or f64.
struct BlasProduct {
  // What the workspace needs beyond what cuBLASLt may use of it, which must be aligned to this.
  static constexpr int64_t kWorkspaceAlignment = 256;

  // Of a and b.
  DType dtype;
  // Of all the rest: the same, or f32 beside a type of 16 bits.
  DType result_dtype;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  BlasOperand a;
  BlasOperand b;
  int64_t workspace_bytes;
  void* workspace = nullptr;
  // Both are dense. `c` may be null.
  void* d = nullptr;
  const void* c = nullptr;
  // The epilogue, for a batch of one. The bias has m elements, and may be null.
  const void* bias = nullptr;
  Activation activation = Activation::kNone;
  // GELU's argument, which is like d and needs m to be a multiple of 8. kGeluGrad reads it, and kGelu writes it unless
  // it is null.
  void* gelu_argument = nullptr;
};

// Returns false, having queued nothing, if cuBLASLt cannot do the epilogue. The algorithm follows from the arguments
// and the GPU, never from a timing, and uses no atomics.
bool Multiply(const StreamContext& stream, const BlasProduct& product);

}  // namespace tandem::cuda

#endif  // OPS_MATMUL_CUDA_BLAS_H_
