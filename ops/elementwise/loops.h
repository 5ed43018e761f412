// The inner loops of the elementwise kernels, over contiguous elements.
#ifndef OPS_ELEMENTWISE_LOOPS_H_
#define OPS_ELEMENTWISE_LOOPS_H_

#include <cstdint>
#include <string_view>

namespace tandem {

// The constants of scale * x + bias, which other loops ignore.
struct Affine {
  double scale = 1;
  double bias = 0;
};

// `out` may be one of `in`.
using ElementLoop = void (*)(int64_t count, const void* const* in, void* out, const Affine& affine);

// gelu(x) is x * sigmoid(kGeluLinear * x + kGeluCubic * x^3), which equals the usual formula with tanh.
inline constexpr double kGeluLinear = 1.5957691216057307;  // 2 * sqrt(2 / pi)
inline constexpr double kGeluCubic = 0.044715 * kGeluLinear;

// The Highway loop of an op on f32 or f64, for the best instruction set of this machine. Null if there is none.
ElementLoop FindFloatLoop(std::string_view op, bool is_double);

// The loop of an op that needs no vector maths, for float, double, int64_t or uint64_t. Null if there is none.
template <class T>
ElementLoop FindPlainLoop(std::string_view op);

// The loop of `and`, `or` or `not`.
ElementLoop LogicalLoop(std::string_view op);

// The loop of `select`, for elements of `size` bytes.
ElementLoop SelectLoop(int64_t size);

}  // namespace tandem

#endif  // OPS_ELEMENTWISE_LOOPS_H_
