// What the files that prepare the layers' CUDA kernels share.
#ifndef OPS_NN_CUDA_LAYERS_H_
#define OPS_NN_CUDA_LAYERS_H_

#include "ops/cuda/prepare.h"
#include "ops/nn/cuda/rows.h"

namespace tandem::cuda {

void AddAttentionKernels(const AddFunction& add);
void AddNormKernels(const AddFunction& add);

// Of operand 0.
inline RowsOf RowsOfOperand(Op op) {
  const Type x = op.operand(0).type();
  const Lines lines = LinesAlong(x.shape, x.rank() - 1);
  return {x.dtype, lines.outer, lines.length};
}

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_LAYERS_H_
