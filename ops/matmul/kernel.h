// The CPU's matrix product, as a part of a kernel.
#ifndef OPS_MATMUL_KERNEL_H_
#define OPS_MATMUL_KERNEL_H_

#include <functional>
#include <optional>

#include "tandem/kernel.h"

namespace tandem {

// Told, on that thread, that the result's elements `begin` to `end` - 1 are complete. It may overwrite them.
using Epilogue = std::function<void(int64_t begin, int64_t end, int thread)>;

// The product of an op's first two operands, by matmul's attributes.
struct Product {
  int64_t workspace_bytes;
  // `epilogue` may be empty.
  std::function<void(const Launch&, void* result, void* workspace, const Epilogue& epilogue)> run;
};

// Accepts an operand with strides if its free dimensions step evenly through memory, and its contracted ones do too.
std::optional<Product> PlanProduct(const KernelSetup& setup);

}  // namespace tandem

#endif  // OPS_MATMUL_KERNEL_H_
