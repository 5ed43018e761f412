// The parts of the convolution plugin.
#ifndef OPS_CONVOLUTION_CONVOLUTION_H_
#define OPS_CONVOLUTION_CONVOLUTION_H_

#include <optional>
#include <vector>

#include "ops/convolution/analysis.h"
#include "tandem/kernel.h"

namespace tandem {

// An image, weights and an output belong together. `convolution`, `convolution_input_grad` and
// `convolution_weight_grad` each take two, in that order, and give the third.
enum class Sought : uint8_t { kImage, kWeights, kOutput };

struct Geometry {
  Sought sought;
  int64_t batch;
  int64_t groups;
  // Of one group.
  int64_t in_channels;
  int64_t out_channels;
  std::vector<Windows> axes;
};

Geometry GeometryOf(Op op);

Shape SpatialDims(Value value);
// An attribute with a number for each spatial axis of the op's first operand. If it is empty, each is `fallback`.
Shape PerAxis(Op op, const char* name, std::optional<int64_t> fallback);
// The windows that the op's `strides`, `dilations`, `before` and `after` make.
std::vector<Windows> AxesOf(Op op, const Shape& lengths, const Shape& window);

// For T of float or double.
template <class T>
Kernel PatchConvolutionKernel(const KernelSetup& setup);
// For float. It gives null where the other is faster, or the padding is vast.
Kernel DirectConvolutionKernel(const KernelSetup& setup);

void AddWindowOps(Registrar& registrar);
void AddPoolingOps(Registrar& registrar);
void AddBatchNormOps(Registrar& registrar);
Value Fold(Value windows, int axis, const Windows& along);

}  // namespace tandem

#endif  // OPS_CONVOLUTION_CONVOLUTION_H_
