// What the elementwise kernels of all devices read from an op.
#ifndef OPS_ELEMENTWISE_ANALYSIS_H_
#define OPS_ELEMENTWISE_ANALYSIS_H_

#include "ops/common/scalars.h"
#include "tandem/kernel.h"

namespace tandem {

// The constants of a `scale` or an `increment`.
inline Affine AffineAttributes(Op op) {
  if (op.is("increment")) return {1, op.get<double>("value", 1)};
  return {op.get<double>("scale", 1), op.get<double>("bias", 0)};
}

// For a kernel that reads an element of every operand before it writes that element of the result.
inline void HintOverwrites(const KernelSetup& setup) {
  const Type result = setup.op().result().type();
  for (int i = 0; i < setup.op().operand_count(); ++i) {
    if (setup.is_dense(i) && setup.op().operand(i).type() == result) setup.MayOverwrite(0, i);
  }
}

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_ANALYSIS_H_
