// Reads the body of a fused_matmul as an epilogue of cuBLASLt.
#ifndef OPS_MATMUL_CUDA_EPILOGUE_H_
#define OPS_MATMUL_CUDA_EPILOGUE_H_

#include <optional>

#include "ops/matmul/cuda/blas.h"
#include "tandem/kernel.h"

namespace tandem::cuda {

// The numbers are indices among the launch's buffers, which are the operands and then the results, or -1.
struct Epilogue {
  int bias = -1;
  int addend = -1;
  Activation activation = Activation::kNone;
  int gelu_argument = -1;
};

// Matches a body that, in this order and each at most once, widens a 16-bit product to f32, adds a bias and a tensor of
// the result's shape, and applies GELU or its gradient in 16 bits. GELU's argument may be a result too.
//
// cuBLASLt's ReLU would lose NaNs, and its GELU may be no more precise than 16 bits need.
std::optional<Epilogue> MatchEpilogue(const KernelSetup& setup, const BlasProduct& product);

}  // namespace tandem::cuda

#endif  // OPS_MATMUL_CUDA_EPILOGUE_H_
