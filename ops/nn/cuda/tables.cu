#include "ops/cuda/check_ids.h"
#include "ops/cuda/packs.h"
#include "ops/nn/cuda/tables.h"

namespace tandem::cuda {
namespace {

template <class Bits>
struct LookUpKernel : LookUpArgs {
  static constexpr int N = kPack<Bits>;

  constexpr int64_t items() const { return ids.count * CeilDiv(width, N); }

  TANDEM_DEVICE void operator()() const {
    CheckIds(ids);
    for (int64_t item = FirstItem(); item < items(); item += ItemStride()) {
      const int64_t row = item / CeilDiv(width, N);
      const int64_t column = item % CeilDiv(width, N) * N;
      const int count = AtMost(N, width - column);
      const int64_t place = ids.Place(row);
      Pack<Bits> pack;
      if (place >= 0) pack = Load(static_cast<const Bits*>(table) + row * stride + place * width + column, count);
      Store(pack, static_cast<Bits*>(result) + row * width + column, count);
    }
  }
};

// The threads of a place's first entry do its work.
template <class T>
struct SumByIdKernel : SumByIdArgs {
  static constexpr int N = kPack<T>;
  // Rows that are read at once, as a common id has a long run.
  static constexpr int kBatch = 8;

  constexpr int64_t items() const { return count * CeilDiv(width, N); }

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < items(); item += ItemStride()) {
      int64_t next = item / CeilDiv(width, N);
      const uint64_t place = entries[next].key;
      if (place == kNoPlace || (next > 0 && entries[next - 1].key == place)) continue;
      const int64_t column = item % CeilDiv(width, N) * N;
      const int length = AtMost(N, width - column);
      Numbers<T, N> sums;
      for (; next < count && entries[next].key == place; next += kBatch) {
        Pack<T> packs[kBatch];
        TANDEM_UNROLL
        for (int k = 0; k < kBatch; ++k) {
          const SortEntry entry = entries[Minimum(next + k, count - 1)];
          const bool belongs = next + k < count && entry.key == place;
          packs[k] = Load(static_cast<const T*>(rows) + entry.index * width + column, belongs ? length : 0);
        }
        TANDEM_UNROLL
        for (int i = 0; i < kBatch * N; ++i) sums[i % N] += packs[i / N][i % N];
      }
      Store(Packed<T>(sums), static_cast<T*>(table) + place * width + column, length);
    }
  }
};

struct AnglesKernel : RotaryArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < sequence * pairs; item += ItemStride()) {
      const int64_t position = item / pairs;
      const double angle = static_cast<double>(first_position + position) * frequencies[item % pairs];
      const double cosine = std::cos(angle);
      const double sine = std::sin(angle);
      const int64_t at = item + position * pairs;
      const auto write = [&](auto* numbers) {
        numbers[at] = cosine;
        numbers[at + pairs] = sine;
      };
      dtype == DType::kF64 ? write(static_cast<double*>(table)) : write(static_cast<float*>(table));
    }
  }
};

template <class T>
struct RotateKernel {
  static constexpr int N = kPack<T>;

  constexpr int64_t items() const { return rows * CeilDiv(pairs, N); }

  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < items(); item += ItemStride()) {
      const int64_t row = item / CeilDiv(pairs, N);
      const int64_t pair = item % CeilDiv(pairs, N) * N;
      const int count = AtMost(N, pairs - pair);
      const int64_t at = row * 2 * pairs + pair;
      const Wide<T>* angles = table + row / heads % sequence * 2 * pairs + pair;
      const Pack<T> a = Load(x + at, count);
      const Pack<T> b = Load(x + at + pairs, count);
      const auto cosines = Load<Wide<T>, N>(angles, count);
      const auto sines = Load<Wide<T>, N>(angles + pairs, count);
      Pack<T> first;
      Pack<T> second;
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) {
        first.Set(i, a[i] * cosines[i] - b[i] * sines[i]);
        second.Set(i, b[i] * cosines[i] + a[i] * sines[i]);
      }
      Store(first, y + at, count);
      Store(second, y + at + pairs, count);
    }
  }

  int64_t rows;
  int64_t sequence;
  int64_t heads;
  int64_t pairs;
  const Wide<T>* table;
  const T* x;
  T* y;
};

}  // namespace

void Enqueue(const StreamContext& stream, const LookUpArgs& args) {
  VisitBits(args.dtype, [&](auto zero) {
    const LookUpKernel<decltype(zero)> body{args};
    Start(stream, args.ids.GridFor(body.items()), body);
  });
}

void Enqueue(const StreamContext& stream, const SumByIdArgs& args) {
  const auto start = [&](const auto& body) { Start(stream, GridOver(body.items()), body); };
  args.dtype == DType::kF64 ? start(SumByIdKernel<double>{args}) : start(SumByIdKernel<float>{args});
}

void Enqueue(const StreamContext& stream, const RotaryArgs& args) {
  Start(stream, GridOver(args.sequence * args.pairs), AnglesKernel{args});
  VisitFloat(args.dtype, [&](auto zero) {
    using T = decltype(zero);
    const RotateKernel<T> body{args.rows,
                               args.sequence,
                               args.heads,
                               args.pairs,
                               static_cast<const Wide<T>*>(args.table),
                               static_cast<const T*>(args.x),
                               static_cast<T*>(args.y)};
    Start(stream, Overwriting(GridOver(body.items())), body);
  });
}

}  // namespace tandem::cuda
