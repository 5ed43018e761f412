// Functions of float or double vectors. Unlike Highway's own, they take any argument, and treat NaN, infinities,
// overflow and underflow as libm does. Each lane's result depends on that lane alone.
#if defined(OPS_COMMON_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef OPS_COMMON_VECTOR_MATH_INL_H_
#undef OPS_COMMON_VECTOR_MATH_INL_H_
#else
#define OPS_COMMON_VECTOR_MATH_INL_H_
#endif

#include <cmath>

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

// first + x * (second + x * (third + ...)).
template <class V, class... Rest>
HWY_INLINE V Polynomial(V x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(x, first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(x, first));
  }
}

// Adding this to a float rounds it to an integer, which then stands in the low bits.
inline constexpr double kRoundingShift = 0x1.8p23;

// exp(x) / 2^n, where n is x / log(2) rounded, and `shifted` is kRoundingShift + n. A minimax fit, good to 3e-9.
template <class V>
HWY_INLINE V ExpMantissa(V x, V shifted) {
  const V n = hn::Sub(shifted, Splat(x, kRoundingShift));
  // log(2) in two parts, of which the first times n is exact.
  const V rest = hn::NegMulAdd(n, Splat(x, -2.12194440e-4), hn::NegMulAdd(n, Splat(x, 0.693359375), x));
  return Polynomial(rest, 1, 1, 0.499999934, 0.166665205, 0.0416683885, 0.00836872717, 0.00138146212);
}

// For floats from -87 to 88, where the result is a normal number.
template <class V>
HWY_INLINE V ModerateExp(V x) {
  const hn::RebindToSigned<hn::DFromV<V>> integers;
  const V shifted = hn::MulAdd(x, Splat(x, 1.4426950408889634), Splat(x, kRoundingShift));
  const auto exponent = hn::ShiftLeft<23>(hn::BitCast(integers, shifted));
  return hn::BitCast(hn::DFromV<V>(), hn::Add(hn::BitCast(integers, ExpMantissa(x, shifted)), exponent));
}

template <class V>
HWY_INLINE V VectorExp(V x) {
  const hn::DFromV<V> d;
  // The limits are past the arguments that overflow and underflow.
  if constexpr (sizeof(hn::TFromV<V>) == 8) {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, hn::Min(x, Splat(x, 710))));
  } else {
    static_assert(HWY_ARCH_X86, "Min and Max must give their second argument if that is NaN");
    // At the lower one both factors are 0. A product that underflows is slow, and masks give many such arguments.
    x = hn::Max(Splat(x, -176), hn::Min(Splat(x, 89), x));
    const V shifted = hn::MulAdd(x, Splat(x, 1.4426950408889634), Splat(x, kRoundingShift));
    // 2^n as two factors, each a normal number or 0. Shifting left drops the bits of kRoundingShift.
    const hn::RebindToSigned<decltype(d)> integers;
    const auto biased = hn::Add(hn::BitCast(integers, shifted), hn::Set(integers, 2 * 127));
    const auto half = hn::ShiftRight<1>(biased);
    const V first = hn::BitCast(d, hn::ShiftLeft<23>(half));
    const V second = hn::BitCast(d, hn::ShiftLeft<23>(hn::Sub(biased, half)));
    return hn::Mul(hn::Mul(ExpMantissa(x, shifted), first), second);
  }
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

// libm's function on each lane.
template <class V>
HWY_INLINE V EachLane(V x, double (*function)(double)) {
  const hn::DFromV<V> d;
  hn::TFromV<V> lanes[hn::MaxLanes(d)];
  hn::StoreU(x, d, lanes);
  for (auto& lane : lanes) lane = function(lane);
  return hn::LoadU(d, lanes);
}

// 1 - erf(|x|). For floats it is good to 1e-7, but not relative to its value, and 0 from 4 on, where erf rounds to 1.
template <class V>
HWY_INLINE V ErfTail(V x) {
  const V size = hn::Abs(x);
  if constexpr (sizeof(hn::TFromV<V>) == 8) {
    return EachLane(size, std::erfc);
  } else {
    // A minimax fit of log(erfc(x)) / x.
    const V slope = Polynomial(size, -1.1283807, -0.636591123, -0.102947697, 0.0196241982, -0.000531097976,
                               -0.0010998128, 0.00037323025, -5.59728912e-05, 3.34929322e-06);
    return hn::IfThenElseZero(hn::Lt(size, Splat(x, 4)), ModerateExp(hn::Mul(size, slope)));
  }
}

template <class V>
HWY_INLINE V VectorErf(V x) {
  if constexpr (sizeof(hn::TFromV<V>) == 8) {
    return EachLane(x, std::erf);
  } else {
    // A minimax fit of erf(x) / x, up to 1.
    const V slope = Polynomial(hn::Mul(x, x), 1.12837917, -0.376126258, 0.112835851, -0.0268538098, 0.00518832285,
                               -0.000801014488, 7.85367952e-05);
    const V one = Splat(x, 1);
    return hn::IfThenElse(hn::Ge(hn::Abs(x), one), hn::CopySign(hn::Sub(one, ErfTail(x)), x), hn::Mul(x, slope));
  }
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
