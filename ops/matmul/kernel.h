// The CPU kernel of matmul.
#ifndef OPS_MATMUL_KERNEL_H_
#define OPS_MATMUL_KERNEL_H_

#include "tandem/kernel.h"

namespace tandem {

// Accepts an operand with strides if its free dimensions step evenly through memory, and its contracted ones do too.
Kernel PrepareMatMul(const KernelSetup& setup);

}  // namespace tandem

#endif  // OPS_MATMUL_KERNEL_H_
