// Turns a fused_elementwise into a kernel of its own.
#ifndef OPS_FUSED_NVRTC_GENERATOR_H_
#define OPS_FUSED_NVRTC_GENERATOR_H_

#include <optional>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem::cuda {

struct GeneratedKernel {
  // Defines `void Run(void* const* buffers)` in terms of steps.h. The buffers are the operands, then the results, and a
  // thread reads all its elements before it writes any.
  std::string source;
  // How many threads have work.
  int64_t items;
};

// `strides` are the operands'. Nothing if an operand is transposed, or the body has an op that steps.h lacks.
std::optional<GeneratedKernel> Generate(Op op, const std::vector<Shape>& strides);

inline constexpr const char* kEntryName = "FusedElementwise";
inline constexpr int kGeneratedBlockThreads = 256;

// A cubin for `compute_capability`, 10 * major + minor, or PTX for the driver to compile if NVRTC does not know that
// GPU. The kernel's one argument is an array of pointers: the buffers, and then DeviceFault::claimed.
std::string CompileToCubin(const std::string& source, int buffer_count, int compute_capability);

}  // namespace tandem::cuda

#endif  // OPS_FUSED_NVRTC_GENERATOR_H_
