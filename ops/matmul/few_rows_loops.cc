#include "ops/matmul/few_rows_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/matmul/few_rows_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

using gemm::Extent;
using gemm::Matrix;

// How many rows or columns of the right operand are read side by side, which keeps the memory busy.
constexpr int kStreams = 8;

// Adds the terms of the first `kTerms` rows of `b` to `c`. `load` and `store` move one vector.
template <int kTerms, class Load, class Store>
HWY_INLINE void AddTerms(int64_t rows, Matrix<const float> a, Matrix<const float> b, Matrix<float> c, Load load,
                         Store store) {
  Vector<float> right[kTerms];
#pragma GCC unroll 8
  for (int k = 0; k < kTerms; ++k) right[k] = load(b.From(k).data);
  for (int64_t i = 0; i < rows; ++i) {
    Vector<float> sum = hn::Zero(Tag<float>());
#pragma GCC unroll 8
    for (int k = 0; k < kTerms; ++k) sum = hn::MulAdd(hn::Set(Tag<float>(), *a.From(i, k).data), right[k], sum);
    store(hn::Add(sum, load(c.From(i).data)), c.From(i).data);
  }
}

template <int kTerms>
void AddRows(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  int64_t j = 0;
  for (; j + kLanes<float> <= extent.columns; j += kLanes<float>) {
    AddTerms<kTerms>(
        extent.rows, a, {b.data + j, b.row_stride}, {c.data + j, c.row_stride},
        [](const float* from) HWY_ATTR { return hn::LoadU(Tag<float>(), from); },
        [](Vector<float> values, float* to) HWY_ATTR { hn::StoreU(values, Tag<float>(), to); });
  }
  if (j == extent.columns) return;
  const int64_t left = extent.columns - j;
  AddTerms<kTerms>(
      extent.rows, a, b.From(0, j), c.From(0, j), [=](const float* from) HWY_ATTR { return LoadTail(from, left); },
      [=](Vector<float> values, float* to) HWY_ATTR { StoreTail(values, to, left); });
}

// Each row of the result is a weighted sum of the rows of `b`.
void CombineRows(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  for (int64_t i = 0; i < extent.rows; ++i) std::fill_n(c.From(i).data, extent.columns, 0.0f);
  int64_t k = 0;
  for (; k + kStreams <= extent.depth; k += kStreams) AddRows<kStreams>(extent, a.From(0, k), b.From(k), c);
  for (; k < extent.depth; ++k) AddRows<1>(extent, a.From(0, k), b.From(k), c);
}

// Each element of the result is the dot product of two runs of memory.
void DotColumns(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  const Tag<float> d;
  const int64_t left = extent.depth % kLanes<float>;
  const int64_t whole = extent.depth - left;
  for (int64_t j = 0; j < extent.columns; j += kStreams) {
    // The last group repeats its last column.
    const int64_t count = std::min<int64_t>(kStreams, extent.columns - j);
    const float* columns[kStreams];
#pragma GCC unroll 8
    for (int s = 0; s < kStreams; ++s) columns[s] = b.From(0, j + std::min<int64_t>(s, count - 1)).data;
    for (int64_t i = 0; i < extent.rows; ++i) {
      const float* row = a.From(i).data;
      Vector<float> sums[kStreams];
#pragma GCC unroll 8
      for (int s = 0; s < kStreams; ++s) {
        sums[s] =
            left == 0 ? hn::Zero(d) : hn::Mul(hn::LoadN(d, row + whole, left), hn::LoadN(d, columns[s] + whole, left));
      }
      for (int64_t k = 0; k < whole; k += kLanes<float>) {
        const auto factor = hn::LoadU(d, row + k);
#pragma GCC unroll 8
        for (int s = 0; s < kStreams; ++s) sums[s] = hn::MulAdd(factor, hn::LoadU(d, columns[s] + k), sums[s]);
      }
#pragma GCC unroll 8
      for (int s = 0; s < kStreams; ++s) {
        if (s < count) *c.From(i, j + s).data = hn::ReduceSum(d, sums[s]);
      }
    }
  }
}

void MultiplyUnpacked(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  b.column_stride == 1 ? CombineRows(extent, a, b, c) : DotColumns(extent, a, b, c);
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

HWY_EXPORT(MultiplyUnpacked);

void gemm::MultiplyFewRows(Extent extent, Matrix<const float> a, Matrix<const float> b, Matrix<float> c) {
  HWY_DYNAMIC_DISPATCH(MultiplyUnpacked)(extent, a, b, c);
}

}  // namespace tandem
#endif
