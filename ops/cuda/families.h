// Each family of ops defines its function in its cuda/ folder.
#ifndef OPS_CUDA_FAMILIES_H_
#define OPS_CUDA_FAMILIES_H_

#include "ops/cuda/prepare.h"

namespace tandem::cuda {

void AddConvolutionKernels(const AddFunction& add);
void AddCreationKernels(const AddFunction& add);
void AddElementwiseKernels(const AddFunction& add);
void AddIndexingKernels(const AddFunction& add);
void AddLayerKernels(const AddFunction& add);
void AddMatMulKernels(const AddFunction& add);
void AddOptimizerKernels(const AddFunction& add);
void AddRandomKernels(const AddFunction& add);
void AddReductionKernels(const AddFunction& add);

// Those, and the kernels that only move elements.
void AddAllKernels(const AddFunction& add);

}  // namespace tandem::cuda

#endif  // OPS_CUDA_FAMILIES_H_
