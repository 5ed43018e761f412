// The kernels of the norms. They keep a row in registers, so it must fit a block. All their tensors are dense.
#ifndef OPS_NN_CUDA_NORM_H_
#define OPS_NN_CUDA_NORM_H_

#include "ops/nn/cuda/rows.h"

namespace tandem::cuda {

// A tensor whose type may differ from the norm's own, though both are f64 or neither is. Without data, it is absent.
template <class Void>
struct Typed {
  DType dtype = {};
  Void* data = nullptr;
};

// The most types in which one kernel gives its main result.
inline constexpr int kMaxNormCopies = 2;

// A pack takes 32 bytes of registers.
constexpr int NormPack(DType dtype) { return dtype == DType::kF64 ? 4 : 8; }

// `rows.dtype` is the norm's own type: that of the gain, the bias and the sum, to which each step is rounded.
struct NormArgs {
  static constexpr int kPacks = 4;

  RowsOf rows;
  double epsilon;
  Typed<const void> x;
  Typed<const void> addend;
  const void* gain;
  // Null for RMS norm.
  const void* bias;
  // Gets x + addend, if there is an addend.
  void* sum;
  Typed<void> y[kMaxNormCopies] = {};
};
void Enqueue(const StreamContext& stream, const NormArgs& args);

// The rows are dealt out in turn to `parts`, each of which sums its share of the gain's and the bias's gradients.
struct NormGradArgs {
  static constexpr int kPacks = 2;

  RowsOf rows;
  double epsilon;
  int64_t parts;
  Typed<const void> x;
  const void* gain;
  Typed<const void> dy;
  // It is added to dx.
  Typed<const void> addend;
  // [parts, length], of the compute type. The second is null for RMS norm.
  void* dgain_parts;
  void* dbias_parts;
  Typed<void> dx[kMaxNormCopies] = {};
};
void Enqueue(const StreamContext& stream, const NormGradArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_NORM_H_
