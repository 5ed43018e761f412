// The matrices of attention's kernels. A warp owns 16 rows of one side, queries or keys, and keeps them in registers.
// The other side passes through shared memory a tile at a time. Heads are padded with zeros to kDim.
#ifndef OPS_NN_CUDA_ATTENTION_TILES_H_
#define OPS_NN_CUDA_ATTENTION_TILES_H_

#include "ops/cuda/packs.h"
#include "ops/nn/cuda/attention.h"

namespace tandem::cuda {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kRowsOfWarp = 16;
inline constexpr int kRowsOfBlock = kAttentionThreads / kWarp * kRowsOfWarp;

// One head's rows from some row on.
template <class T>
struct Head {
  TANDEM_DEVICE Head(const HeadsOf& tensor, int64_t sequence, int64_t head, int64_t first)
      : data(static_cast<T*>(tensor.data) + sequence * tensor.batch_stride + head * tensor.head_stride +
             first * tensor.row_stride),
        stride(tensor.row_stride),
        rows(AtMost(kRowsOfBlock, tensor.length - first)),
        dim(tensor.dim) {}

  TANDEM_DEVICE T* At(int row, int column) const { return data + row * stride + column; }
  // How many of `most` elements from there exist.
  TANDEM_DEVICE int Count(int most, int row, int column) const { return row < rows ? AtMost(most, dim - column) : 0; }

  T* data;
  int64_t stride;
  int rows;
  int dim;
};

// A thread has elements of two of its block's rows, numbered 0 and 1.
TANDEM_DEVICE int OwnRow(int half) {
  return ThreadIndex() / kWarp * kRowsOfWarp + ThreadIndex() % kWarp / 4 + 8 * half;
}
// The first of its two columns in every 8.
TANDEM_DEVICE int OwnColumn() { return ThreadIndex() % 4 * 2; }

// Combines the values of the four threads that share a row.
template <class Combine>
TANDEM_DEVICE float AlongRow(float value, Combine combine) {
  value = combine(value, ShuffleXor(value, 1));
  return combine(value, ShuffleXor(value, 2));
}

// A warp's rows of floats.
template <int kColumns>
struct Sums {
  // Calls visit(which of the thread's rows, column, element).
  template <class Visit>
  TANDEM_DEVICE void ForEach(Visit visit) {
    TANDEM_UNROLL
    for (int i = 0; i < kColumns / 2; ++i) visit(i % 4 / 2, i / 4 * 8 + OwnColumn() + i % 2, values[i]);
  }

  // Calls visit(which of the thread's rows, column, element, the other's element).
  template <class Visit>
  TANDEM_DEVICE void ForEachWith(Sums& other, Visit visit) {
    TANDEM_UNROLL
    for (int i = 0; i < kColumns / 2; ++i)
      visit(i % 4 / 2, i / 4 * 8 + OwnColumn() + i % 2, values[i], other.values[i]);
  }

  // Writes the thread's rows, each times its factor.
  template <class T>
  TANDEM_DEVICE void Write(const Head<T>& head, float first_factor, float second_factor) const {
    TANDEM_UNROLL
    for (int i = 0; i < kColumns / 2; i += 2) {
      const int row = OwnRow(i % 4 / 2);
      const int column = i / 4 * 8 + OwnColumn();
      const float factor = i % 4 == 0 ? first_factor : second_factor;
      const Pack<T, 2> pair{{ToPairBits<T>(values[i] * factor, values[i + 1] * factor)}};
      Store(pair, head.At(row, column), head.Count(2, row, column));
    }
  }

  // Four for every 8 columns, as MultiplyMatrices takes them.
  float values[kColumns / 2] = {};
};

// A warp's rows of a head.
template <class T, int kDim>
struct OwnRows {
  TANDEM_DEVICE explicit OwnRows(const Head<T>& head) {
    TANDEM_UNROLL
    for (int i = 0; i < kDim / 4; ++i) {
      const int row = OwnRow(i % 2);
      const int column = i / 2 * 8 + OwnColumn();
      words[i] = Load<T, 2>(head.At(row, column), head.Count(2, row, column)).words[0];
    }
  }

  // Four for every 16 columns, as MultiplyMatrices takes them.
  uint32_t words[kDim / 4];
};

// Two heads' rows in shared memory: keys and values, or queries and their results' gradients.
template <class T, int kDim>
struct Tiles {
  // Wider heads leave fewer registers for scores.
  static constexpr int kRows = kDim <= 64 ? 64 : 32;
  // With 16 bytes more, 8 rows lie in different banks.
  static constexpr int kPitch = kDim + 8;
  static constexpr int kBytes = 2 * kRows * kPitch * sizeof(T);

  static TANDEM_DEVICE T* At(int which, int row, int column) {
    return SharedMemory<T>() + (which * kRows + row) * kPitch + column;
  }

  // Every thread of the block must call it. `also` may write more shared memory, between the same barriers.
  template <class Also>
  static TANDEM_DEVICE void Fetch(const Head<T>& first, const Head<T>& second, Also also) {
    constexpr int kRowsAtOnce = kAttentionThreads / (kDim / 8);
    constexpr int kPacks = kRows / kRowsAtOnce;
    const int column = ThreadIndex() % (kDim / 8) * 8;
    const auto row = [](int i) { return i % kPacks * kRowsAtOnce + ThreadIndex() / (kDim / 8); };
    struct alignas(16) Aligned {
      Pack<T> pack;
    };
    Pack<T> packs[2 * kPacks];
    TANDEM_UNROLL
    for (int i = 0; i < 2 * kPacks; ++i) {
      const Head<T>& head = i < kPacks ? first : second;
      packs[i] = Load(head.At(row(i), column), head.Count(8, row(i), column));
    }
    SyncBlock();
    TANDEM_UNROLL
    for (int i = 0; i < 2 * kPacks; ++i) *reinterpret_cast<Aligned*>(At(i / kPacks, row(i), column)) = {packs[i]};
    also();
    SyncBlock();
  }

  // own * transpose(tile).
  static TANDEM_DEVICE Sums<kRows> Products(const OwnRows<T, kDim>& own, int which) {
    const int lane = ThreadIndex() % kWarp;
    Sums<kRows> products;
    TANDEM_UNROLL
    for (int column = 0; column < kDim; column += 16) {
      TANDEM_UNROLL
      for (int row = 0; row < kRows; row += 16) {
        uint32_t b[4];
        LoadMatrices<false>(At(which, row + lane / 16 * 8 + lane % 8, column + lane / 8 % 2 * 8), b);
        MultiplyMatrices<T>(own.words + column / 4, b, products.values + row / 2);
        MultiplyMatrices<T>(own.words + column / 4, b + 2, products.values + row / 2 + 4);
      }
    }
    return products;
  }

  // sums += weights * tile, with the weights rounded to T.
  static TANDEM_DEVICE void AddWeighted(const Sums<kRows>& weights, int which, Sums<kDim>& sums) {
    const int lane = ThreadIndex() % kWarp;
    TANDEM_UNROLL
    for (int row = 0; row < kRows; row += 16) {
      const float* w = weights.values + row / 2;
      const uint32_t a[] = {ToPairBits<T>(w[0], w[1]), ToPairBits<T>(w[2], w[3]), ToPairBits<T>(w[4], w[5]),
                            ToPairBits<T>(w[6], w[7])};
      TANDEM_UNROLL
      for (int column = 0; column < kDim; column += 16) {
        uint32_t b[4];
        LoadMatrices<true>(At(which, row + lane % 16, column + lane / 16 * 8), b);
        MultiplyMatrices<T>(a, b, sums.values + column / 2);
        MultiplyMatrices<T>(a, b + 2, sums.values + column / 2 + 4);
      }
    }
  }
};

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ATTENTION_TILES_H_
