// Prints the examples' kernels, for the host test to include.
#include <cstdio>

#include "ops/fused/nvrtc/examples.h"
#include "tandem/embed.h"

int main() {  // NOLINT(bugprone-exception-escape): the build shows it.
  tandem::Initialize();
  std::string table;
  int index = 0;
  for (const tandem::cuda::Example& example : tandem::cuda::Examples()) {
    std::printf("namespace example%d {\n%s}\n", index, example.Generated().source.c_str());
    table += tandem::Str("example", index++, "::Run, ");
  }
  std::printf("constexpr void (*kKernels[])(void* const*) = {%s};\n", table.c_str());
}
