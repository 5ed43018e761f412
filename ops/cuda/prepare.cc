#include "ops/cuda/prepare.h"

#include <algorithm>

namespace tandem::cuda {
namespace {

// With a shorter side, most threads of a tile would have nothing to do.
constexpr int64_t kShortestTransposedSide = 8;

std::optional<TransposeArgs> AsTransposition(DType dtype, std::vector<RowWalk::Dimension> dimensions) {
  const RowWalk::Dimension down = dimensions[0];
  dimensions.erase(dimensions.begin());
  const auto found = std::ranges::find(dimensions, 1, [](const auto& dimension) { return dimension.strides[0]; });
  if (down.strides[0] <= 1 || down.strides[1] != 1 || found == dimensions.end()) return std::nullopt;
  const RowWalk::Dimension across = *found;
  if (std::min(down.size, across.size) < kShortestTransposedSide) return std::nullopt;
  dimensions.erase(found);
  return TransposeArgs{dtype, ToWalk<2>(dimensions), down.size, across.size, down.strides[0], across.strides[1]};
}

}  // namespace

Lines LinesAlong(const Shape& shape, int axis) {
  return {ElementCount({shape.begin(), shape.begin() + axis}), shape[axis],
          ElementCount({shape.begin() + axis + 1, shape.end()})};
}

DeviceCopy::DeviceCopy(const Type& block, const Layout& from, const Layout& to)
    : from_bytes_(from.offset * SizeOf(block.dtype)), to_bytes_(to.offset * SizeOf(block.dtype)) {
  const RowWalk walk(block.shape, {from.strides, to.strides});
  copy_ = {block.dtype, ToWalk<2>(walk.dimensions())};
  transpose_ = AsTransposition(block.dtype, walk.dimensions());
}

void DeviceCopy::operator()(const Launch& launch, const void* from, void* to) const {
  if (copy_.walk.runs(1) == 0) return;
  const auto enqueue = [&](auto args) {
    args.from = static_cast<const char*>(from) + from_bytes_;
    args.to = static_cast<char*>(to) + to_bytes_;
    Enqueue(StreamOf(launch), args);
  };
  transpose_ ? enqueue(*transpose_) : enqueue(copy_);
}

DeviceFill::DeviceFill(const Type& block, const Attr& value, const Layout& to)
    : to_bytes_(to.offset * SizeOf(block.dtype)),
      fill_{block.dtype, WalkOver<2>(block.shape, {to.strides, to.strides}), true, ElementBits(value, block.dtype)} {}

void DeviceFill::operator()(const Launch& launch, void* to) const {
  if (fill_.walk.runs(1) == 0) return;
  CopyArgs args = fill_;
  args.to = static_cast<char*>(to) + to_bytes_;
  Enqueue(StreamOf(launch), args);
}

}  // namespace tandem::cuda
