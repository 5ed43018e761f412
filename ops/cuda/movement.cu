#include "ops/cuda/movement.h"
#include "ops/cuda/packs.h"

namespace tandem::cuda {
namespace {

template <class Bits>
struct CopyKernel : CopyArgs {
  TANDEM_DEVICE void operator()() const {
    constexpr int N = kPack<Bits>;
    for (int64_t item = FirstItem(); item < walk.runs(N); item += ItemStride()) {
      const auto run = walk.Find(item, N);
      Pack<Bits> pack;
      if (fills) {
        TANDEM_UNROLL
        for (int i = 0; i < N; ++i) pack.SetBits(i, static_cast<Bits>(bits));
      } else {
        pack = Load(static_cast<const Bits*>(from) + run.at[0], run.count, walk.step(0));
      }
      Store(pack, static_cast<Bits*>(to) + run.at[1], run.count, walk.step(1));
    }
  }
};

// A tile passes through shared memory, so that both its reads and its writes are contiguous.
constexpr int kTile = 64;
constexpr int kLinesAtOnce = kBlockThreads / kTile;

template <class Bits>
struct TransposeKernel : TransposeArgs {
  // Spreads a column over the banks, which are 4 bytes wide.
  static constexpr int kPitch = kTile + (sizeof(Bits) < 4 ? 4 / sizeof(Bits) : 1);

  constexpr int64_t tiles() const { return matrices.runs(1) * CeilDiv(rows, kTile) * CeilDiv(columns, kTile); }

  TANDEM_DEVICE void operator()() const {
    Bits* tile = SharedMemory<Bits>();
    const int64_t across = CeilDiv(columns, kTile);
    const int64_t per_matrix = across * CeilDiv(rows, kTile);
    const int along = ThreadIndex() % kTile;
    for (int64_t item = BlockIndex(); item < tiles(); item += BlockCount()) {
      const auto matrix = matrices.Find(item / per_matrix, 1);
      const int64_t row = item % per_matrix / across * kTile;
      const int64_t column = item % across * kTile;
      const int height = AtMost(kTile, rows - row);
      const int width = AtMost(kTile, columns - column);
      const Bits* source = static_cast<const Bits*>(from) + matrix.at[0] + row * from_row_stride + column;
      Bits* destination = static_cast<Bits*>(to) + matrix.at[1] + column * to_column_stride + row;
      TANDEM_UNROLL
      for (int first = 0; first < kTile; first += kLinesAtOnce) {
        const int line = first + ThreadIndex() / kTile;
        if (line < height && along < width) tile[line * kPitch + along] = source[line * from_row_stride + along];
      }
      SyncBlock();
      TANDEM_UNROLL
      for (int first = 0; first < kTile; first += kLinesAtOnce) {
        const int line = first + ThreadIndex() / kTile;
        if (line < width && along < height) destination[line * to_column_stride + along] = tile[along * kPitch + line];
      }
      SyncBlock();
    }
  }
};

// 16 bytes of f32, which is on one side of most casts.
constexpr int kCastPack = 4;

template <class C>
struct CastKernel : CastArgs {
  TANDEM_DEVICE Numbers<C, kCastPack> Read(int64_t at, int count) const {
    if constexpr (std::is_same_v<C, int64_t>) {
      const int64_t start = first + at;
      if (counts) return {{start, start + walk.step(0), start + 2 * walk.step(0), start + 3 * walk.step(0)}};
    }
    return LoadAs<C, kCastPack>(from_dtype, from, at, count, walk.step(0));
  }

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < walk.runs(kCastPack); item += ItemStride()) {
      const auto run = walk.Find(item, kCastPack);
      StoreAs<void>(Read(run.at[0], run.count), to_dtype, to, run.at[1], run.count);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const CopyArgs& args) {
  VisitBits(args.dtype, [&](auto zero) {
    using Bits = decltype(zero);
    Start(stream, GridOver(args.walk.runs(kPack<Bits>)), CopyKernel<Bits>{args});
  });
}

void Enqueue(const StreamContext& stream, const TransposeArgs& args) {
  VisitBits(args.dtype, [&](auto zero) {
    using Body = TransposeKernel<decltype(zero)>;
    const Body body{args};
    Start(stream, {body.tiles(), kBlockThreads, kTile * Body::kPitch * static_cast<int>(sizeof zero)}, body);
  });
}

void Enqueue(const StreamContext& stream, const CastArgs& args) {
  VisitWide(args.from_dtype,
            [&](auto zero) { Start(stream, GridOver(args.walk.runs(kCastPack)), CastKernel<decltype(zero)>{args}); });
}

}  // namespace tandem::cuda
