// A stretch of a row, spread over the registers of a block's threads.
#ifndef OPS_NN_CUDA_ROW_TILE_H_
#define OPS_NN_CUDA_ROW_TILE_H_

#include "ops/cuda/packs.h"
#include "ops/nn/cuda/rows.h"

namespace tandem::cuda {

template <class T, int kPacks>
class RowTile {
 public:
  static constexpr int N = kPack<T>;

  static TANDEM_DEVICE int Capacity() { return kPacks * ThreadCount() * N; }

  // Loads as many of the `left` elements from `first` on as fit.
  TANDEM_DEVICE RowTile(const T* first, int64_t left) : length_(AtMost(Capacity(), left)) {
    TANDEM_UNROLL
    for (int k = 0; k < kPacks; ++k) packs_[k] = Load(first + Offset(k), AtMost(N, length_ - Offset(k)));
  }

  // Past its count, a pack holds zeros.
  TANDEM_DEVICE const Pack<T>& operator[](int k) const { return packs_[k]; }

  // Calls visit(k, offset in the tile, count) for each of this thread's packs that has elements.
  template <class Visit>
  TANDEM_DEVICE void ForEachPack(Visit visit) const {
    TANDEM_UNROLL
    for (int k = 0; k < kPacks; ++k) {
      if (Offset(k) < length_) visit(k, Offset(k), AtMost(N, length_ - Offset(k)));
    }
  }

  // Calls visit(k, i) for each of this thread's elements.
  template <class Visit>
  TANDEM_DEVICE void ForEachElement(Visit visit) const {
    ForEachPack([&](int k, int, int count) {
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) {
        if (i < count) visit(k, i);
      }
    });
  }

  // Writes element(k, i) to the same places of another row.
  template <class Element>
  TANDEM_DEVICE void Write(T* first, Element element) const {
    ForEachPack([&](int k, int at, int count) {
      Pack<T> pack;
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) pack.Set(i, element(k, i));
      Store(pack, first + at, count);
    });
  }

 private:
  static TANDEM_DEVICE int Offset(int k) { return (k * ThreadCount() + ThreadIndex()) * N; }

  int length_;
  Pack<T> packs_[kPacks];
};

template <class Body>
void StartOnRows(const StreamContext& stream, Grid grid, const Body& body) {
  // Starting a block takes about as long as a short row does, so there are only enough to fill the GPU.
  constexpr int64_t kBlocksPerMultiprocessor = 32;
  grid.blocks = std::min(grid.blocks, stream.device->multiprocessors * kBlocksPerMultiprocessor);
  grid.shared_bytes = kAcrossBlockBytes;
  Start<kMaxRowThreads>(stream, grid, body);
}

}  // namespace tandem::cuda

#endif  // OPS_NN_CUDA_ROW_TILE_H_
