#include "ops/cuda/families.h"

#include "ops/shape/kernels.h"

namespace tandem::cuda {

void AddAllKernels(const AddFunction& add) {
  AddShapeKernels<DeviceCopy, DeviceFill>(add);
  AddConvolutionKernels(add);
  AddCreationKernels(add);
  AddElementwiseKernels(add);
  AddIndexingKernels(add);
  AddLayerKernels(add);
  AddMatMulKernels(add);
  AddOptimizerKernels(add);
  AddRandomKernels(add);
  AddReductionKernels(add);
}

}  // namespace tandem::cuda
