// Integer arithmetic, comparisons, logic, selection, and the functions that libm computes best.
#include <cmath>
#include <type_traits>

#include "ops/common/scalars.h"
#include "ops/elementwise/loops.h"

namespace tandem {
namespace {

template <class T, class Function>
ElementLoop Unary(Function /*function*/) {
  return [](int64_t count, const void* const* in, void* out, const Affine& /*affine*/) {
    const auto* x = static_cast<const T*>(in[0]);
    for (int64_t i = 0; i < count; ++i) static_cast<decltype(Function()(*x))*>(out)[i] = Function()(x[i]);
  };
}

template <class T, class Function>
ElementLoop Binary(Function /*function*/) {
  return [](int64_t count, const void* const* in, void* out, const Affine& /*affine*/) {
    const auto* a = static_cast<const T*>(in[0]);
    const auto* b = static_cast<const T*>(in[1]);
    for (int64_t i = 0; i < count; ++i) static_cast<decltype(Function()(*a, *b))*>(out)[i] = Function()(a[i], b[i]);
  };
}

void ScaleIntegers(int64_t count, const void* const* in, void* out, const Affine& affine) {
  const Wrapping scale = static_cast<int64_t>(affine.scale);
  const Wrapping bias = static_cast<int64_t>(affine.bias);
  const auto* x = static_cast<const Wrapping*>(in[0]);
  for (int64_t i = 0; i < count; ++i) static_cast<Wrapping*>(out)[i] = scale * x[i] + bias;
}

template <class T>
ElementLoop FindIntegerLoop(std::string_view op) {
  if (op == "scale") return ScaleIntegers;
  if (op == "add") return Binary<Wrapping>([](Wrapping a, Wrapping b) { return a + b; });
  if (op == "sub") return Binary<Wrapping>([](Wrapping a, Wrapping b) { return a - b; });
  if (op == "mul") return Binary<Wrapping>([](Wrapping a, Wrapping b) { return a * b; });
  if (op == "div") return Binary<T>([](T a, T b) { return Divide(a, b); });
  if (op == "neg") return Unary<T>([](T x) { return Negate(x); });
  if (op == "abs") return Unary<T>([](T x) { return x > 0 ? x : Negate(x); });
  if (op == "relu") return Unary<T>([](T x) { return x > 0 ? x : 0; });
  if (op == "maximum") return Binary<T>([](T a, T b) { return a > b ? a : b; });
  if (op == "minimum") return Binary<T>([](T a, T b) { return a < b ? a : b; });
  return nullptr;
}

template <class Bits>
void SelectBits(int64_t count, const void* const* in, void* out, const Affine& /*affine*/) {
  const auto* condition = static_cast<const uint8_t*>(in[0]);
  const auto* if_true = static_cast<const Bits*>(in[1]);
  const auto* if_false = static_cast<const Bits*>(in[2]);
  for (int64_t i = 0; i < count; ++i) {
    const auto mask = static_cast<Bits>(-static_cast<Bits>(condition[i] != 0));
    static_cast<Bits*>(out)[i] = (if_true[i] & mask) | (if_false[i] & ~mask);
  }
}

}  // namespace

template <class T>
ElementLoop FindPlainLoop(std::string_view op) {
  if (op == "equal") return Binary<T>([](T a, T b) { return a == b; });
  if (op == "less") return Binary<T>([](T a, T b) { return a < b; });
  if (op == "less_equal") return Binary<T>([](T a, T b) { return a <= b; });
  if constexpr (std::is_integral_v<T>) {
    return FindIntegerLoop<T>(op);
  } else {
    // Highway has no pow, and its sine and cosine hold only for small arguments.
    if (op == "sin") return Unary<T>([](T x) { return std::sin(x); });
    if (op == "cos") return Unary<T>([](T x) { return std::cos(x); });
    if (op == "pow") return Binary<T>([](T a, T b) { return std::pow(a, b); });
    if (op == "fmod") return Binary<T>([](T a, T b) { return std::fmod(a, b); });
    return nullptr;
  }
}

template ElementLoop FindPlainLoop<float>(std::string_view);
template ElementLoop FindPlainLoop<double>(std::string_view);
template ElementLoop FindPlainLoop<int64_t>(std::string_view);
template ElementLoop FindPlainLoop<uint64_t>(std::string_view);

ElementLoop LogicalLoop(std::string_view op) {
  if (op == "and") return Binary<uint8_t>([](uint8_t a, uint8_t b) -> bool { return (a != 0) & (b != 0); });
  if (op == "or") return Binary<uint8_t>([](uint8_t a, uint8_t b) { return (a | b) != 0; });
  return Unary<uint8_t>([](uint8_t x) { return x == 0; });
}

ElementLoop SelectLoop(int64_t size) {
  if (size == 1) return SelectBits<uint8_t>;
  if (size == 2) return SelectBits<uint16_t>;
  return size == 4 ? SelectBits<uint32_t> : SelectBits<uint64_t>;
}

}  // namespace tandem
