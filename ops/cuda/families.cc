#include "ops/cuda/families.h"

#include "ops/shape/kernels.h"

namespace tandem::cuda {

void AddAllKernels(const AddFunction& add) {
  AddShapeKernels<DeviceCopy, DeviceFill>(add);
  AddCreationKernels(add);
  AddElementwiseKernels(add);
  AddLayerKernels(add);
  AddMatMulKernels(add);
  AddOptimizerKernels(add);
  AddRandomKernels(add);
  AddReductionKernels(add);
}

}  // namespace tandem::cuda
