// softmax, log_sum_exp, and cross_entropy with its gradient. A row may have any length.
#include <limits>

#include "ops/cuda/check_ids.h"
#include "ops/nn/cuda/row_tile.h"

namespace tandem::cuda {
namespace {

constexpr int kPacks = 4;

// The sum of exp(x - shift), in one pass. The shift is the largest element so far, held to the finite numbers.
template <class C>
struct ExpSum {
  TANDEM_DEVICE void RaiseShift(C largest) {
    const C next = std::fmax(shift, std::fmin(largest, std::numeric_limits<C>::max()));
    sum *= std::exp(shift - next);
    shift = next;
  }

  template <class Tile>
  TANDEM_DEVICE void Add(const Tile& tile) {
    C largest = shift;
    tile.ForEachElement([&](int k, int i) { largest = std::fmax(largest, tile[k][i]); });
    RaiseShift(largest);
    C part = 0;
    tile.ForEachElement([&](int k, int i) { part += std::exp(tile[k][i] - shift); });
    sum += part;
  }

  TANDEM_DEVICE void GatherBlock() {
    RaiseShift(AcrossBlock(shift, [](C a, C b) { return std::fmax(a, b); }));
    sum = SumOverBlock(sum);
  }

  C shift = std::numeric_limits<C>::lowest();
  C sum = 0;
};

template <class T>
struct SoftmaxKernel : SoftmaxArgs {
  // Registers for more, widened, would leave room for few threads.
  static constexpr int kKeptPacks = kIsHalf<T> ? kPacks / 2 : kPacks;
  using Tile = RowTile<T, kKeptPacks>;

  TANDEM_DEVICE void operator()() const {
    for (int64_t row = BlockIndex(); row < rows.count; row += BlockCount()) {
      const T* from = static_cast<const T*>(x) + row * rows.length;
      T* to = static_cast<T*>(y) + row * rows.length;
      // The first tile stays in registers. A longer row's others are read twice.
      const Tile kept(from, rows.length);
      ExpSum<Wide<T>> total;
      total.Add(kept);
      for (int64_t at = Tile::Capacity(); at < rows.length; at += Tile::Capacity()) {
        total.Add(Tile(from + at, rows.length - at));
      }
      total.GatherBlock();
      const Wide<T> inverse = 1 / total.sum;
      const auto write = [&](const Tile& tile, int64_t at) {
        tile.Write(to + at, [&](int k, int i) { return std::exp(tile[k][i] - total.shift) * inverse; });
      };
      write(kept, 0);
      for (int64_t at = Tile::Capacity(); at < rows.length; at += Tile::Capacity()) {
        write(Tile(from + at, rows.length - at), at);
      }
    }
  }
};

template <class T>
struct LogSumExpKernel : LogSumExpArgs {
  using Tile = RowTile<T, kPacks>;

  TANDEM_DEVICE void operator()() const {
    CheckIds(labels);
    for (int64_t row = BlockIndex(); row < rows.count; row += BlockCount()) {
      const T* from = static_cast<const T*>(x) + row * pitch;
      ExpSum<Wide<T>> total;
      // Vocabularies are often odd. After a few elements, a long row goes on at a multiple of 16 bytes in its tensor.
      const int head = rows.length > Tile::Capacity() ? static_cast<int>(-row * pitch & (Tile::N - 1)) : 0;
      if (ThreadIndex() < head) {
        const Wide<T> element = Widen(from[ThreadIndex()]);
        total.RaiseShift(element);
        total.sum = std::exp(element - total.shift);
      }
      for (int64_t at = head; at < rows.length; at += Tile::Capacity()) total.Add(Tile(from + at, rows.length - at));
      total.GatherBlock();
      if (ThreadIndex() != 0) continue;
      const Wide<T> logarithm = total.shift + std::log(total.sum);
      WriteElement(logarithm, total_dtype, lse, row);
      if (loss == nullptr) continue;
      const int64_t place = labels.Place(row);
      WriteElement(place < 0 ? logarithm : logarithm - Widen(from[place]), total_dtype, loss, row);
    }
  }
};

// Packs run on from one row of the result into the next, so they stay aligned whatever the vocabulary.
template <class T>
struct CrossEntropyGradKernel : CrossEntropyGradArgs {
  static constexpr int N = kPack<T>;

  constexpr int64_t width() const { return rows.length + padding; }
  constexpr int64_t items() const { return CeilDiv(rows.count * width(), N); }

  // Sets the row's part of the pack. The row begins at the pack's element `start`, which may be negative.
  TANDEM_DEVICE void SetPart(int64_t row, int64_t start, Pack<T>& gradients) const {
    const int first = AtMost(N, start);
    const int count = AtMost(N, start + rows.length) - first;
    if (count <= 0) return;
    const int64_t column = first - start;
    const Pack<T> given = Load(static_cast<const T*>(logits) + row * pitch + column, count);
    const int64_t hit = labels.Place(row) - column;
    const auto shift = ReadElement<Wide<T>>(total_dtype, lse, row);
    const auto factor = ReadElement<Wide<T>>(total_dtype, dloss, row);
    Pack<T> part;
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) {
      const Wide<T> gradient = factor * std::exp(given[i] - shift);
      if (i < count) part.Set(i, i == hit ? gradient - factor : gradient);
    }
    if (first == 0) {
      gradients = part;
      return;
    }
    // Constant indices keep both packs in registers.
    TANDEM_UNROLL
    for (int to = 1; to < N; ++to) {
      TANDEM_UNROLL
      for (int from = 0; from < to; ++from) {
        if (from + first == to) gradients.SetBits(to, part.bits(from));
      }
    }
  }

  TANDEM_DEVICE void operator()() const {
    CheckIds(labels);
    for (int64_t item = FirstItem(); item < items(); item += ItemStride()) {
      const int64_t at = item * N;
      const int count = AtMost(N, rows.count * width() - at);
      Pack<T> gradients;
      for (int64_t row = at / width(); row * width() < at + count; ++row) SetPart(row, row * width() - at, gradients);
      Store(gradients, static_cast<T*>(dlogits) + at, count);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const SoftmaxArgs& args) {
  VisitFloat(args.rows.dtype, [&](auto zero) {
    using Body = SoftmaxKernel<decltype(zero)>;
    StartOnRows(stream, Overwriting(args.rows.GridWith(Body::kKeptPacks * Body::Tile::N)), Body{args});
  });
}

void Enqueue(const StreamContext& stream, const LogSumExpArgs& args) {
  VisitFloat(args.rows.dtype, [&](auto zero) {
    StartOnRows(stream, args.rows.GridWith(kPacks * kPack<decltype(zero)>), LogSumExpKernel<decltype(zero)>{args});
  });
}

void Enqueue(const StreamContext& stream, const CrossEntropyGradArgs& args) {
  VisitFloat(args.rows.dtype, [&](auto zero) {
    const CrossEntropyGradKernel<decltype(zero)> body{args};
    Start(stream, Overwriting(args.labels.GridFor(body.items())), body);
  });
}

}  // namespace tandem::cuda
