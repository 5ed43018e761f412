// Judges each fast kernel of the tested side by itself. Where a program has values of 16 bits, their rounding would
// hide a small fault in a kernel from any comparison of the whole program's results.
#ifndef CHECK_COMPARE_KERNELS_H_
#define CHECK_COMPARE_KERNELS_H_

#include <deque>
#include <optional>

#include "check/compare/comparison.h"

namespace tandem::harness::compare {

// All ranks make the same calls.
class KernelChecks {
 public:
  // It picks the composites that `tested` has and `reference` lacks, one of each kind and size.
  KernelChecks(Comparison& comparison, Program reference, Program tested);

  // Holds what each kernel gives against its decomposition, on the operands that it gets from these inputs.
  std::optional<Fault> Run(const Tensors& inputs);

 private:
  struct Kernel {
    Op op;
    // The op alone, with its operands as inputs.
    ProgramVariants alone;
  };
  // The ops whose operands and results fit in memory together, and the program that fetches those.
  struct Group {
    std::deque<Kernel> kernels;
    std::optional<ProgramVariants> fetching;
  };

  std::optional<Fault> Check(Kernel& kernel, const Tensors& values);

  Comparison& comparison_;
  std::deque<Group> groups_;
};

}  // namespace tandem::harness::compare

#endif  // CHECK_COMPARE_KERNELS_H_
