#include "ops/common/copy.h"

#include <algorithm>
#include <bit>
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

constexpr int64_t kTile = 64;

// Copies `count` strips that are neighbours in the source, and `to_step` apart in the destination. Tiles pass through a
// buffer, as strides that are powers of two would have the cache lines of one tile evict each other.
template <class Bits>
void Transpose(int64_t count, const RowWalk::Dimension strip, const char* from, char* to, int64_t to_step) {
  constexpr int64_t kSize = sizeof(Bits);
  Bits tile[kTile][kTile];
  for (int64_t done = 0; done < count; done += kTile) {
    const int64_t length = std::min(kTile, count - done);
    for (int64_t i = 0; i < strip.size; ++i) {
      std::memcpy(tile[i], from + (i * strip.strides[0] + done) * kSize, length * kSize);
    }
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t i = 0; i < strip.size; ++i) {
        std::memcpy(to + ((done + j) * to_step + i * strip.strides[1]) * kSize, &tile[i][j], kSize);
      }
    }
  }
}

// Calls `visit` with an unsigned zero of `size` bytes.
template <class Visitor>
void VisitBits(int64_t size, const Visitor& visit) {
  if (size == 4) return visit(uint32_t{});
  if (size == 8) return visit(uint64_t{});
  return size == 2 ? visit(uint16_t{}) : visit(uint8_t{});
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

}  // namespace

void CopyRun(int64_t size, int64_t count, const void* from, int64_t from_step, void* to, int64_t to_step) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  VisitBits(size, [&](auto zero) {
    CopyElements<decltype(zero)>(count, static_cast<const char*>(from), from_step, static_cast<char*>(to), to_step);
  });
}

BlockCopy::BlockCopy(const Type& block, const Layout& from, const Layout& to) : size_(SizeOf(block.dtype)) {
  RowWalk walk(block.shape, {from.strides, to.strides});
  std::vector<RowWalk::Dimension> dimensions = walk.dimensions();
  const RowWalk::Dimension row = dimensions[0];
  const auto contiguous = std::find_if(dimensions.begin() + 1, dimensions.end(),
                                       [](const RowWalk::Dimension& dimension) { return dimension.strides[0] == 1; });
  if (row.strides[0] <= 1 || contiguous == dimensions.end()) {
    pieces_.push_back({std::move(walk), from.offset, to.offset});
    return;
  }
  // A transposition: walk along the source's contiguous dimension, with the row cut into whole strips and a rest.
  std::rotate(dimensions.begin(), contiguous, contiguous + 1);
  const auto add_strips = [&](int64_t start, int64_t count, int64_t width) {
    if (count == 0 || width == 0) return;
    dimensions[1] = {count, {width * row.strides[0], width * row.strides[1]}};
    pieces_.push_back({WalkOver(dimensions),
                       from.offset + start * row.strides[0],
                       to.offset + start * row.strides[1],
                       {width, row.strides}});
  };
  add_strips(0, row.size / kTile, kTile);
  add_strips(row.size / kTile * kTile, 1, row.size % kTile);
}

void BlockCopy::operator()(const Launch& launch, const void* from, void* to) const {
  for (const Piece& piece : pieces_) {
    const RowWalk& walk = piece.walk;
    const auto copy_run = [&](const RowWalk::Offsets& at, int64_t count) {
      const char* source = static_cast<const char*>(from) + (piece.from_offset + at[0]) * size_;
      char* destination = static_cast<char*>(to) + (piece.to_offset + at[1]) * size_;
      if (piece.strip.size == 1) return CopyRun(size_, count, source, walk.step(0), destination, walk.step(1));
      VisitBits(size_,
                [&](auto zero) { Transpose<decltype(zero)>(count, piece.strip, source, destination, walk.step(1)); });
    };
    ParallelRanges(launch, walk.elements(), ItemsPerTask(piece.strip.size),
                   [&](int64_t begin, int64_t end, int) { walk.ForEachRun(begin, end, copy_run); });
  }
}

uint64_t ElementBits(const Attr& value, DType dtype) {
  const TdmAttr number = value.c();
  alignas(8) char element[8] = {};
  Conversion(value.kind() == Attr::Kind::kFloat ? DType::kF64 : DType::kI64, dtype)(&number.as, element, 1);
  return std::bit_cast<uint64_t>(element);
}

BlockFill::BlockFill(const Type& block, const Attr& value, const Layout& to)
    : copy_(block, {0, Shape(block.rank(), 0)}, to), element_(ElementBits(value, block.dtype)) {}

bool IsDense(const Shape& shape, const Shape& strides) {
  const RowWalk walk(shape, {strides});
  return walk.dimensions().size() == 1 && walk.step(0) == 1;
}

void RequireNumber(const char* name, const Attr& value) {
  const Attr::Kind kind = value.kind();
  Require(kind == Attr::Kind::kBool || kind == Attr::Kind::kInt || kind == Attr::Kind::kFloat, "'", name,
          "': expected a number, but got ", Attr::KindName(kind));
}

}  // namespace tandem
