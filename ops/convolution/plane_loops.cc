#include "ops/convolution/plane_loops.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/convolution/plane_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

// Short runs are added up in double, so that a large plane's small terms are not lost.
template <class T>
void SumsLoop(int64_t n, const T* x, T center, const T* weights, double* totals) {
  const Tag<T> d;
  constexpr int64_t kRun = 64 * kLanes<T>;
  for (int64_t start = 0; start < n; start += kRun) {
    const int64_t end = std::min(n, start + kRun);
    auto sum = hn::Zero(d);
    auto products = hn::Zero(d);
    const auto add = [&](Vector<T> deviation, Vector<T> weight) HWY_ATTR {
      sum = hn::Add(sum, weight);
      products = hn::MulAdd(weight, deviation, products);
    };
    int64_t i = start;
    for (; i + kLanes<T> <= end; i += kLanes<T>) {
      const auto deviation = hn::Sub(hn::LoadU(d, x + i), hn::Set(d, center));
      add(deviation, weights == nullptr ? deviation : hn::LoadU(d, weights + i));
    }
    if (i < end) {
      const auto deviation =
          hn::IfThenElseZero(hn::FirstN(d, end - i), hn::Sub(LoadTail(x + i, end - i), hn::Set(d, center)));
      add(deviation, weights == nullptr ? deviation : LoadTail(weights + i, end - i));
    }
    totals[0] += hn::ReduceSum(d, sum);
    totals[1] += hn::ReduceSum(d, products);
  }
}

template <class T>
void AffineLoop(int64_t n, const T* x, T center, T factor, T bias, T* y) {
  MapVectors(n, y, [=](Vector<T> v) HWY_ATTR { return (v - All<T>(center)) * All<T>(factor) + All<T>(bias); }, x);
}

// `load` gives one tap of a vector of windows, from its address in the first and the number of windows.
template <class T, class Load>
HWY_INLINE void FindMaxima(const WindowRow<T>& row, bool gives_taps, T* results, Load load) {
  const Tag<T> d;
  for (int64_t i = 0; i < row.count; i += kLanes<T>) {
    const int64_t count = std::min(kLanes<T>, row.count - i);
    auto most = hn::Set(d, -std::numeric_limits<T>::infinity());
    auto place = hn::Zero(d);
    // Going from the last tap to the first lets the first of equals win.
    for (int64_t tap = std::ssize(row.taps) - 1; tap >= 0; --tap) {
      const Vector<T> element = load(row.first + i * row.stride + row.taps[tap], count);
      const auto wins = hn::Or(hn::Ge(element, most), hn::IsNaN(element));
      most = hn::IfThenElse(wins, element, most);
      place = hn::IfThenElse(wins, hn::Set(d, static_cast<T>(tap)), place);
    }
    hn::StoreN(gives_taps ? place : most, d, results + i, count);
  }
}

template <class T>
void MaximaLoop(const WindowRow<T>& row, bool gives_taps, T* results) {
  static_assert(2 * kLanes<T> <= WindowRow<T>::kSlack);
  if (row.stride == 1) {
    FindMaxima(row, gives_taps, results, [](const T* from, int64_t) HWY_ATTR { return hn::LoadU(Tag<T>(), from); });
  } else if (row.stride == 2) {
    FindMaxima(row, gives_taps, results, [](const T* from, int64_t) HWY_ATTR {
      return hn::ConcatEven(Tag<T>(), hn::LoadU(Tag<T>(), from + kLanes<T>), hn::LoadU(Tag<T>(), from));
    });
  } else {
    FindMaxima(row, gives_taps, results, [stride = row.stride](const T* from, int64_t count) HWY_ATTR {
      T lanes[kLanes<T>] = {};
      for (int64_t lane = 0; lane < count; ++lane) lanes[lane] = from[lane * stride];
      return hn::LoadU(Tag<T>(), lanes);
    });
  }
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

template <class T>
void PlaneLoops<T>::AddSums(int64_t n, const T* x, T center, const T* weights, double* totals) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SumsLoop<T>)(n, x, center, weights, totals);
}

template <class T>
void PlaneLoops<T>::Affine(int64_t n, const T* x, T center, T factor, T bias, T* y) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(AffineLoop<T>)(n, x, center, factor, bias, y);
}

template <class T>
void PlaneLoops<T>::Maxima(const WindowRow<T>& row, bool gives_taps, T* results) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MaximaLoop<T>)(row, gives_taps, results);
}

template struct PlaneLoops<float>;
template struct PlaneLoops<double>;

}  // namespace tandem
#endif
