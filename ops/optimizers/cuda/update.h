// The kernel that takes an optimizer's step on many weights at once.
#ifndef OPS_OPTIMIZERS_CUDA_UPDATE_H_
#define OPS_OPTIMIZERS_CUDA_UPDATE_H_

#include <cstdint>

#include "ops/cuda/grid.h"
#include "ops/optimizers/options.h"
#include "tandem/type.h"

namespace tandem::cuda {

struct UpdatedTensor {
  int64_t elements;
  const void* gradient;
  // The weight, and then its states.
  const void* now[3];
  void* next[3];
};

struct UpdateArgs {
  // As many as fit in a kernel's arguments.
  static constexpr int kMaxTensors = 48;

  DType dtype;
  // None for sgd, one for momentum, and two for adamw.
  int states;
  SgdOptions sgd;
  AdamWOptions adamw;
  // Null for sgd.
  const int64_t* step = nullptr;
  int count = 0;
  UpdatedTensor tensors[kMaxTensors] = {};
};
void Enqueue(const StreamContext& stream, const UpdateArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_OPTIMIZERS_CUDA_UPDATE_H_
