// Matrix products.
#ifndef TANDEM_OPS_MATMUL_H_
#define TANDEM_OPS_MATMUL_H_

#include "tandem/ops/builder.h"

namespace tandem {

struct MatMulDims {
  int batch_dims = 0;
  int contract_dims = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

// [B, M, K] x [B, K, N] -> [B, M, N], where each letter is any number of dimensions: `batch_dims` for B,
// `contract_dims` for K, and what is left for M and N. A transposed `a` is [B, K, M], and a transposed `b` [B, N, K].
// Nothing has to be flattened first, so every dimension can be split on its own.
inline Value MatMul(Operand a, Value b, MatMulDims dims = {}) {
  const Attrs attrs{{"batch_dims", dims.batch_dims},
                    {"contract_dims", dims.contract_dims},
                    {"transpose_a", dims.transpose_a},
                    {"transpose_b", dims.transpose_b}};
  return Build("matmul", a, {b}, attrs).result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_MATMUL_H_
