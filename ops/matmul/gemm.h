// Blocked matrix products on the calling thread, for float and double. They allocate nothing.
#ifndef OPS_MATMUL_GEMM_H_
#define OPS_MATMUL_GEMM_H_

#include <cstdint>
#include <functional>

namespace tandem::gemm {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride = 1;

  Matrix Transposed() const { return {data, column_stride, row_stride}; }
  // The part that starts at this element.
  Matrix From(int64_t row, int64_t column = 0) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  operator Matrix<const T>() const { return {data, row_stride, column_stride}; }
};

// [rows, depth] x [depth, columns] -> [rows, columns].
struct Extent {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

constexpr int64_t RoundUp(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// Products waste no work on blocks of these multiples, on any instruction set.
inline constexpr int64_t kRowMultiple = 6;
inline constexpr int64_t kColumnMultiple = 32;

// A right operand, rearranged so that several products can use it, or its first rows and columns.
template <class T>
struct Packed {
  const T* data;
  int64_t depth;
};

constexpr int64_t PackedElements(int64_t depth, int64_t columns) { return depth * RoundUp(columns, kColumnMultiple); }

// Lets a product skip the work on one side of the diagonal that starts at row 0 and column `offset`.
struct Triangle {
  enum Kind {
    kNone,
    // Right of it the result is not wanted, and is written only up to a multiple of kColumnMultiple / 2 columns.
    kLowerResult,
    // The left operand has only zeros right of it, or left of it.
    kLowerLeft,
    kUpperLeft,
  };
  Kind kind = kNone;
  int64_t offset = 0;
};

// The size of Multiply's `scratch`, which is enough for every smaller product too.
int64_t ScratchElements(Extent extent);

// A right operand of any size, rearranged once for threads that each compute some rows of the result.
template <class T>
struct Shared {
  // It has room for PackedElements.
  T* data;
};

// How many parts of a Shared operand there are to pack. The rows of `extent` do not count.
int64_t SharedParts(Extent extent);

// Told that a block of the result, of `rows` x `columns` from that row and column on, is complete.
using Finished = std::function<void(int64_t row, int64_t column, int64_t rows, int64_t columns)>;

// Results have a column stride of 1. An element's sum has an order that depends on the depth alone.
template <class T>
struct Kernels {
  // `storage` has room for PackedElements.
  static Packed<T> Pack(Matrix<const T> b, int64_t depth, int64_t columns, T* storage);
  // c = a b, or c += a b. For operands that fit in the cache.
  static void MultiplyPacked(Extent extent, Matrix<const T> a, Packed<T> b, Matrix<T> c, bool accumulate = false,
                             Triangle triangle = {});
  // c = a b, for operands of any size.
  static void Multiply(Extent extent, Matrix<const T> a, Matrix<const T> b, Matrix<T> c, T* scratch,
                       const Finished& finished = nullptr);

  static void PackPart(Extent extent, Matrix<const T> b, int64_t part, Shared<T> storage);
  // As Multiply, once all parts of `b` are packed. The depth is not 0.
  static void MultiplyShared(Extent extent, Matrix<const T> a, Shared<T> b, Matrix<T> c, T* scratch,
                             const Finished& finished);
};

}  // namespace tandem::gemm

#endif  // OPS_MATMUL_GEMM_H_
