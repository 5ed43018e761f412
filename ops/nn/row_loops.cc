#include "ops/nn/row_loops.h"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/nn/row_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"
#include "ops/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

// The sum of function(in[i]...). Short runs are added up in double, so a long row's small terms are not lost.
template <class T, class Function, class... In>
HWY_INLINE double SumVectors(int64_t n, Function function, const In*... in) {
  const Tag<T> d;
  constexpr int64_t kRun = 64 * kLanes<T>;
  const int64_t whole = n - n % kLanes<T>;
  double total = 0;
  for (int64_t start = 0; start < whole; start += kRun) {
    auto sum = hn::Zero(d);
    for (int64_t i = start; i < std::min(whole, start + kRun); i += kLanes<T>) {
      sum = hn::Add(sum, function(hn::LoadU(d, in + i)...));
    }
    total += hn::ReduceSum(d, sum);
  }
  if (whole == n) return total;
  const auto tail = function(LoadTail(in + whole, n - whole)...);
  return total + hn::ReduceSum(d, hn::IfThenElseZero(hn::FirstN(d, n - whole), tail));
}

template <class T>
double SumOf(int64_t n, const T* x) {
  return SumVectors<T>(n, [](Vector<T> v) HWY_ATTR { return v; }, x);
}

template <class T>
void Accumulate(int64_t n, const T* x, T* sum) {
  MapVectors(n, sum, [](Vector<T> a, Vector<T> b) HWY_ATTR { return hn::Add(a, b); }, x, sum);
}

template <class T>
void ScaleAndAdd(int64_t n, T scale, const T* x, T* y) {
  MapVectors(n, y, [=](Vector<T> a, Vector<T> b) HWY_ATTR { return hn::MulAdd(All<T>(scale), b, a); }, x, y);
}

// What to subtract before exp so that it neither overflows nor vanishes: the largest element, if that is finite.
template <class T>
T SafeShift(int64_t n, const T* x) {
  const Tag<T> d;
  auto most = All<T>(-std::numeric_limits<double>::infinity());
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) most = hn::Max(most, hn::LoadU(d, x + i));
  T largest = hn::ReduceMax(d, most);
  for (; i < n; ++i) largest = std::max(largest, x[i]);
  return std::isfinite(largest) ? largest : 0;
}

template <class T>
T LogSumExp(int64_t n, const T* x) {
  const T shift = SafeShift(n, x);
  const auto term = [&](Vector<T> v) HWY_ATTR { return VectorExp(hn::Sub(v, All<T>(shift))); };
  return static_cast<T>(shift + std::log(SumVectors<T>(n, term, x)));
}

template <class T>
void ScaledExp(int64_t n, const T* x, T scale, T shift, T factor, T* y) {
  const auto term = [=](Vector<T> v) HWY_ATTR {
    return hn::Mul(All<T>(factor), VectorExp(hn::Sub(hn::Mul(v, All<T>(scale)), All<T>(shift))));
  };
  MapLongChains(n, y, term, x);
}

template <class T>
T Softmax(int64_t n, const T* x, T scale, T* y) {
  const T shift = scale * SafeShift(n, x);
  ScaledExp<T>(n, x, scale, shift, 1, y);
  const double sum = SumOf(n, y);
  const auto inverse = All<T>(1 / sum);
  MapVectors(n, y, [&](Vector<T> v) HWY_ATTR { return hn::Mul(v, inverse); }, y);
  return static_cast<T>(shift + std::log(sum));
}

template <class T>
double Dot(int64_t n, const T* a, const T* b) {
  return SumVectors<T>(n, [](Vector<T> x, Vector<T> y) HWY_ATTR { return hn::Mul(x, y); }, a, b);
}

template <class T>
void SoftmaxGrad(int64_t n, const T* y, const T* dy, T dlse, T scale, T* dx) {
  const auto common = All<T>(Dot(n, y, dy) - dlse);
  const auto term = [&](Vector<T> p, Vector<T> dp)
                        HWY_ATTR { return hn::Mul(hn::Mul(p, All<T>(scale)), hn::Sub(dp, common)); };
  MapVectors(n, dx, term, y, dy);
}

template <class T>
void SoftmaxGradFromLse(int64_t n, T scale, T lse, T dlse, T* x, T* dy) {
  ScaledExp<T>(n, x, scale, lse, 1, x);
  // The divisor is WholeWeight, of ops/nn/whole_weight.h.
  const double rounding = std::min(kMostLseRounding, kLseRoundings * std::numeric_limits<T>::epsilon() * std::abs(lse));
  const auto common = All<T>(Dot(n, x, dy) / std::clamp(SumOf(n, x), 1 - rounding, 1 + rounding) - dlse);
  const auto term = [&](Vector<T> p, Vector<T> dp)
                        HWY_ATTR { return hn::Mul(hn::Mul(p, All<T>(scale)), hn::Sub(dp, common)); };
  MapVectors(n, dy, term, x, dy);
}

// Maps a row's elements to a mean of 0, if asked, and a mean square of 1.
template <class T>
struct Standardizer {
  Standardizer(int64_t n, const T* x, bool centered, double epsilon) : mean(All<T>(centered ? SumOf(n, x) / n : 0)) {
    const auto square = [&](Vector<T> v) HWY_ATTR { return hn::Mul(hn::Sub(v, mean), hn::Sub(v, mean)); };
    scale = All<T>(1 / std::sqrt(SumVectors<T>(n, square, x) / n + epsilon));
  }
  HWY_INLINE Vector<T> operator()(Vector<T> x) const { return hn::Mul(hn::Sub(x, mean), scale); }

  Vector<T> mean;
  Vector<T> scale;
};

template <class T>
void Normalize(int64_t n, const T* x, const T* gain, const T* bias, double epsilon, T* y) {
  using V = Vector<T>;
  const Standardizer<T> unit(n, x, bias != nullptr, epsilon);
  if (bias != nullptr) {
    MapVectors(n, y, [&](V v, V g, V b) HWY_ATTR { return hn::MulAdd(unit(v), g, b); }, x, gain, bias);
  } else {
    MapVectors(n, y, [&](V v, V g) HWY_ATTR { return hn::Mul(unit(v), g); }, x, gain);
  }
}

template <class T>
void NormalizeGrad(int64_t n, const T* x, const T* gain, const T* dy, double epsilon, T* dx, T* dgain, T* dbias) {
  using V = Vector<T>;
  const Standardizer<T> unit(n, x, dbias != nullptr, epsilon);
  MapVectors(n, dgain, [&](V sum, V v, V d) HWY_ATTR { return hn::MulAdd(unit(v), d, sum); }, dgain, x, dy);
  if (dbias != nullptr) Accumulate(n, dy, dbias);
  const V mean = All<T>(dbias != nullptr ? Dot(n, dy, gain) / n : 0);
  const auto along = [&](V v, V g, V d) HWY_ATTR { return hn::Mul(unit(v), hn::Mul(g, d)); };
  const V slope = All<T>(SumVectors<T>(n, along, x, gain, dy) / n);
  const auto term = [&](V v, V g, V d) HWY_ATTR {
    return hn::Mul(unit.scale, hn::NegMulAdd(unit(v), slope, hn::Sub(hn::Mul(g, d), mean)));
  };
  MapVectors(n, dx, term, x, gain, dy);
}

template <class T>
void Rotate(int64_t n, const T* x, const T* cos, const T* sin, T* y) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) {
    const auto a = hn::LoadU(d, x + i);
    const auto b = hn::LoadU(d, x + n + i);
    const auto c = hn::LoadU(d, cos + i);
    const auto s = hn::LoadU(d, sin + i);
    hn::StoreU(hn::Sub(hn::Mul(a, c), hn::Mul(b, s)), d, y + i);
    hn::StoreU(hn::Add(hn::Mul(b, c), hn::Mul(a, s)), d, y + n + i);
  }
  for (; i < n; ++i) {
    const T a = x[i];
    const T b = x[n + i];
    y[i] = a * cos[i] - b * sin[i];
    y[n + i] = b * cos[i] + a * sin[i];
  }
}

template <class T>
const RowLoops<T>* LoopTable() {
  static constexpr RowLoops<T> kTable{Accumulate<T>,    ScaleAndAdd<T>, LogSumExp<T>,          Softmax<T>,
                                      ScaledExp<T>,     SoftmaxGrad<T>, SoftmaxGradFromLse<T>, Normalize<T>,
                                      NormalizeGrad<T>, Rotate<T>};
  return &kTable;
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

template <class T>
const RowLoops<T>& RowLoops<T>::Get() {
  HWY_EXPORT_T(Tables, LoopTable<T>);
  return *HWY_DYNAMIC_DISPATCH_T(Tables)();
}

template struct RowLoops<float>;
template struct RowLoops<double>;

}  // namespace tandem
#endif
