// The CUDA kernels of the elementwise ops.
#include <optional>
#include <string>
#include <vector>

#include "ops/common/broadcast.h"
#include "ops/cuda/families.h"
#include "ops/elementwise/analysis.h"
#include "ops/elementwise/cuda/map.h"

namespace tandem::cuda {
namespace {

// Over the result, and then the operands. There is none if an operand is transposed, and so better copied in tiles.
template <int kTensors>
std::optional<Walk<kTensors>> BroadcastWalk(const KernelSetup& setup) {
  const Op op = setup.op();
  const Shape shape = op.result().shape();
  std::vector<Shape> strides = {DenseStrides(shape)};
  for (int i = 0; i < op.operand_count(); ++i) {
    strides.push_back(BroadcastStrides(op.operand(i).shape(), setup.strides(i), shape));
  }
  const auto walk = WalkOver<kTensors>(shape, strides);
  for (int tensor = 1; tensor < kTensors; ++tensor) {
    if (walk.step(tensor) > 1) return std::nullopt;
  }
  return walk;
}

Kernel PrepareMap(const KernelSetup& setup, ElementOp op) {
  const auto walk = BroadcastWalk<3>(setup);
  if (!walk) return nullptr;
  HintOverwrites(setup);
  const Affine affine = op == ElementOp::kScale ? AffineAttributes(setup.op()) : Affine();
  return [prepared = MapArgs{op, setup.op().operand(0).dtype(), affine, *walk}](const Launch& launch) {
    MapArgs args = prepared;
    args.result = launch.result();
    args.a = launch.operand(0);
    if (IsBinary(args.op)) args.b = launch.operand(1);
    Enqueue(StreamOf(launch), args);
  };
}

Kernel PrepareSelect(const KernelSetup& setup) {
  const auto walk = BroadcastWalk<4>(setup);
  if (!walk) return nullptr;
  HintOverwrites(setup);
  return [dtype = setup.op().result().dtype(), walk = *walk](const Launch& launch) {
    Enqueue(StreamOf(launch),
            SelectArgs{dtype, walk, launch.result(), launch.operand<uint8_t>(0), launch.operand(1), launch.operand(2)});
  };
}

Kernel PrepareIdentity(const KernelSetup& setup) { return ViewKernel<DeviceCopy>(setup, {{0, setup.strides(0)}}); }

Kernel PrepareCast(const KernelSetup& setup) {
  const Type from = setup.op().operand(0).type();
  const DType to = setup.op().result().dtype();
  if (from.dtype == to) return PrepareIdentity(setup);
  const auto walk = WalkOver<2>(from.shape, {setup.strides(0), DenseStrides(from.shape)});
  if (walk.step(0) > 1) return nullptr;
  return [prepared = CastArgs{from.dtype, to, walk}](const Launch& launch) {
    CastArgs args = prepared;
    args.from = launch.operand(0);
    args.to = launch.result();
    Enqueue(StreamOf(launch), args);
  };
}

}  // namespace

void AddElementwiseKernels(const AddFunction& add) {
  for (const auto& [name, op] : kElementOps) {
    add(
        std::string(name), [op](const KernelSetup& setup) { return PrepareMap(setup, op); },
        TDM_KERNEL_ACCEPTS_STRIDES);
  }
  add("select", PrepareSelect, TDM_KERNEL_ACCEPTS_STRIDES);
  add("cast", PrepareCast, TDM_KERNEL_ACCEPTS_STRIDES);
  add("stop_gradient", PrepareIdentity, TDM_KERNEL_ACCEPTS_STRIDES);
  add("opaque", PrepareIdentity, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem::cuda
