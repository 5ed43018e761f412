// The CUDA kernels of unfold and fold. Convolutions decompose into these and matmul.
#include "ops/convolution/analysis.h"
#include "ops/convolution/cuda/fold.h"
#include "ops/cuda/families.h"

namespace tandem::cuda {
namespace {

Kernel PrepareUnfold(const KernelSetup& setup) {
  return ViewKernel<DeviceCopy>(setup, {{0, UnfoldedStrides(setup.op(), setup.strides(0))}});
}

Kernel PrepareFold(const KernelSetup& setup) {
  const Type y = setup.op().result().type();
  const Windows windows = WindowsOf(setup.op());
  const FoldArgs prepared{y.dtype,        LinesAlong(y.shape, WindowAxis(setup.op())),
                          windows.size,   windows.Count(),
                          windows.stride, windows.dilation};
  return [prepared](const Launch& launch) {
    FoldArgs args = prepared;
    args.windows = launch.operand(0);
    args.y = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddConvolutionKernels(const AddFunction& add) {
  add("unfold", PrepareUnfold, TDM_KERNEL_ACCEPTS_STRIDES);
  add("fold", PrepareFold, 0);
}

}  // namespace tandem::cuda
