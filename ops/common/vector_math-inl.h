// Functions of float or double vectors. Unlike Highway's own, they take any argument, and treat NaN, infinities,
// overflow and underflow as libm does. Each lane's result depends on that lane alone.
#if defined(OPS_COMMON_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPS_COMMON_VECTOR_MATH_INL_H_
#undef OPS_COMMON_VECTOR_MATH_INL_H_
#else
#define OPS_COMMON_VECTOR_MATH_INL_H_
#endif

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {

// `value` in every lane of a vector of the type of the first argument.
template <class V>
HWY_INLINE V Splat(V /*like*/, double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_INLINE V VectorExp(V x) {
  // Just past the arguments that overflow, and well short of those that wrap the exponent round.
  const V limit = Splat(x, sizeof(hn::TFromV<V>) == 4 ? 89 : 710);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(hn::DFromV<V>(), hn::Min(x, limit)));
}

template <class V>
HWY_INLINE V VectorLog(V x) {
  const hn::DFromV<V> d;
  V result = hn::IfThenElse(hn::Lt(x, hn::Inf(d)), hn::Log(d, x), x);
  result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)), result);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), result);
}

template <class V>
HWY_INLINE V VectorTanh(V x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(hn::DFromV<V>(), x));
}

template <class V>
HWY_INLINE V VectorSigmoid(V x) {
  const V one = Splat(x, 1);
  return hn::Div(one, hn::Add(one, VectorExp(hn::Neg(x))));
}

// NaN if either is.
template <class V>
HWY_INLINE V VectorMax(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
template <class V>
HWY_INLINE V VectorMin(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // OPS_COMMON_VECTOR_MATH_INL_H_
