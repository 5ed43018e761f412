// The CPU's matrix product, as a part of a kernel.
#ifndef OPS_MATMUL_KERNEL_H_
#define OPS_MATMUL_KERNEL_H_

#include <functional>
#include <optional>

#include "tandem/kernel.h"

namespace tandem {

// Some rows of some columns of a dense result, which is `width` wide.
struct Patch {
  int64_t first;
  int64_t rows;
  int64_t columns;
  int64_t width;

  // Calls visit(begin, end) for each range of neighbouring elements.
  template <class Visitor>
  void ForEachRun(const Visitor& visit) const {
    if (columns == width) return visit(first, first + rows * columns);
    for (int64_t row = 0; row < rows; ++row) visit(first + row * width, first + row * width + columns);
  }
};

// Told, on that thread, that a patch of the result is complete. It may overwrite it. The rows below usually come next.
using Epilogue = std::function<void(const Patch& patch, int thread)>;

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
