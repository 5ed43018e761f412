// A tile of the result stays in registers, its rows of the left operand in the first-level cache, and a packed block of
// the right operand in the second.
#include "ops/matmul/gemm.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/matmul/gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::gemm::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A packed operand is a series of panels, each of two vectors by the whole depth, with zeros past the last column.
template <class T>
using Tag = hn::CappedTag<T, kColumnMultiple / 2>;
template <class T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
template <class T>
constexpr int64_t kPanel = 2 * kLanes<T>;

// Transposes 4 x 4 floats or 2 x 2 doubles.
template <class T>
HWY_INLINE void TransposeSquare(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  const hn::Full128<T> d;
  const auto r0 = hn::LoadU(d, from);
  const auto r1 = hn::LoadU(d, from + from_stride);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, to + to_stride);
  } else {
    const auto r2 = hn::LoadU(d, from + 2 * from_stride);
    const auto r3 = hn::LoadU(d, from + 3 * from_stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2);
    const auto high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
  }
}

template <class T>
void PackPanels(Matrix<const T> b, int64_t depth, int64_t columns, T* packed) {
  const Tag<T> d;
  constexpr int64_t kSquare = 16 / sizeof(T);
  constexpr int64_t kStreams = 8;
  // The fast loops fill the first `done_depth` rows of the full panels.
  const int64_t full = columns - columns % kPanel<T>;
  int64_t done_depth = 0;
  if (b.column_stride == 1) {
    done_depth = depth;
    for (int64_t first = 0; first < depth; first += kStreams) {
      for (int64_t j = 0; j < full; j += kPanel<T>) {
        for (int64_t k = first; k < std::min(depth, first + kStreams); ++k) {
          const T* from = b.From(k).data + j;
          T* to = packed + j * depth + k * kPanel<T>;
          hn::StoreU(hn::LoadU(d, from), d, to);
          hn::StoreU(hn::LoadU(d, from + kLanes<T>), d, to + kLanes<T>);
        }
      }
    }
  } else if (b.row_stride == 1) {
    done_depth = depth - depth % kSquare;
    for (int64_t j = 0; j < full; j += kSquare) {
      const T* from = b.From(0, j).data;
      T* to = packed + (j - j % kPanel<T>)*depth + j % kPanel<T>;
      for (int64_t k = 0; k < done_depth; k += kSquare) {
        TransposeSquare(from + k, b.column_stride, to + k * kPanel<T>, kPanel<T>);
      }
    }
  }
  for (int64_t j = 0; j < columns; j += kPanel<T>) {
    for (int64_t k = j < full ? done_depth : 0; k < depth; ++k) {
      T* to = packed + j * depth + k * kPanel<T>;
      for (int64_t lane = 0; lane < kPanel<T>; ++lane) to[lane] = j + lane < columns ? *b.From(k, j + lane).data : 0;
    }
  }
}

template <class T>
HWY_INLINE void MultiplyTile(Extent tile, Matrix<const T> a, const T* panel, Matrix<T> c, bool accumulate) {
  const Tag<T> d;
  hn::Vec<Tag<T>> sums[kRowMultiple][2];
  const T* rows[kRowMultiple];
#pragma GCC unroll 6
  for (int i = 0; i < kRowMultiple; ++i) {
    // A tile that is short of rows repeats its last.
    const int64_t row = std::min<int64_t>(i, tile.rows - 1);
    rows[i] = a.From(row).data;
    __builtin_prefetch(c.From(row).data + kPanel<T> - 1);
    sums[i][0] = sums[i][1] = hn::Zero(d);
  }
#pragma GCC unroll 4
  for (int64_t k = 0, at = 0; k < tile.depth; ++k, at += a.column_stride, panel += kPanel<T>) {
    const auto left = hn::LoadU(d, panel);
    const auto right = hn::LoadU(d, panel + kLanes<T>);
#pragma GCC unroll 6
    for (int i = 0; i < kRowMultiple; ++i) {
      const auto factor = hn::Set(d, rows[i][at]);
      sums[i][0] = hn::MulAdd(factor, left, sums[i][0]);
      sums[i][1] = hn::MulAdd(factor, right, sums[i][1]);
    }
  }
  if (HWY_LIKELY(tile.rows == kRowMultiple && tile.columns == kPanel<T>)) {
#pragma GCC unroll 12
    for (int i = 0; i < 2 * kRowMultiple; ++i) {
      T* to = c.From(i / 2).data + i % 2 * kLanes<T>;
      hn::StoreU(accumulate ? hn::Add(sums[i / 2][i % 2], hn::LoadU(d, to)) : sums[i / 2][i % 2], d, to);
    }
    return;
  }
  T spilled[kRowMultiple * kPanel<T>];
#pragma GCC unroll 12
  for (int i = 0; i < 2 * kRowMultiple; ++i) hn::StoreU(sums[i / 2][i % 2], d, spilled + i * kLanes<T>);
  for (int64_t i = 0; i < tile.rows; ++i) {
    for (int64_t j = 0; j < tile.columns; j += kLanes<T>) {
      T* to = c.From(i).data + j;
      const auto sum = hn::LoadU(d, spilled + i * kPanel<T> + j);
      if (tile.columns - j >= kLanes<T>) {
        hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(d, to)) : sum, d, to);
      } else {
        hn::StoreN(accumulate ? hn::Add(sum, hn::LoadN(d, to, tile.columns - j)) : sum, d, to, tile.columns - j);
      }
    }
  }
}

template <class T>
void MultiplyPanels(Extent extent, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate) {
  for (int64_t i = 0; i < extent.rows; i += kRowMultiple) {
    for (int64_t j = 0; j < extent.columns; j += kPanel<T>) {
      const Extent tile{std::min(kRowMultiple, extent.rows - i), std::min(kPanel<T>, extent.columns - j), extent.depth};
      MultiplyTile<T>(tile, a.From(i), b.data + j * b.depth, {c.From(i).data + j, c.row_stride}, accumulate);
    }
  }
}

}  // namespace
}  // namespace tandem::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::gemm {
namespace {

constexpr int64_t kBlockRows = 1536;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockDepth = 256;

// Lays out each run of kRowMultiple rows as [depth, kRowMultiple], so that a tile reads few cache lines.
template <class T>
void PackRows(Matrix<const T> a, int64_t rows, int64_t depth, T* packed) {
  constexpr int64_t kStreams = 8;
  for (int64_t first = 0; first < depth; first += kStreams) {
    for (int64_t i = 0; i < rows; i += kRowMultiple) {
      const int64_t count = std::min(kRowMultiple, rows - i);
      for (int64_t k = first; k < std::min(depth, first + kStreams); ++k) {
        T* to = packed + i * depth + k * kRowMultiple;
        if (a.row_stride == 1 && count == kRowMultiple) {
          std::memcpy(to, a.From(i, k).data, kRowMultiple * sizeof(T));
        } else {
          for (int64_t row = 0; row < count; ++row) to[row] = *a.From(i + row, k).data;
        }
      }
    }
  }
}

int64_t RightBlockElements(Extent extent) {
  return PackedElements(std::min(extent.depth, kBlockDepth), std::min(extent.columns, kBlockColumns));
}

}  // namespace

int64_t ScratchElements(Extent extent) {
  const int64_t left = RoundUp(std::min(extent.rows, kBlockRows), kRowMultiple) * std::min(extent.depth, kBlockDepth);
  return RightBlockElements(extent) + RoundUp(left, kColumnMultiple);
}

template <class T>
Packed<T> Kernels<T>::Pack(Matrix<const T> b, int64_t depth, int64_t columns, T* storage) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(PackPanels<T>)(b, depth, columns, storage);
  return {storage, depth};
}

template <class T>
void Kernels<T>::MultiplyPacked(Extent extent, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MultiplyPanels<T>)(extent, a, b, c, accumulate);
}

template <class T>
void Kernels<T>::Multiply(Extent extent, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, T* scratch,
                          const Finished& finished) {
  if (extent.depth == 0) {
    MultiplyPacked(extent, a, {scratch, 0}, c);
    if (finished) finished(0, 0, extent.rows, extent.columns);
    return;
  }
  T* packed_rows = scratch + RightBlockElements(extent);
  const bool pack_rows = a.column_stride != 1;
  // Blocks of equal depth, so that none is too shallow to pay for its pass over the result.
  const int64_t blocks = RoundUp(extent.depth, kBlockDepth) / kBlockDepth;
  const int64_t block_depth = RoundUp(extent.depth, blocks) / blocks;
  for (int64_t i = 0; i < extent.rows; i += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, extent.rows - i);
    for (int64_t k = 0; k < extent.depth; k += block_depth) {
      const int64_t depth = std::min(block_depth, extent.depth - k);
      if (pack_rows) PackRows(a.From(i, k), rows, depth, packed_rows);
      for (int64_t j = 0; j < extent.columns; j += kBlockColumns) {
        const int64_t columns = std::min(kBlockColumns, extent.columns - j);
        const Packed<T> right = Pack(b.From(k, j), depth, columns, scratch);
        for (int64_t row = 0; row < rows; row += kRowMultiple) {
          const Matrix<const T> left =
              pack_rows ? Matrix<const T>{packed_rows + row * depth, 1, kRowMultiple} : a.From(i + row, k);
          const Extent strip{std::min(kRowMultiple, rows - row), columns, depth};
          MultiplyPacked(strip, left, right, c.From(i + row, j), k > 0);
          if (finished && k + depth == extent.depth) finished(i + row, j, strip.rows, columns);
        }
      }
    }
  }
}

template struct Kernels<float>;
template struct Kernels<double>;

}  // namespace tandem::gemm
#endif
