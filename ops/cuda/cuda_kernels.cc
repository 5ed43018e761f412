// The kernels of the device "cuda".
#include "ops/cuda/families.h"

TANDEM_PLUGIN(registrar) {
  tandem::cuda::AddAllKernels([&](const auto&... kernel) { tandem::AddKernel(registrar, "cuda", kernel...); });
}
