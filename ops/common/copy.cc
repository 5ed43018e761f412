#include "ops/common/copy.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "ops/common/convert.h"
#include "ops/common/tasks.h"

namespace tandem {
namespace {

template <class Bits>
void CopyElements(int64_t count, const char* from, int64_t from_step, char* to, int64_t to_step) {
  constexpr int64_t kSize = sizeof(Bits);
  if (from_step == 0 && to_step == 1) {
    Bits element;
    std::memcpy(&element, from, kSize);
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, &element, kSize);
    return;
  }
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
}

// A walk over dimensions that are given from the row outwards.
RowWalk WalkOver(const std::vector<RowWalk::Dimension>& dimensions) {
  Shape shape;
  std::vector<Shape> strides(2);
  for (size_t i = dimensions.size(); i-- > 0;) {
    shape.push_back(dimensions[i].size);
    strides[0].push_back(dimensions[i].strides[0]);
    strides[1].push_back(dimensions[i].strides[1]);
  }
  return {shape, strides};
}

bool IsDense(const Shape& shape, const Shape& strides) {
  const RowWalk walk(shape, {strides});
  return walk.dimensions().size() == 1 && walk.step(0) == 1;
}

}  // namespace

void CopyRun(int64_t size, int64_t count, const void* from, int64_t from_step, void* to, int64_t to_step) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  const auto copy = size == 4   ? CopyElements<uint32_t>
                    : size == 8 ? CopyElements<uint64_t>
                    : size == 2 ? CopyElements<uint16_t>
                                : CopyElements<uint8_t>;
  copy(count, static_cast<const char*>(from), from_step, static_cast<char*>(to), to_step);
}

BlockCopy::BlockCopy(const Type& block, const Layout& from, const Layout& to) : size_(SizeOf(block.dtype)) {
  constexpr int64_t kTile = 32;
  RowWalk walk(block.shape, {from.strides, to.strides});
  std::vector<RowWalk::Dimension> dimensions = walk.dimensions();
  const RowWalk::Dimension row = dimensions[0];
  const auto contiguous = std::find_if(dimensions.begin() + 1, dimensions.end(),
                                       [](const RowWalk::Dimension& dimension) { return dimension.strides[0] == 1; });
  if (row.strides[0] <= 1 || row.size <= kTile || contiguous == dimensions.end()) {
    pieces_.push_back({std::move(walk), from.offset, to.offset});
    return;
  }
  // A transposition. Short rows, and then the source's contiguous dimension, use each cache line while it is there.
  std::rotate(dimensions.begin() + 1, contiguous, contiguous + 1);
  dimensions[0].size = row.size % kTile;
  const int64_t tiled = row.size - dimensions[0].size;
  pieces_.push_back({WalkOver(dimensions), from.offset + tiled * row.strides[0], to.offset + tiled * row.strides[1]});
  dimensions[0].size = kTile;
  dimensions.insert(dimensions.begin() + 2, {tiled / kTile, {kTile * row.strides[0], kTile * row.strides[1]}});
  pieces_.push_back({WalkOver(dimensions), from.offset, to.offset});
}

void BlockCopy::operator()(const Launch& launch, const void* from, void* to) const {
  for (const Piece& piece : pieces_) {
    ParallelRanges(launch, piece.walk.elements(), kElementsPerTask, [&](int64_t begin, int64_t end, int) {
      piece.walk.ForEachRun(begin, end, [&](const RowWalk::Offsets& at, int64_t count) {
        CopyRun(size_, count, static_cast<const char*>(from) + (piece.from_offset + at[0]) * size_, piece.walk.step(0),
                static_cast<char*>(to) + (piece.to_offset + at[1]) * size_, piece.walk.step(1));
      });
    });
  }
}

BlockFill::BlockFill(const Type& block, const Attr& value, const Layout& to)
    : copy_(block, {0, Shape(block.rank(), 0)}, to) {
  const TdmAttr number = value.c();
  Conversion(value.kind() == Attr::Kind::kFloat ? DType::kF64 : DType::kI64, block.dtype)(&number.as, element_, 1);
}

void RequireNumber(const char* name, const Attr& value) {
  const Attr::Kind kind = value.kind();
  Require(kind == Attr::Kind::kBool || kind == Attr::Kind::kInt || kind == Attr::Kind::kFloat, "'", name,
          "': expected a number, but got ", Attr::KindName(kind));
}

Kernel FillKernel(const KernelSetup& setup, const Attr& value) {
  const Type type = setup.op().result().type();
  return [fill = BlockFill(type, value, {0, DenseStrides(type.shape)})](const Launch& launch) {
    fill(launch, launch.result());
  };
}

Kernel ViewKernel(const KernelSetup& setup, const std::vector<Layout>& views) {
  std::vector<BlockCopy> copies;
  for (int i = 0; i < std::ssize(views); ++i) {
    const Type type = setup.op().result(i).type();
    const Layout& view = views[i];
    setup.IsView(i, 0, type.elements() == 0 ? 0 : view.offset,
                 IsDense(type.shape, view.strides) ? Shape() : view.strides);
    copies.emplace_back(type, view, Layout{0, DenseStrides(type.shape)});
  }
  return [copies = std::move(copies)](const Launch& launch) {
    for (int i = 0; i < std::ssize(copies); ++i) copies[i](launch, launch.operand(0), launch.result(i));
  };
}

}  // namespace tandem
