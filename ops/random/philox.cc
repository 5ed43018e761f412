#include "ops/random/philox.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/random/philox.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "ops/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

using Words = Vector<uint32_t>;
using Floats = Vector<float>;

// Each lane has a counter of its own.
HWY_INLINE void Encrypt(uint64_t seed, Words& w0, Words& w1, Words& w2, Words& w3) {
  const Tag<uint32_t> d;
  const Words multiplier0 = hn::Set(d, kPhiloxMultiplier0);
  const Words multiplier1 = hn::Set(d, kPhiloxMultiplier1);
  auto key0 = static_cast<uint32_t>(seed);
  auto key1 = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < kPhiloxRounds; ++round, key0 += kPhiloxKeyStep0, key1 += kPhiloxKeyStep1) {
    const Words next0 = hn::Xor3(hn::MulHigh(w2, multiplier1), w1, hn::Set(d, key0));
    const Words next2 = hn::Xor3(hn::MulHigh(w0, multiplier0), w3, hn::Set(d, key1));
    w1 = hn::Mul(w2, multiplier1);
    w3 = hn::Mul(w0, multiplier0);
    w0 = next0;
    w2 = next2;
  }
}

HWY_INLINE Floats ToUnit(Words words) {
  const Floats whole = hn::ConvertTo(Tag<float>(), hn::BitCast(Tag<int32_t>(), hn::ShiftRight<8>(words)));
  return whole * Splat(whole, 0x1p-24);
}

// The Box-Muller transform.
HWY_INLINE void ToNormal(Floats& u, Floats& v) {
  const Tag<float> d;
  const Floats radius = hn::Sqrt(Splat(u, -2) * hn::Log(d, Splat(u, 1) - u));
  Floats sine;
  Floats cosine;
  hn::SinCos(d, v * Splat(v, 2 * std::numbers::pi), sine, cosine);
  u = radius * cosine;
  v = radius * sine;
}

void DrawCounters(const RandomSequence& sequence, uint64_t first, int64_t counters, float* out) {
  const Tag<uint32_t> d;
  static_assert(4 * kLanes<float> <= 64, "DrawBuffer has room for one vector of counters past the end");
  for (int64_t done = 0; done < counters; done += kLanes<float>) {
    const uint64_t counter = first + done;
    const Words low = hn::Set(d, static_cast<uint32_t>(counter));
    Words w0 = low + hn::Iota(d, 0);
    // A true mask is -1, so this carries.
    Words w1 = hn::Set(d, static_cast<uint32_t>(counter >> 32)) - hn::VecFromMask(d, w0 < low);
    Words w2 = hn::Set(d, sequence.key);
    Words w3 = hn::Set(d, sequence.step);
    Encrypt(sequence.seed, w0, w1, w2, w3);
    Floats numbers[] = {ToUnit(w0), ToUnit(w1), ToUnit(w2), ToUnit(w3)};
    if (sequence.normal) {
      ToNormal(numbers[0], numbers[1]);
      ToNormal(numbers[2], numbers[3]);
    }
    hn::StoreInterleaved4(numbers[0], numbers[1], numbers[2], numbers[3], Tag<float>(), out + 4 * done);
  }
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

HWY_EXPORT(DrawCounters);

const float* Draw(const RandomSequence& sequence, int64_t first, int64_t count, DrawBuffer& buffer) {
  const int64_t skipped = first % 4;
  HWY_DYNAMIC_DISPATCH(DrawCounters)(sequence, first / 4, (skipped + count + 3) / 4, buffer.numbers);
  return buffer.numbers + skipped;
}

}  // namespace tandem
#endif
