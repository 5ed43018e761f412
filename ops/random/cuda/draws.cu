#include <numbers>

#include "ops/cuda/packs.h"
#include "ops/random/cuda/draws.h"
#include "ops/random/sequence.h"

namespace tandem::cuda {
namespace {

using Four = Numbers<float, 4>;

TANDEM_DEVICE_CALL Four ToNormal(Four units) {
  constexpr auto kTurn = static_cast<float>(2 * std::numbers::pi);
  TANDEM_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const float radius = std::sqrt(-2 * std::log(1 - units[i]));
    const float angle = units[i + 1] * kTurn;
    units[i] = radius * std::cos(angle);
    units[i + 1] = radius * std::sin(angle);
  }
  return units;
}

// The numbers 4 * `counter` to 4 * `counter` + 3.
TANDEM_DEVICE Four DrawCounter(const RandomSequence& sequence, uint64_t counter) {
  uint32_t words[] = {static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), sequence.key,
                      sequence.step};
  auto key0 = static_cast<uint32_t>(sequence.seed);
  auto key1 = static_cast<uint32_t>(sequence.seed >> 32);
  TANDEM_UNROLL
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = static_cast<uint64_t>(words[0]) * kPhiloxMultiplier0;
    const uint64_t second = static_cast<uint64_t>(words[2]) * kPhiloxMultiplier1;
    words[0] = static_cast<uint32_t>(second >> 32) ^ words[1] ^ key0;
    words[1] = static_cast<uint32_t>(second);
    words[2] = static_cast<uint32_t>(first >> 32) ^ words[3] ^ key1;
    words[3] = static_cast<uint32_t>(first);
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  Four units;
  TANDEM_UNROLL
  for (int i = 0; i < 4; ++i) units[i] = static_cast<float>(words[i] >> 8) * 0x1p-24F;
  return sequence.normal ? ToNormal(units) : units;
}

TANDEM_DEVICE_CALL float DrawOne(RandomSequence sequence, int64_t position) {
  const Four four = DrawCounter(sequence, position / 4);
  const int64_t which = position % 4;
  return which == 0 ? four[0] : which == 1 ? four[1] : which == 2 ? four[2] : four[3];
}

// For the elements `skipped` to `skipped` + 3 of a run.
TANDEM_DEVICE Four DrawFour(const Draws& draws, bool normal, const Walk<2>::Run& run, int skipped) {
  const RandomSequence sequence{static_cast<uint64_t>(draws.state[0]), draws.key, static_cast<uint32_t>(draws.state[1]),
                                normal};
  const int64_t step = draws.walk.step(0);
  const int64_t first = draws.first + run.at[0] + skipped * step;
  if (step == 1 && first % 4 == 0) return DrawCounter(sequence, first / 4);
  Four four;
  TANDEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (skipped + i < run.count) four[i] = DrawOne(sequence, first + i * step);
  }
  return four;
}

template <class T>
struct DistributionKernel : DistributionArgs {
  TANDEM_DEVICE void operator()() const {
    for (int64_t item = FirstItem(); item < draws.walk.runs(4); item += ItemStride()) {
      const auto run = draws.walk.Find(item, 4);
      const Four four = DrawFour(draws, normal, run, 0);
      Pack<T, 4> pack;
      TANDEM_UNROLL
      for (int i = 0; i < 4; ++i) pack.Set(i, Minimum(offset + spread * four[i], ceiling));
      Store(pack, static_cast<T*>(draws.result) + run.at[1], run.count);
    }
  }
};

template <class T>
struct DropoutKernel : DropoutArgs {
  static constexpr int N = kPack<T> < 4 ? 4 : kPack<T>;

  TANDEM_DEVICE void operator()() const {
    const auto kept_factor = static_cast<Wide<T>>(factor);
    for (int64_t item = FirstItem(); item < draws.walk.runs(N); item += ItemStride()) {
      const auto run = draws.walk.Find(item, N);
      const auto given = Load<T, N>(static_cast<const T*>(x) + run.at[1], run.count);
      Pack<T, N> pack;
      TANDEM_UNROLL
      for (int first = 0; first < N; first += 4) {
        const Four four = DrawFour(draws, false, run, first);
        TANDEM_UNROLL
        for (int i = 0; i < 4; ++i) pack.Set(first + i, four[i] < rate ? 0 : given[first + i] * kept_factor);
      }
      Store(pack, static_cast<T*>(draws.result) + run.at[1], run.count);
    }
  }
};

}  // namespace

void Enqueue(const StreamContext& stream, const DistributionArgs& args) {
  VisitFloat(args.draws.dtype, [&](auto zero) {
    Start(stream, GridOver(args.draws.walk.runs(4)), DistributionKernel<decltype(zero)>{args});
  });
}

void Enqueue(const StreamContext& stream, const DropoutArgs& args) {
  VisitFloat(args.draws.dtype, [&](auto zero) {
    using Body = DropoutKernel<decltype(zero)>;
    Start(stream, Overwriting(GridOver(args.draws.walk.runs(Body::N))), Body{args});
  });
}

}  // namespace tandem::cuda
