// Products of fewer rows than gemm's tile has. Packing the right operand would be most of their work, so these read it
// where it lies. They sum in another order than gemm does.
#ifndef OPS_MATMUL_FEW_ROWS_LOOPS_H_
#define OPS_MATMUL_FEW_ROWS_LOOPS_H_

#include "ops/matmul/gemm.h"

namespace tandem::gemm {

// c = a b. Either `b` has a column stride of 1, or its row stride and the column stride of `a` are 1.
void MultiplyFewRows(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c);

}  // namespace tandem::gemm

#endif  // OPS_MATMUL_FEW_ROWS_LOOPS_H_
