// What the families' `prepare` functions share. Nothing here needs the CUDA toolkit.
#ifndef OPS_CUDA_PREPARE_H_
#define OPS_CUDA_PREPARE_H_

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ops/common/copy.h"
#include "ops/common/row_walk.h"
#include "ops/cuda/movement.h"
#include "tandem/kernel.h"

namespace tandem::cuda {

// Registers the kernel of an op, with TDM_KERNEL_... flags.
using AddFunction = std::function<void(const std::string& op, KernelFactory factory, uint32_t flags)>;

inline const StreamContext& StreamOf(const Launch& launch) {
  return *static_cast<const StreamContext*>(launch.c().stream);
}

// `dimensions` go from the row outwards.
template <int kTensors>
Walk<kTensors> ToWalk(const std::vector<RowWalk::Dimension>& dimensions) {
  Walk<kTensors> walk{.rank = 1, .rows = 1, .sizes = {1}, .strides = {}};
  for (int axis = 0; axis < std::ssize(dimensions); ++axis) {
    walk.rank = axis + 1;
    walk.rows *= axis == 0 ? 1 : dimensions[axis].size;
    walk.sizes[axis] = dimensions[axis].size;
    for (int tensor = 0; tensor < kTensors; ++tensor) walk.strides[axis][tensor] = dimensions[axis].strides[tensor];
  }
  return walk;
}

// `strides` has an entry for each tensor.
template <int kTensors>
Walk<kTensors> WalkOver(const Shape& shape, const std::vector<Shape>& strides) {
  return ToWalk<kTensors>(RowWalk(shape, strides).dimensions());
}

Lines LinesAlong(const Shape& shape, int axis);

// Hands out parts of a workspace.
class WorkspaceLayout {
 public:
  // The part's offset, which keeps the workspace's alignment.
  int64_t Add(int64_t bytes) { return std::exchange(bytes_, bytes_ + CeilDiv(bytes, 64) * 64); }
  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

// BlockCopy, on the GPU.
class DeviceCopy {
 public:
  DeviceCopy(const Type& block, const Layout& from, const Layout& to);

  void operator()(const Launch& launch, const void* from, void* to) const;

 private:
  int64_t from_bytes_;
  int64_t to_bytes_;
  CopyArgs copy_;
  // Takes the copy's place, if there is one.
  std::optional<TransposeArgs> transpose_;
};

// BlockFill, on the GPU.
class DeviceFill {
 public:
  DeviceFill(const Type& block, const Attr& value, const Layout& to);

  void operator()(const Launch& launch, void* to) const;

 private:
  int64_t to_bytes_;
  CopyArgs fill_;
};

}  // namespace tandem::cuda

#endif  // OPS_CUDA_PREPARE_H_
