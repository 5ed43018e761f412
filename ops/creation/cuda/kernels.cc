// The CUDA kernels of the ops that make a tensor from nothing.
#include "ops/common/checks.h"
#include "ops/cuda/families.h"

namespace tandem::cuda {
namespace {

Kernel PrepareIota(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const int axis = NormalizeAxis(setup.op().get<int64_t>("axis"), type.rank());
  Shape counting(type.rank(), 0);
  counting[axis] = 1;
  const CastArgs prepared{.from_dtype = DType::kI64,
                          .to_dtype = type.dtype,
                          .walk = WalkOver<2>(type.shape, {counting, DenseStrides(type.shape)}),
                          .counts = true,
                          .first = PositionAttributes(setup.op(), type.shape).offsets[axis]};
  return [prepared](const Launch& launch) {
    CastArgs args = prepared;
    args.to = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

Kernel PrepareFill(const KernelSetup& setup) {
  return FillKernel<DeviceFill>(setup, setup.op().is("empty") ? Attr(0) : setup.op().attr("value"));
}

}  // namespace

void AddCreationKernels(const AddFunction& add) {
  add("fill_constant", PrepareFill, 0);
  add("empty", PrepareFill, 0);
  add("iota", PrepareIota, 0);
}

}  // namespace tandem::cuda
