// Arithmetic on single numbers that every device shares. CUDA kernels can call it because it is constexpr.
#ifndef OPS_COMMON_SCALARS_H_
#define OPS_COMMON_SCALARS_H_

#include <cstdint>
#include <limits>
#include <type_traits>

namespace tandem {

// A float becomes an integer by dropping its fraction, saturates, and gives 0 if it is NaN. Integers wrap round.
template <class To, class From>
constexpr To CastNumber(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value > static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

// Arithmetic on this wraps round, and gives the bits of the signed result too.
using Wrapping = uint64_t;

template <class T>
constexpr T Negate(T x) {
  return static_cast<T>(-static_cast<Wrapping>(x));
}

// Of integers.
template <class T>
constexpr T Divide(T a, T b) {
  if (b == 0) return 0;
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? Negate(a) : a / b;
}

enum class Reduction { kSum, kMax, kMin };

// The constants of scale * x + bias.
struct Affine {
  double scale = 1;
  double bias = 0;
};

// gelu(x) is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3), which equals the usual formula with tanh.
inline constexpr double kGeluLinear = 1.5957691216057307;  // 2 * sqrt(2 / pi)
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

// gelu_erf(x) is x * (1 + erf(kSqrtHalf * x)) / 2. The normal density is kNormalPeak * exp(-x^2 / 2).
inline constexpr double kSqrtHalf = 0.7071067811865476;
inline constexpr double kNormalPeak = 0.3989422804014327;

}  // namespace tandem

#endif  // OPS_COMMON_SCALARS_H_
