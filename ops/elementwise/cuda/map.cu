#include "ops/elementwise/cuda/element_math.h"
#include "ops/elementwise/cuda/map.h"

namespace tandem::cuda {
namespace {

template <class T>
struct FloatMapKernel : MapArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < walk.runs(kPack<T>); item += ItemStride()) {
      const auto run = walk.Find(item, kPack<T>);
      const Pack<T> first = Load(static_cast<const T*>(a) + run.at[1], run.count, walk.step(1));
      Pack<T> second;
      if (IsBinary(op)) second = Load(static_cast<const T*>(b) + run.at[2], run.count, walk.step(2));
      auto numbers = Unpack(first);
      Apply(op, affine, numbers, Unpack(second));
      if (IsComparison(op)) {
        Store(Packed<bool>(numbers), static_cast<bool*>(result) + run.at[0], run.count);
      } else {
        Store(Packed<T>(numbers), static_cast<T*>(result) + run.at[0], run.count);
      }
    }
  }
};

constexpr int kIntegerPack = 4;

// For bool too.
template <class C>
struct IntegerMapKernel : MapArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < walk.runs(kIntegerPack); item += ItemStride()) {
      const auto run = walk.Find(item, kIntegerPack);
      auto numbers = LoadAs<C, kIntegerPack>(dtype, a, run.at[1], run.count, walk.step(1));
      Numbers<C, kIntegerPack> second;
      if (IsBinary(op)) second = LoadAs<C, kIntegerPack>(dtype, b, run.at[2], run.count, walk.step(2));
      Apply(op, affine, numbers, second);
      if (IsComparison(op)) {
        Store(Packed<bool>(numbers), static_cast<bool*>(result) + run.at[0], run.count);
      } else {
        StoreAs<C>(numbers, dtype, result, run.at[0], run.count);
      }
    }
  }
};

template <class Bits>
struct SelectKernel : SelectArgs {
  TANDEM_DEVICE void operator()() const {
    constexpr int N = kPack<Bits>;
    for (int64_t item = FirstItem(); item < walk.runs(N); item += ItemStride()) {
      const auto run = walk.Find(item, N);
      const auto truths = Load<uint8_t, N>(condition + run.at[1], run.count, walk.step(1));
      const auto first = Load(static_cast<const Bits*>(if_true) + run.at[2], run.count, walk.step(2));
      const auto second = Load(static_cast<const Bits*>(if_false) + run.at[3], run.count, walk.step(3));
      Pack<Bits> chosen;
      TANDEM_UNROLL
      for (int i = 0; i < N; ++i) chosen.SetBits(i, truths.bits(i) != 0 ? first.bits(i) : second.bits(i));
      Store(chosen, static_cast<Bits*>(result) + run.at[0], run.count);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const MapArgs& args) {
  const auto start = [&](int pack, const auto& body) {
    Start(stream, Overwriting(GridOver(args.walk.runs(pack))), body);
  };
  if (args.dtype == DType::kU64) return start(kIntegerPack, IntegerMapKernel<uint64_t>{args});
  if (!IsFloat(args.dtype)) return start(kIntegerPack, IntegerMapKernel<int64_t>{args});
  VisitFloat(args.dtype, [&](auto zero) { start(kPack<decltype(zero)>, FloatMapKernel<decltype(zero)>{args}); });
}

void Enqueue(const StreamContext& stream, const SelectArgs& args) {
  VisitBits(args.dtype, [&](auto zero) {
    using Bits = decltype(zero);
    Start(stream, Overwriting(GridOver(args.walk.runs(kPack<Bits>))), SelectKernel<Bits>{args});
  });
}

}  // namespace tandem::cuda
