#include "ops/reduce/loops.h"

#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/reduce/loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"
#include "ops/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

template <Reduction kReduction, class V>
HWY_INLINE V Combine(V a, V b) {
  if constexpr (kReduction == Reduction::kSum) return a + b;
  return kReduction == Reduction::kMax ? VectorMax(a, b) : VectorMin(a, b);
}

template <Reduction kReduction, class V>
HWY_INLINE V Combine(V a, V b, V c, V d) {
  return Combine<kReduction>(Combine<kReduction>(a, b), Combine<kReduction>(c, d));
}

template <Reduction kReduction, class V>
HWY_INLINE auto CombineLanes(V v) {
  using D = hn::DFromV<V>;
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<D> half;
    return CombineLanes<kReduction>(Combine<kReduction>(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

template <Reduction kReduction, class T>
void AlongRow(const void* row, int64_t count, void* out) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  constexpr int64_t kStep = kLanes<T>;
  const Tag<T> d;
  const auto* x = static_cast<const T*>(row);
  const Vector<T> identity =
      hn::Set(d, kReduction == Reduction::kSum ? 0 : (kReduction == Reduction::kMax ? -kInfinity : kInfinity));
  Vector<T> total = identity;
  int64_t i = 0;
  for (; i + 4 * kStep <= count; i += 4 * kStep) {
    total = Combine<kReduction>(
        total, Combine<kReduction>(hn::LoadU(d, x + i), hn::LoadU(d, x + i + kStep), hn::LoadU(d, x + i + 2 * kStep),
                                   hn::LoadU(d, x + i + 3 * kStep)));
  }
  for (; i + kStep <= count; i += kStep) total = Combine<kReduction>(total, hn::LoadU(d, x + i));
  if (i < count) {
    total = Combine<kReduction>(total, hn::IfThenElse(hn::FirstN(d, count - i), LoadTail(x + i, count - i), identity));
  }
  *static_cast<T*>(out) = CombineLanes<kReduction>(total);
}

template <Reduction kReduction, class T>
void AcrossRows(const void* first_row, int64_t rows, int64_t stride, int64_t width, void* out) {
  using V = Vector<T>;
  const auto* x = static_cast<const T*>(first_row);
  auto* totals = static_cast<T*>(out);
  std::memcpy(totals, x, width * sizeof(T));
  int64_t i = 1;
  for (; i + 4 <= rows; i += 4) {
    const T* row = x + i * stride;
    MapVectors(
        width, totals,
        [](V total, V a, V b, V c, V d)
            HWY_ATTR { return Combine<kReduction>(total, Combine<kReduction>(a, b, c, d)); },
        totals, row, row + stride, row + 2 * stride, row + 3 * stride);
  }
  for (; i < rows; ++i) {
    MapVectors(
        width, totals, [](V total, V a) HWY_ATTR { return Combine<kReduction>(total, a); }, totals, x + i * stride);
  }
}

template <Reduction kReduction>
ReductionLoops LoopsOf(bool is_double) {
  if (is_double) return {AlongRow<kReduction, double>, AcrossRows<kReduction, double>};
  return {AlongRow<kReduction, float>, AcrossRows<kReduction, float>};
}

ReductionLoops TargetLoops(Reduction reduction, bool is_double) {
  if (reduction == Reduction::kSum) return LoopsOf<Reduction::kSum>(is_double);
  return reduction == Reduction::kMax ? LoopsOf<Reduction::kMax>(is_double) : LoopsOf<Reduction::kMin>(is_double);
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {
namespace {

template <class T, class Function>
ReductionLoops PlainLoops(Function /*combine*/) {
  const auto across_rows = [](const void* first_row, int64_t rows, int64_t stride, int64_t width, void* out) {
    const auto* x = static_cast<const T*>(first_row);
    auto* totals = static_cast<T*>(out);
    std::memcpy(totals, x, width * sizeof(T));
    for (int64_t i = 1; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j) totals[j] = Function()(totals[j], x[i * stride + j]);
    }
  };
  const auto along_row = [](const void* row, int64_t count, void* out) {
    const auto* x = static_cast<const T*>(row);
    T total = x[0];
    for (int64_t i = 1; i < count; ++i) total = Function()(total, x[i]);
    *static_cast<T*>(out) = total;
  };
  return {along_row, across_rows};
}

template <class T>
ReductionLoops ExtremumLoops(Reduction reduction) {
  if (reduction == Reduction::kMax) return PlainLoops<T>([](T a, T b) { return a > b ? a : b; });
  return PlainLoops<T>([](T a, T b) { return a < b ? a : b; });
}

}  // namespace

HWY_EXPORT(TargetLoops);

ReductionLoops FloatReductionLoops(Reduction reduction, bool is_double) {
  return HWY_DYNAMIC_DISPATCH(TargetLoops)(reduction, is_double);
}

ReductionLoops IntegerReductionLoops(Reduction reduction, bool is_signed) {
  if (reduction == Reduction::kSum) return PlainLoops<uint64_t>([](uint64_t a, uint64_t b) { return a + b; });
  return is_signed ? ExtremumLoops<int64_t>(reduction) : ExtremumLoops<uint64_t>(reduction);
}

}  // namespace tandem
#endif
