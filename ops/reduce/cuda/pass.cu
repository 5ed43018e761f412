#include <limits>

#include "ops/cuda/packs.h"
#include "ops/reduce/cuda/pass.h"

#ifdef __CUDACC__
#include <cub/warp/warp_reduce.cuh>
#endif

namespace tandem::cuda {
namespace {

// The loads that a thread has under way at once.
constexpr int kBatch = 4;

template <class C>
struct Combine {
  TANDEM_DEVICE C operator()(C a, C b) const {
    if (reduction == Reduction::kSum) return Plus(a, b);
    return reduction == Reduction::kMax ? Maximum(a, b) : Minimum(a, b);
  }

  TANDEM_DEVICE C identity() const {
    using Limits = std::numeric_limits<C>;
    if constexpr (std::is_floating_point_v<C>) {
      if (reduction == Reduction::kSum) return -C{0};
      return reduction == Reduction::kMax ? -Limits::infinity() : Limits::infinity();
    } else {
      if (reduction == Reduction::kSum) return 0;
      return reduction == Reduction::kMax ? Limits::min() : Limits::max();
    }
  }

  Reduction reduction;
};

// Valid in the warp's first lane.
template <class C>
TANDEM_DEVICE C OverWarp(C value, Combine<C> combine) {
#ifdef __CUDACC__
  __shared__ typename cub::WarpReduce<C>::TempStorage storage[kBlockThreads / kWarp];
  return cub::WarpReduce<C>(storage[ThreadIndex() / kWarp]).Reduce(value, combine);
#else
  for (int mask = 1; mask < kWarp; mask *= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
#endif
}

// A warp for each chunk of a row.
template <class T>
struct AlongRowsKernel : ReduceArgs {
  TANDEM_DEVICE void operator()() const {
    constexpr int N = kPack<T>;
    const Combine<Wide<T>> combine{reduction};
    const int lane = ThreadIndex() % kWarp;
    const int64_t chunks = pass.chunks();
    for (int64_t item = FirstItem() / kWarp; item < pass.outer * chunks; item += ItemStride() / kWarp) {
      const int64_t first = item % chunks * ReductionPass::kChunkOfWarp;
      const T* x = static_cast<const T*>(from) + item / chunks * pass.length + first;
      const int length = AtMost(ReductionPass::kChunkOfWarp, pass.length - first);
      Wide<T> total = combine.identity();
      for (int at = lane * N; at < length; at += kBatch * kWarp * N) {
        Pack<T> packs[kBatch];
        TANDEM_UNROLL
        for (int k = 0; k < kBatch; ++k)
          packs[k] = Load(x + at + k * kWarp * N, AtMost(N, length - at - k * kWarp * N));
        TANDEM_UNROLL
        for (int k = 0; k < kBatch; ++k) {
          const int count = length - at - k * kWarp * N;
          if (count <= 0) break;
          Wide<T> part = packs[k][0];
          TANDEM_UNROLL
          for (int i = 1; i < N; ++i) part = i < count ? combine(part, packs[k][i]) : part;
          total = combine(total, part);
        }
      }
      total = OverWarp(total, combine);
      if (lane == 0) WriteElement(total, to_dtype, to, item);
    }
  }
};

// A thread for each chunk of a few neighbouring columns.
template <class T>
struct AcrossRowsKernel : ReduceArgs {
  static constexpr int N = kPack<T>;

  constexpr int64_t items() const { return pass.outer * pass.chunks() * CeilDiv(pass.inner, N); }

  TANDEM_DEVICE void operator()() const {
    const Combine<Wide<T>> combine{reduction};
    const int64_t chunks = pass.chunks();
    const int64_t across = CeilDiv(pass.inner, N);
    for (int64_t item = FirstItem(); item < items(); item += ItemStride()) {
      const int64_t result_row = item / across;
      const int64_t column = item % across * N;
      const int64_t first = result_row % chunks * ReductionPass::kChunkOfThread;
      const T* x = static_cast<const T*>(from) + (result_row / chunks * pass.length + first) * pass.inner + column;
      const int rows = AtMost(ReductionPass::kChunkOfThread, pass.length - first);
      const int count = AtMost(N, pass.inner - column);
      Numbers<Wide<T>, N> totals;
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) totals[i] = combine.identity();
      for (int row = 0; row < rows; row += kBatch) {
        Pack<T> packs[kBatch];
        TANDEM_UNROLL
        for (int k = 0; k < kBatch; ++k) packs[k] = Load(x + (row + k) * pass.inner, row + k < rows ? count : 0);
        TANDEM_UNROLL
        for (int k = 0; k < kBatch; ++k) {
          if (row + k >= rows) break;
          TANDEM_UNROLL
          for (int i = 0; i < N; ++i) totals[i] = combine(totals[i], packs[k][i]);
        }
      }
      StoreAs<Wide<T>>(totals, to_dtype, to, result_row * pass.inner + column, count);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const ReduceArgs& args) {
  const auto start = [&](auto zero) {
    using T = decltype(zero);
    if (args.pass.takes_warps()) return Start(stream, GridOver(args.pass.results() * kWarp), AlongRowsKernel<T>{args});
    const AcrossRowsKernel<T> body{args};
    Start(stream, GridOver(body.items()), body);
  };
  if (IsFloat(args.from_dtype)) return VisitFloat(args.from_dtype, start);
  args.from_dtype == DType::kU64 ? start(uint64_t{}) : start(int64_t{});
}

}  // namespace tandem::cuda
