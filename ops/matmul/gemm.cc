// A tile of the result stays in registers, its rows of the left operand in the first-level cache, and a packed block of
// the right operand in the second. The next rows and the next block are fetched while tiles are computed.
#include "ops/matmul/gemm.h"

#include <algorithm>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/matmul/gemm.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::gemm::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kBlockRows = 1536;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kLine = 64;

// A packed operand is a series of panels, each of two vectors by the whole depth. Zeros fill up the last vector that
// has columns, and one that has none is never read.
template <class T>
using Tag = hn::CappedTag<T, kColumnMultiple / 2>;
template <class T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());
template <class T>
constexpr int64_t kPanel = 2 * kLanes<T>;

// The elements in 128 bits.
template <class T>
constexpr int64_t kSquare = 16 / sizeof(T);

// A vector whose 128-bit parts come from every kSquare-th row.
template <class D>
HWY_INLINE hn::Vec<D> LoadParts(D d, const hn::TFromD<D>* from, int64_t stride) {
  if constexpr (d.MaxBytes() == 16) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadParts(half, from + half.MaxLanes() * stride, stride), LoadParts(half, from, stride));
  }
}

// Turns kLanes rows of kSquare elements into kSquare rows of a panel.
template <class T>
HWY_INLINE void Transpose(const T* from, int64_t stride, T* to) {
  const Tag<T> d;
  const auto r0 = LoadParts(d, from, stride);
  const auto r1 = LoadParts(d, from + stride, stride);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, to + kPanel<T>);
  } else {
    const auto r2 = LoadParts(d, from + 2 * stride, stride);
    const auto r3 = LoadParts(d, from + 3 * stride, stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2);
    const auto low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2);
    const auto high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + kPanel<T>);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * kPanel<T>);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * kPanel<T>);
  }
}

// Where the vector of columns that starts at `column` begins in a packed operand.
template <class T>
HWY_INLINE T* PackedVector(T* packed, int64_t depth, int64_t column) {
  return packed + (column - column % kPanel<T>)*depth + column % kPanel<T>;
}

template <class T>
void PackPanels(Matrix<const T> b, int64_t depth, int64_t columns, T* packed) {
  const Tag<T> d;
  constexpr int64_t kStreams = 8;
  // The fast loops fill the first `done_depth` rows of the full vectors.
  const int64_t full = columns - columns % kLanes<T>;
  int64_t done_depth = 0;
  if (b.column_stride == 1) {
    done_depth = depth;
    for (int64_t first = 0; first < depth; first += kStreams) {
      for (int64_t j = 0; j < full; j += kPanel<T>) {
        for (int64_t k = first; k < std::min(depth, first + kStreams); ++k) {
          const T* from = b.From(k).data + j;
          T* to = packed + j * depth + k * kPanel<T>;
          hn::StoreU(hn::LoadU(d, from), d, to);
          if (j + kLanes<T> < full) hn::StoreU(hn::LoadU(d, from + kLanes<T>), d, to + kLanes<T>);
        }
      }
    }
  } else if (b.row_stride == 1) {
    done_depth = depth - depth % kSquare<T>;
    for (int64_t j = 0; j < full; j += kLanes<T>) {
      for (int64_t k = 0; k < done_depth; k += kSquare<T>) {
        Transpose(b.From(0, j).data + k, b.column_stride, PackedVector(packed, depth, j) + k * kPanel<T>);
      }
    }
  }
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    for (int64_t k = j < full ? done_depth : 0; k < depth; ++k) {
      T* to = PackedVector(packed, depth, j) + k * kPanel<T>;
      if (b.column_stride == 1) {
        hn::StoreU(hn::LoadN(d, b.From(k, j).data, columns - j), d, to);
        continue;
      }
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) to[lane] = j + lane < columns ? *b.From(k, j + lane).data : 0;
    }
  }
}

// A tile has `kVectors` of a panel's vectors, of which only the last may be short of columns.
template <class T, int kVectors>
HWY_INLINE void MultiplyTile(Extent tile, Matrix<const T> a, const T* panel, Matrix<T> c, bool accumulate) {
  const Tag<T> d;
  constexpr int64_t kColumns = kVectors * kLanes<T>;
  hn::Vec<Tag<T>> sums[kRowMultiple * kVectors];
  const T* rows[kRowMultiple];
#pragma GCC unroll 6
  for (int i = 0; i < kRowMultiple; ++i) {
    // A tile that is short of rows repeats its last.
    const int64_t row = std::min<int64_t>(i, tile.rows - 1);
    rows[i] = a.From(row).data;
    if constexpr (kColumns * sizeof(T) > kLine) __builtin_prefetch(c.From(row).data);
    __builtin_prefetch(c.From(row).data + kColumns - 1);
  }
#pragma GCC unroll 12
  for (auto& sum : sums) sum = hn::Zero(d);
#pragma GCC unroll 4
  for (int64_t k = 0, at = 0; k < tile.depth; ++k, at += a.column_stride, panel += kPanel<T>) {
    hn::Vec<Tag<T>> right[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) right[v] = hn::LoadU(d, panel + v * kLanes<T>);
#pragma GCC unroll 6
    for (int i = 0; i < kRowMultiple; ++i) {
      const auto factor = hn::Set(d, rows[i][at]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) sums[i * kVectors + v] = hn::MulAdd(factor, right[v], sums[i * kVectors + v]);
    }
  }
  if (HWY_LIKELY(tile.rows == kRowMultiple && tile.columns == kColumns)) {
#pragma GCC unroll 12
    for (int i = 0; i < kRowMultiple * kVectors; ++i) {
      T* to = c.From(i / kVectors).data + i % kVectors * kLanes<T>;
      hn::StoreU(accumulate ? hn::Add(sums[i], hn::LoadU(d, to)) : sums[i], d, to);
    }
    return;
  }
  T spilled[kRowMultiple * kColumns];
#pragma GCC unroll 12
  for (int i = 0; i < kRowMultiple * kVectors; ++i) hn::StoreU(sums[i], d, spilled + i * kLanes<T>);
  for (int64_t i = 0; i < tile.rows; ++i) {
    for (int64_t j = 0; j < tile.columns; j += kLanes<T>) {
      T* to = c.From(i).data + j;
      const auto sum = hn::LoadU(d, spilled + i * kColumns + j);
      if (tile.columns - j >= kLanes<T>) {
        hn::StoreU(accumulate ? hn::Add(sum, hn::LoadU(d, to)) : sum, d, to);
      } else {
        hn::StoreN(accumulate ? hn::Add(sum, hn::LoadN(d, to, tile.columns - j)) : sum, d, to, tile.columns - j);
      }
    }
  }
}

// Fetches a block of memory into the cache a few lines at a time, between the tiles that come before its use.
class Lookahead {
 public:
  Lookahead() = default;
  // Done after `steps` steps. Either stride of the block must be 1 for it to do anything.
  template <class T>
  Lookahead(Matrix<const T> block, int64_t rows, int64_t columns, int64_t steps) {
    if (block.column_stride != 1) {
      block = block.Transposed();
      std::swap(rows, columns);
    }
    if (block.column_stride != 1) return;
    row_ = reinterpret_cast<const char*>(block.data);
    stride_ = block.row_stride * sizeof(T);
    width_ = columns * sizeof(T);
    rows_ = rows;
    lines_per_step_ = std::min(rows * (width_ / kLine + 1) / steps + 1, kMostLinesPerStep);
  }

  HWY_INLINE void Step() {
    for (int64_t i = 0; i < lines_per_step_ && rows_ > 0; ++i) {
      __builtin_prefetch(row_ + at_, 0, 2);
      at_ += kLine;
      if (at_ < width_) continue;
      at_ = 0;
      row_ += stride_;
      --rows_;
    }
  }

 private:
  // More would fill the queue of cache misses, and stall the tile.
  static constexpr int64_t kMostLinesPerStep = 14;

  const char* row_ = nullptr;
  int64_t stride_ = 0;
  int64_t width_ = 0;
  int64_t rows_ = 0;
  int64_t at_ = 0;
  int64_t lines_per_step_ = 0;
};

// At most kRowMultiple rows of the result.
template <class T>
HWY_NOINLINE void MultiplyStrip(Extent strip, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate,
                                Lookahead* next_left, Lookahead* next_right) {
  for (int64_t j = 0; j < strip.columns; j += kPanel<T>) {
    if (next_left != nullptr) {
      next_left->Step();
      next_right->Step();
    }
    const Extent tile{strip.rows, std::min(kPanel<T>, strip.columns - j), strip.depth};
    if (HWY_LIKELY(tile.columns > kLanes<T>)) {
      MultiplyTile<T, 2>(tile, a, b.data + j * b.depth, {c.data + j, c.row_stride}, accumulate);
    } else {
      MultiplyTile<T, 1>(tile, a, b.data + j * b.depth, {c.data + j, c.row_stride}, accumulate);
    }
  }
}

template <class T>
void MultiplyPanels(Extent extent, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate, Triangle triangle) {
  for (int64_t i = 0; i < extent.rows; i += kRowMultiple) {
    Extent strip{std::min(kRowMultiple, extent.rows - i), extent.columns, extent.depth};
    const int64_t diagonal_end = triangle.offset + i + strip.rows;
    int64_t skipped = 0;
    if (triangle.kind == Triangle::kLowerResult) {
      strip.columns = std::min(strip.columns, RoundUp(diagonal_end, kColumnMultiple / 2));
    } else if (triangle.kind == Triangle::kLowerLeft) {
      strip.depth = std::min(strip.depth, diagonal_end);
    } else if (triangle.kind == Triangle::kUpperLeft) {
      skipped = std::clamp<int64_t>(triangle.offset + i, 0, strip.depth);
      strip.depth -= skipped;
    }
    MultiplyStrip<T>(strip, a.From(i, skipped), {b.data + skipped * kPanel<T>, b.depth}, c.From(i), accumulate, nullptr,
                     nullptr);
  }
}

// Lays out each run of kRowMultiple rows as [depth, kRowMultiple], so that a tile reads few cache lines.
template <class T>
void PackRows(Matrix<const T> a, int64_t rows, int64_t depth, T* packed) {
  constexpr int64_t kStreams = 8;
  // The fast loop fills the full runs.
  const int64_t done = a.row_stride == 1 ? rows - rows % kRowMultiple : 0;
  for (int64_t first = 0; first < depth; first += kStreams) {
    const int64_t count = std::min(kStreams, depth - first);
    for (int64_t i = 0; i < done; i += kRowMultiple) {
      const T* from = a.From(i, first).data;
      T* to = packed + i * depth + first * kRowMultiple;
      for (int64_t k = 0; k < count; ++k, from += a.column_stride, to += kRowMultiple) {
        std::memcpy(to, from, kRowMultiple * sizeof(T));
      }
    }
  }
  for (int64_t i = done; i < rows; ++i) {
    T* to = packed + (i - i % kRowMultiple) * depth + i % kRowMultiple;
    for (int64_t k = 0; k < depth; ++k) to[k * kRowMultiple] = *a.From(i, k).data;
  }
}

// As near to `most` as cuts `size` into blocks of about equal size, so that none is too small to pay for its pass.
int64_t EvenBlock(int64_t size, int64_t most, int64_t multiple = 1) {
  const int64_t blocks = std::max<int64_t>(RoundUp(size, most) / most, 1);
  return RoundUp(RoundUp(size, blocks) / blocks, multiple);
}

int64_t RightBlockElements(Extent extent) {
  return PackedElements(std::min(extent.depth, kBlockDepth), std::min(extent.columns, kBlockColumns));
}

[[maybe_unused]] int64_t BlockElements(Extent extent) {
  const int64_t left = RoundUp(std::min(extent.rows, kBlockRows), kRowMultiple) * std::min(extent.depth, kBlockDepth);
  return RightBlockElements(extent) + RoundUp(left, kColumnMultiple);
}

// The blocks of a right operand, in the order of their use.
class RightBlocks {
 public:
  struct Block {
    int64_t k;
    int64_t j;
    int64_t depth;
    int64_t columns;
    // Where it starts in a Shared operand.
    int64_t offset;
  };

  // If `by_columns`, some columns of the result are completed before the next are begun.
  RightBlocks(Extent extent, bool by_columns)
      : extent_(extent),
        columns_(EvenBlock(extent.columns, kBlockColumns, kColumnMultiple)),
        depth_(EvenBlock(extent.depth, kBlockDepth)),
        across_(extent.columns == 0 ? 0 : RoundUp(extent.columns, columns_) / columns_),
        down_(extent.depth == 0 ? 0 : RoundUp(extent.depth, depth_) / depth_),
        by_columns_(by_columns) {}

  int64_t size() const { return across_ * down_; }
  Block operator[](int64_t index) const {
    const int64_t k = (by_columns_ ? index % down_ : index / across_) * depth_;
    const int64_t j = (by_columns_ ? index / down_ : index % across_) * columns_;
    const int64_t depth = std::min(depth_, extent_.depth - k);
    return {k, j, depth, std::min(columns_, extent_.columns - j), PackedElements(k, extent_.columns) + j * depth};
  }

 private:
  Extent extent_;
  int64_t columns_;
  int64_t depth_;
  int64_t across_;
  int64_t down_;
  bool by_columns_;
};

[[maybe_unused]] int64_t BlockCount(Extent extent) { return RightBlocks(extent, false).size(); }

template <class T>
void PackBlock(Extent extent, Matrix<const T> b, int64_t index, T* shared) {
  const RightBlocks::Block block = RightBlocks(extent, false)[index];
  PackPanels(b.From(block.k, block.j), block.depth, block.columns, shared + block.offset);
}

// Gives the strips of a left operand for one block of the right. Rows that are not runs of memory are packed a few
// strips at a time, just before their first use, so that the next few can be fetched in the meantime.
template <class T>
class LeftStrips {
 public:
  // `packed` has room for all rows of one block.
  LeftStrips(Matrix<const T> a, Extent extent, T* packed) : a_(a), extent_(extent), packed_(packed) {}

  // For a strip of `tiles` tiles. Strips must be taken in order, and `next` is the block after this one, if any.
  Matrix<const T> Take(int64_t row, const RightBlocks::Block& block, const RightBlocks::Block* next, int64_t tiles,
                       Lookahead* lookahead) const {
    if (a_.column_stride == 1) {
      *lookahead = Ahead(row + kRowMultiple, kRowMultiple, block, tiles);
      return a_.From(row, block.k);
    }
    // If no other block needs them, the packed rows take turns in one place, which stays in the cache.
    T* strip = packed_ + (block.columns == extent_.columns ? row % kPackedAtOnce : row) * block.depth;
    if (row % kPackedAtOnce == 0) {
      const int64_t rows = std::min(kPackedAtOnce, extent_.rows - row);
      const int64_t steps = tiles * RoundUp(rows, kRowMultiple) / kRowMultiple;
      if (block.j == 0) PackRows(a_.From(row, block.k), rows, block.depth, strip);
      if (row + rows == extent_.rows) {
        *lookahead = next != nullptr && next->j == 0 ? Ahead(0, kPackedAtOnce, *next, steps) : Lookahead();
      } else {
        *lookahead = block.j == 0 ? Ahead(row + rows, kPackedAtOnce, block, steps) : Lookahead();
      }
    }
    return {strip, 1, kRowMultiple};
  }

 private:
  static constexpr int64_t kPackedAtOnce = 16 * kRowMultiple;

  Lookahead Ahead(int64_t row, int64_t rows, const RightBlocks::Block& block, int64_t steps) const {
    if (row >= extent_.rows) return {};
    return {a_.From(row, block.k), std::min(rows, extent_.rows - row), block.depth, steps};
  }

  Matrix<const T> a_;
  Extent extent_;
  T* packed_;
};

// `b` is read only if `shared` is null.
template <class T>
void MultiplyBlocks(Extent extent, Matrix<const T> a, Matrix<const T> b, const T* shared, Matrix<T> c, T* scratch,
                    const Finished& finished) {
  // Either the left operand or the result is gone through several times. It should be the smaller.
  const RightBlocks blocks(extent, a.column_stride == 1 && extent.columns > extent.depth);
  const int64_t block_rows = EvenBlock(extent.rows, kBlockRows, kRowMultiple);
  for (int64_t i = 0; i < extent.rows; i += block_rows) {
    const int64_t rows = std::min(block_rows, extent.rows - i);
    const LeftStrips<T> left(a.From(i), {rows, extent.columns, extent.depth}, scratch + RightBlockElements(extent));
    for (int64_t index = 0; index < blocks.size(); ++index) {
      const RightBlocks::Block block = blocks[index];
      const bool is_last = index + 1 == blocks.size();
      const RightBlocks::Block next = is_last ? block : blocks[index + 1];
      if (shared == nullptr) PackPanels(b.From(block.k, block.j), block.depth, block.columns, scratch);
      const Packed<T> right{shared == nullptr ? scratch : shared + block.offset, block.depth};
      const int64_t tiles = RoundUp(block.columns, kPanel<T>) / kPanel<T>;
      Lookahead next_left;
      Lookahead next_right;
      if (shared == nullptr && !is_last) {
        next_right = Lookahead(b.From(next.k, next.j), next.depth, next.columns, tiles * (rows / kRowMultiple + 1));
      }
      for (int64_t row = 0; row < rows; row += kRowMultiple) {
        const Extent strip{std::min(kRowMultiple, rows - row), block.columns, block.depth};
        MultiplyStrip<T>(strip, left.Take(row, block, is_last ? nullptr : &next, tiles, &next_left), right,
                         c.From(i + row, block.j), block.k > 0, &next_left, &next_right);
        if (finished && block.k + block.depth == extent.depth) finished(i + row, block.j, strip.rows, block.columns);
      }
    }
  }
}

}  // namespace
}  // namespace tandem::gemm::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::gemm {

int64_t ScratchElements(Extent extent) { return HWY_STATIC_DISPATCH(BlockElements)(extent); }

template <class T>
Packed<T> Kernels<T>::Pack(Matrix<const T> b, int64_t depth, int64_t columns, T* storage) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(PackPanels<T>)(b, depth, columns, storage);
  return {storage, depth};
}

template <class T>
void Kernels<T>::MultiplyPacked(Extent extent, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate,
                                Triangle triangle) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MultiplyPanels<T>)(extent, a, b, c, accumulate, triangle);
}

template <class T>
void Kernels<T>::Multiply(Extent extent, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, T* scratch,
                          const Finished& finished) {
  if (extent.depth == 0) {
    MultiplyPacked(extent, a, {scratch, 0}, c);
    if (finished) finished(0, 0, extent.rows, extent.columns);
    return;
  }
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MultiplyBlocks<T>)(extent, a, b, nullptr, c, scratch, finished);
}

int64_t SharedParts(Extent extent) { return HWY_STATIC_DISPATCH(BlockCount)(extent); }

template <class T>
void Kernels<T>::PackPart(Extent extent, Matrix<const T> b, int64_t part, Shared<T> storage) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(PackBlock<T>)(extent, b, part, storage.data);
}

template <class T>
void Kernels<T>::MultiplyShared(Extent extent, Matrix<const T> a, Shared<T> b, Matrix<T> c, T* scratch,
                                const Finished& finished) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MultiplyBlocks<T>)(extent, a, Matrix<const T>{}, b.data, c, scratch, finished);
}

template struct Kernels<float>;
template struct Kernels<double>;

}  // namespace tandem::gemm
#endif
