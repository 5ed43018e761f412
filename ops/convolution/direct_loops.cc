#include "ops/convolution/direct_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/convolution/direct_loops.cc"
#include "hwy/foreach_target.h"
// This must follow foreach_target.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::direct::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, 16>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());
// A tile's sums fill three quarters of the registers.
constexpr int kTileVectors = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// sum += a * b. With only 16 registers, GCC would move a tile's sums among them, and keep one in memory.
HWY_INLINE void AddProduct(hn::Vec<Tag> a, hn::Vec<Tag> b, hn::Vec<Tag>& sum) {
#if HWY_TARGET == HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The rows from `row` on, and `kVectors` vectors of columns from `column` on.
template <int kVectors>
HWY_NOINLINE void MultiplyTile(const Product& product, const float* b, int64_t row, int64_t column,
                               Lookahead& lookahead) {
  const Tag d;
  const int64_t rows = std::min(kRowMultiple, product.rows - row);
  hn::Vec<Tag> sums[kRowMultiple * kVectors];
  // A tile that is short of rows repeats its last.
  const auto row_of_a = [&](int i) { return product.a + product.a_rows[std::min(row + i, product.rows - 1)]; };
  const float* left[kRowMultiple];
#pragma GCC unroll 6
  for (int i = 0; i < kRowMultiple; ++i) left[i] = row_of_a(i);
  // Neighbouring rows share cache lines, so two rows of the next tile stand for all.
  const float* next_left[] = {row_of_a(2 * kRowMultiple - 1), row_of_a(kRowMultiple + 2)};
#pragma GCC unroll 24
  for (auto& sum : sums) sum = hn::Zero(d);
  const auto add_term = [&](int64_t at) HWY_ATTR __attribute__((always_inline)) {
    hn::Vec<Tag> right[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRowMultiple; ++i) {
      const auto factor = hn::Set(d, left[i][at]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) AddProduct(factor, right[v], sums[i * kVectors + v]);
    }
    b += kTileColumns;
  };
  const int64_t* at = product.a_columns;
  for (const int64_t* end = at + product.depth / 4 * 4; at != end; at += 4) {
    lookahead.FetchOne();
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      if (kVectors > 2 || k % 2 == 0) __builtin_prefetch(next_left[k / 2] + at[k]);
      add_term(at[k]);
    }
  }
  for (; at != product.a_columns + product.depth; ++at) add_term(*at);
  const bool accumulates = product.accumulates;
#pragma GCC unroll 6
  for (int i = 0; i < kRowMultiple; ++i) {
    if (i == rows) return;
    float* to = product.c + (product.c_rows == nullptr ? row + i : product.c_rows[row + i]) * kWidth + column;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v, to += kLanes) {
      hn::StoreU(accumulates ? hn::Add(sums[i * kVectors + v], hn::LoadU(d, to)) : sums[i * kVectors + v], d, to);
    }
  }
}

// Takes the narrowest tile that covers the columns that are left, or else the widest.
template <int kVectors = kTileVectors>
HWY_INLINE void MultiplyFittingTile(const Product& product, const float* b, int64_t row, int64_t column,
                                    Lookahead& lookahead) {
  if constexpr (kVectors > 1) {
    if (product.columns - column <= (kVectors - 1) * kLanes) {
      return MultiplyFittingTile<kVectors - 1>(product, b, row, column, lookahead);
    }
  }
  MultiplyTile<kVectors>(product, b, row, column, lookahead);
}

void MultiplyTiles(const Product& product, Lookahead& lookahead) {
  HWY_ALIGN float panel[kMostDepth * kTileColumns];
  for (int64_t column = 0; column < product.columns; column += kTileColumns) {
    // The rows of a narrower tile would share a few sets of the first-level cache, so they are put side by side.
    for (int64_t k = 0; kTileColumns < kWidth && k < product.depth; ++k) {
      std::copy_n(product.b + k * kWidth + column, kTileColumns, panel + k * kTileColumns);
    }
    for (int64_t row = 0; row < product.rows; row += kRowMultiple) {
      MultiplyFittingTile(product, kTileColumns < kWidth ? panel : product.b, row, column, lookahead);
    }
  }
}

// A vector of four elements from every fourth row.
template <class D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* from, int64_t stride) {
  if constexpr (d.MaxLanes() == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadQuads(half, from + half.MaxLanes() * stride, stride), LoadQuads(half, from, stride));
  }
}

// Turns four columns, of as many rows as a vector has lanes, into four vectors.
template <class D>
HWY_INLINE void TransposeQuads(D d, const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const auto r0 = LoadQuads(d, from, from_stride);
  const auto r1 = LoadQuads(d, from + from_stride, from_stride);
  const auto r2 = LoadQuads(d, from + 2 * from_stride, from_stride);
  const auto r3 = LoadQuads(d, from + 3 * from_stride, from_stride);
  const auto low02 = hn::InterleaveLower(d, r0, r2);
  const auto low13 = hn::InterleaveLower(d, r1, r3);
  const auto high02 = hn::InterleaveUpper(d, r0, r2);
  const auto high13 = hn::InterleaveUpper(d, r1, r3);
  hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
  hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
  hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
}

// Where the blocks do not come out even, the last overlaps the one before it.
template <class D>
void TransposeBlocks(D d, int64_t rows, int64_t columns, const float* from, int64_t from_stride, float* to,
                     int64_t to_stride) {
  constexpr int64_t kRows = hn::MaxLanes(D());
  if constexpr (kRows > 4) {
    if (rows < kRows) return TransposeBlocks(hn::Half<D>(), rows, columns, from, from_stride, to, to_stride);
  }
  const auto block = [&](int64_t i, int64_t j) HWY_ATTR {
    i = std::min(i, rows - kRows);
    j = std::min(j, columns - 4);
    TransposeQuads(d, from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
  };
  // The side whose rows lie far apart is gone through along its rows, as the processor's prefetchers expect.
  if (from_stride > to_stride) {
    for (int64_t i = 0; i < rows; i += kRows) {
      for (int64_t j = 0; j < columns; j += 4) block(i, j);
    }
  } else {
    for (int64_t j = 0; j < columns; j += 4) {
      for (int64_t i = 0; i < rows; i += kRows) block(i, j);
    }
  }
}

void TransposeMatrix(int64_t rows, int64_t columns, const float* from, int64_t from_stride, float* to,
                     int64_t to_stride) {
  if (rows >= 4 && columns >= 4) return TransposeBlocks(Tag(), rows, columns, from, from_stride, to, to_stride);
  for (int64_t j = 0; j < columns; ++j) {
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

}  // namespace
}  // namespace tandem::direct::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::direct {

HWY_EXPORT(MultiplyTiles);
HWY_EXPORT(TransposeMatrix);

void Multiply(const Product& product, Lookahead& lookahead) { HWY_DYNAMIC_DISPATCH(MultiplyTiles)(product, lookahead); }

void Transpose(int64_t rows, int64_t columns, const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(TransposeMatrix)(rows, columns, from, from_stride, to, to_stride);
}

}  // namespace tandem::direct
#endif
