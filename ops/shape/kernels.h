// The kernels of the ops that move elements, for any device that can copy and fill strided blocks.
#ifndef OPS_SHAPE_KERNELS_H_
#define OPS_SHAPE_KERNELS_H_

#include <optional>
#include <utility>
#include <vector>

#include "ops/common/broadcast.h"
#include "ops/common/copy.h"
#include "ops/common/row_walk.h"
#include "ops/shape/analysis.h"

namespace tandem {

// The part of a tensor with these strides that begins at `start` along the op's axis.
inline Layout PartFrom(Op op, const Shape& strides, int64_t start) { return {start * strides[Axis(op)], strides}; }

// The strides that give the elements of `walk` the shape `to`, if any do.
inline std::optional<Shape> ReshapedStrides(const RowWalk& walk, const Shape& to) {
  Shape strides = DenseStrides(to);
  if (walk.elements() == 0) return strides;
  auto dimension = walk.dimensions().begin();
  int64_t taken = 1;
  for (size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    if (taken == dimension->size) {
      ++dimension;
      taken = 1;
    }
    strides[axis] = dimension->strides[0] * taken;
    taken *= to[axis];
    if (dimension->size % taken != 0) return std::nullopt;
  }
  return strides;
}

template <class Copy>
Kernel TransposeKernel(const KernelSetup& setup) {
  return ViewKernel<Copy>(setup, {{0, Permuted(setup.strides(0), setup.op())}});
}

template <class Copy>
Kernel BroadcastKernel(const KernelSetup& setup) {
  const Type type = setup.op().result().type();
  const Layout from{0, BroadcastStrides(setup.op().operand(0).shape(), setup.strides(0), type.shape)};
  // A shard often has nothing to stretch.
  if (setup.op().operand(0).type().elements() == type.elements()) return ViewKernel<Copy>(setup, {from});
  return [copy = Copy(type, from, {0, DenseStrides(type.shape)})](const Launch& launch) {
    copy(launch, launch.operand(0), launch.result());
  };
}

template <class Copy>
Kernel ReshapeKernel(const KernelSetup& setup) {
  const Type from = setup.op().operand(0).type();
  const RowWalk walk(from.shape, {setup.strides(0)});
  if (const auto strides = ReshapedStrides(walk, setup.op().result().shape()))
    return ViewKernel<Copy>(setup, {{0, *strides}});
  return [copy = Copy(from, {0, setup.strides(0)}, {0, DenseStrides(from.shape)})](const Launch& launch) {
    copy(launch, launch.operand(0), launch.result());
  };
}

template <class Copy>
Kernel SliceKernel(const KernelSetup& setup) {
  return ViewKernel<Copy>(setup, {PartFrom(setup.op(), setup.strides(0), setup.op().get<int64_t>("start"))});
}

template <class Copy, class Fill>
Kernel PadKernel(const KernelSetup& setup) {
  const Op op = setup.op();
  const Shape strides = DenseStrides(op.result().shape());
  const auto before = op.get<int64_t>("before");
  const int64_t end = before + op.operand(0).dim(Axis(op));
  return [head = Fill(WithLength(op, before), PadValue(op), {0, strides}),
          body = Copy(op.operand(0).type(), {0, setup.strides(0)}, PartFrom(op, strides, before)),
          tail = Fill(WithLength(op, op.get<int64_t>("after")), PadValue(op), PartFrom(op, strides, end))](
             const Launch& launch) {
    head(launch, launch.result());
    body(launch, launch.operand(0), launch.result());
    tail(launch, launch.result());
  };
}

template <class Copy>
Kernel SplitKernel(const KernelSetup& setup) {
  std::vector<Layout> views;
  int64_t start = 0;
  for (const int64_t size : setup.op().get<Shape>("sizes")) {
    views.push_back(PartFrom(setup.op(), setup.strides(0), start));
    start += size;
  }
  return ViewKernel<Copy>(setup, views);
}

template <class Copy>
Kernel ConcatKernel(const KernelSetup& setup) {
  const Op op = setup.op();
  const Shape strides = DenseStrides(op.result().shape());
  std::vector<Copy> copies;
  int64_t start = 0;
  for (int i = 0; i < op.operand_count(); ++i) {
    copies.emplace_back(op.operand(i).type(), Layout{0, setup.strides(i)}, PartFrom(op, strides, start));
    start += op.operand(i).dim(Axis(op));
  }
  return [copies = std::move(copies)](const Launch& launch) {
    for (int i = 0; i < std::ssize(copies); ++i) copies[i](launch, launch.operand(i), launch.result());
  };
}

// `Copy` and `Fill` are the target's counterparts of BlockCopy and BlockFill. Calls add(op, factory, flags) for each
// op.
template <class Copy, class Fill, class Add>
void AddShapeKernels(const Add& add) {
  const std::pair<const char*, Kernel (*)(const KernelSetup&)> kernels[] = {
      {"transpose", TransposeKernel<Copy>}, {"broadcast_to", BroadcastKernel<Copy>},
      {"reshape", ReshapeKernel<Copy>},     {"squeeze", ReshapeKernel<Copy>},
      {"unsqueeze", ReshapeKernel<Copy>},   {"slice", SliceKernel<Copy>},
      {"pad", PadKernel<Copy, Fill>},       {"split", SplitKernel<Copy>},
      {"concat", ConcatKernel<Copy>}};
  for (const auto& [op, kernel] : kernels) add(op, kernel, TDM_KERNEL_ACCEPTS_STRIDES);
}

}  // namespace tandem

#endif  // OPS_SHAPE_KERNELS_H_
