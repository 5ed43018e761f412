#include "ops/optimizers/update_loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizers/update_loops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

// One vector's worth of each array, or what is left at their end.
template <class T, bool kIsTail>
struct Place {
  HWY_INLINE Vector<T> Load(const T* from) const {
    return kIsTail ? LoadTail(from + at, left) : hn::LoadU(Tag<T>(), from + at);
  }
  HWY_INLINE void Store(Vector<T> values, T* to) const {
    kIsTail ? StoreTail(values, to + at, left) : hn::StoreU(values, Tag<T>(), to + at);
  }

  int64_t at;
  int64_t left;
};

template <class T, class Body>
HWY_INLINE void ForEachPlace(int64_t n, Body body) {
  int64_t at = 0;
  for (; at + kLanes<T> <= n; at += kLanes<T>) body(Place<T, false>{at, 0});
  if (at < n) body(Place<T, true>{at, n - at});
}

template <class T>
void SgdLoop(int64_t n, const SgdOptions& options, const T* gradient, Updated<T> weight) {
  const auto lr = All<T>(options.lr);
  const auto decay = All<T>(options.weight_decay);
  const auto update = [&](Vector<T> w, Vector<T> g) HWY_ATTR { return hn::NegMulAdd(lr, hn::MulAdd(decay, w, g), w); };
  MapVectors(n, weight.next, update, weight.now, gradient);
}

template <class T>
void MomentumLoop(int64_t n, const SgdOptions& options, int64_t step, const T* gradient, Updated<T> weight,
                  Updated<T> buffer) {
  const auto lr = All<T>(options.lr);
  const auto decay = All<T>(options.weight_decay);
  const auto momentum = All<T>(options.momentum);
  const auto taken = All<T>(1 - options.dampening);
  const bool nesterov = options.nesterov;
  ForEachPlace<T>(n, [&](auto place) HWY_ATTR {
    const auto w = place.Load(weight.now);
    const auto g = hn::MulAdd(decay, w, place.Load(gradient));
    const auto velocity = step == 1 ? g : hn::MulAdd(momentum, place.Load(buffer.now), hn::Mul(taken, g));
    place.Store(velocity, buffer.next);
    place.Store(hn::NegMulAdd(lr, nesterov ? hn::MulAdd(momentum, velocity, g) : velocity, w), weight.next);
  });
}

template <class T>
void AdamWLoop(int64_t n, const AdamWOptions& options, AdamWRates rates, const T* gradient, Updated<T> weight,
               Updated<T> mean, Updated<T> square) {
  const auto kept = All<T>(1 - options.lr * options.weight_decay);
  const auto mean_rate = All<T>(1 - options.beta1);
  const auto beta2 = All<T>(options.beta2);
  const auto square_rate = All<T>(1 - options.beta2);
  const auto eps = All<T>(options.eps);
  const auto step_size = All<T>(rates.step_size);
  const auto correction = All<T>(rates.correction);
  ForEachPlace<T>(n, [&](auto place) HWY_ATTR {
    const auto g = place.Load(gradient);
    const auto w = place.Load(weight.now);
    const auto old_mean = place.Load(mean.now);
    const auto m = hn::MulAdd(mean_rate, hn::Sub(g, old_mean), old_mean);
    const auto v = hn::MulAdd(hn::Mul(square_rate, g), g, hn::Mul(beta2, place.Load(square.now)));
    place.Store(m, mean.next);
    place.Store(v, square.next);
    const auto direction = hn::Div(m, hn::MulAdd(hn::Sqrt(v), correction, eps));
    place.Store(hn::NegMulAdd(step_size, direction, hn::Mul(kept, w)), weight.next);
  });
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

template <class T>
void UpdateLoops<T>::Sgd(int64_t n, const SgdOptions& options, const T* gradient, Updated<T> weight) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(SgdLoop<T>)(n, options, gradient, weight);
}

template <class T>
void UpdateLoops<T>::Momentum(int64_t n, const SgdOptions& options, int64_t step, const T* gradient, Updated<T> weight,
                              Updated<T> buffer) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(MomentumLoop<T>)(n, options, step, gradient, weight, buffer);
}

template <class T>
void UpdateLoops<T>::AdamW(int64_t n, const AdamWOptions& options, AdamWRates rates, const T* gradient,
                           Updated<T> weight, Updated<T> mean, Updated<T> square) {
  HWY_EXPORT_AND_DYNAMIC_DISPATCH_T(AdamWLoop<T>)(n, options, rates, gradient, weight, mean, square);
}

template struct UpdateLoops<float>;
template struct UpdateLoops<double>;

}  // namespace tandem
#endif
