// The kernels that draw from a RandomSequence.
#ifndef OPS_RANDOM_CUDA_DRAWS_H_
#define OPS_RANDOM_CUDA_DRAWS_H_

#include <cstdint>

#include "ops/cuda/walk.h"
#include "tandem/type.h"

namespace tandem::cuda {

struct Draws {
  DType dtype;
  // Over the whole tensor, and over the result.
  Walk<2> walk;
  int64_t first;
  uint32_t key;
  // The seed and the step.
  const int64_t* state = nullptr;
  void* result = nullptr;
};

// An element is min(offset + spread * its number, ceiling).
struct DistributionArgs {
  Draws draws;
  bool normal;
  double offset;
  double spread;
  double ceiling;
};
void Enqueue(const StreamContext& stream, const DistributionArgs& args);

struct DropoutArgs {
  Draws draws;
  float rate;
  double factor;
  const void* x = nullptr;
};
void Enqueue(const StreamContext& stream, const DropoutArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_RANDOM_CUDA_DRAWS_H_
