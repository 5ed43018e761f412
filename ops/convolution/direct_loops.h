// The inner loops of direct convolution, on the calling thread. Their vectors run along the channels.
#ifndef OPS_CONVOLUTION_DIRECT_LOOPS_H_
#define OPS_CONVOLUTION_DIRECT_LOOPS_H_

#include <algorithm>
#include <cstdint>

namespace tandem::direct {

// The elements in a cache line.
inline constexpr int64_t kLineElements = 16;
// The right operand and the result of a product have rows of this many elements, of which the first `columns` count.
inline constexpr int64_t kWidth = 64;
// Products waste no work on a multiple of this many rows.
inline constexpr int64_t kRowMultiple = 6;
// The greatest depth of a product. A right operand of this depth stays near the first-level cache.
inline constexpr int64_t kMostDepth = 144;

// c[i, j] = the sum over k of a[i, k] * b[k, j]. Tables of offsets say where the elements of `a` and the rows of `c`
// lie, so a product can read the windows of an image, or add to them, without laying them out as a matrix.
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  // a[i, k] is a[a_rows[i] + a_columns[k]].
  const float* a;
  const int64_t* a_rows;
  const int64_t* a_columns;
  // Its rows are read up to kWidth, and so must be written that far.
  const float* b;
  // Row i starts at c[c_rows[i] * kWidth], or at c[i * kWidth] if `c_rows` is null. No two rows may be the same.
  float* c;
  const int64_t* c_rows;
  // Whether the sums are added to `c`.
  bool accumulates;
};

// Cache lines that will soon be used. A product fetches them one by one as it goes, so that memory and arithmetic
// overlap.
class Lookahead {
 public:
  // Forgets the lines that are still waiting.
  void Clear() { next_ = end_ = 0; }
  // Adds `rows` runs of `length` elements, or as much of them as there is room for.
  void Add(const float* first, int64_t rows, int64_t length, int64_t stride) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = 0; at < length + kLineElements - 1 && end_ < kMostLines; at += kLineElements) {
        lines_[end_++] = first + row * stride + std::min(at, length - 1);
      }
    }
  }
  void FetchOne() {
    if (next_ < end_) __builtin_prefetch(lines_[next_++], 0, 2);
  }

 private:
  static constexpr int kMostLines = 4096;

  int next_ = 0;
  int end_ = 0;
  const float* lines_[kMostLines];
};

void Multiply(const Product& product, Lookahead& lookahead);

// to[j * to_stride + i] = from[i * from_stride + j], for each of `rows` i and `columns` j.
void Transpose(int64_t rows, int64_t columns, const float* from, int64_t from_stride, float* to, int64_t to_stride);

}  // namespace tandem::direct

#endif  // OPS_CONVOLUTION_DIRECT_LOOPS_H_
