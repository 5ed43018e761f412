// Floating-point arithmetic, compiled once for each instruction set.
#include "ops/elementwise/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/float_loops.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "ops/common/vector_loops-inl.h"
#include "ops/common/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::HWY_NAMESPACE {
namespace {

template <class T, class Function>
HWY_FLATTEN void UnaryLoop(int64_t count, const void* const* in, void* out, const Affine& /*affine*/) {
  MapLongChains(count, static_cast<T*>(out), Function(), static_cast<const T*>(in[0]));
}

template <class T, class Function>
HWY_FLATTEN void BinaryLoop(int64_t count, const void* const* in, void* out, const Affine& /*affine*/) {
  MapLongChains(count, static_cast<T*>(out), Function(), static_cast<const T*>(in[0]), static_cast<const T*>(in[1]));
}

template <class T, class Function>
ElementLoop Unary(Function /*function*/) {
  return UnaryLoop<T, Function>;
}

template <class T, class Function>
ElementLoop Binary(Function /*function*/) {
  return BinaryLoop<T, Function>;
}

// Rounds twice, like a mul and an add, on every instruction set.
template <class T>
void ScaleLoop(int64_t count, const void* const* in, void* out, const Affine& affine) {
  const Vector<T> scale = hn::Set(Tag<T>(), static_cast<T>(affine.scale));
  // Only a negative zero leaves every number as it is.
  const Vector<T> bias = hn::Set(Tag<T>(), static_cast<T>(affine.bias == 0 ? -0.0 : affine.bias));
  MapVectors(
      count, static_cast<T*>(out), [&](Vector<T> x) HWY_ATTR { return scale * x + bias; },
      static_cast<const T*>(in[0]));
}

// x * sigmoid(gate).
template <class V>
HWY_INLINE V Gated(V x, V gate) {
  return x / (Splat(x, 1) + VectorExp(hn::Neg(gate)));
}

template <class V>
HWY_INLINE V GeluGate(V x) {
  return x * hn::MulAdd(x * x, Splat(x, kGeluCubic), Splat(x, kGeluLinear));
}

template <class V>
HWY_INLINE V GeluSlope(V x) {
  const V sigmoid = VectorSigmoid(GeluGate(x));
  const V sigmoid_slope = sigmoid * (Splat(x, 1) - sigmoid);
  const V gate_slope = hn::MulAdd(x * x, Splat(x, 3 * kGeluCubic), Splat(x, kGeluLinear));
  // Where the sigmoid is flat, the gate's slope may have overflowed.
  return sigmoid + hn::IfThenZeroElse(sigmoid_slope == Splat(x, 0), sigmoid_slope * x * gate_slope);
}

template <class V>
HWY_INLINE V NormalDistribution(V x) {
  const V tail = Splat(x, 0.5) * ErfTail(x * Splat(x, kSqrtHalf));
  return hn::IfNegativeThenElse(x, tail, Splat(x, 1) - tail);
}

template <class V>
HWY_INLINE V GeluErfSlope(V x) {
  const V density = Splat(x, kNormalPeak) * VectorExp(x * x * Splat(x, -0.5));
  // Where the density vanishes, x may be infinite.
  return NormalDistribution(x) + hn::IfThenZeroElse(density == Splat(x, 0), x * density);
}

template <class T>
ElementLoop FindLoop(std::string_view op) {
  using V = Vector<T>;
  if (op == "scale") return ScaleLoop<T>;
  if (op == "neg") return Unary<T>([](V x) HWY_ATTR { return hn::Neg(x); });
  if (op == "abs") return Unary<T>([](V x) HWY_ATTR { return hn::Abs(x); });
  if (op == "exp") return Unary<T>([](V x) HWY_ATTR { return VectorExp(x); });
  if (op == "log") return Unary<T>([](V x) HWY_ATTR { return VectorLog(x); });
  if (op == "sqrt") return Unary<T>([](V x) HWY_ATTR { return hn::Sqrt(x); });
  if (op == "rsqrt") return Unary<T>([](V x) HWY_ATTR { return Splat(x, 1) / hn::Sqrt(x); });
  if (op == "tanh") return Unary<T>([](V x) HWY_ATTR { return VectorTanh(x); });
  if (op == "erf") return Unary<T>([](V x) HWY_ATTR { return VectorErf(x); });
  if (op == "floor") return Unary<T>([](V x) HWY_ATTR { return hn::Floor(x); });
  if (op == "sigmoid") return Unary<T>([](V x) HWY_ATTR { return VectorSigmoid(x); });
  if (op == "relu") return Unary<T>([](V x) HWY_ATTR { return VectorMax(x, Splat(x, 0)); });
  if (op == "silu") return Unary<T>([](V x) HWY_ATTR { return Gated(x, x); });
  if (op == "gelu") return Unary<T>([](V x) HWY_ATTR { return Gated(x, GeluGate(x)); });
  if (op == "gelu_grad") return Binary<T>([](V x, V dy) HWY_ATTR { return dy * GeluSlope(x); });
  if (op == "gelu_erf") return Unary<T>([](V x) HWY_ATTR { return x * NormalDistribution(x); });
  if (op == "gelu_erf_grad") return Binary<T>([](V x, V dy) HWY_ATTR { return dy * GeluErfSlope(x); });
  if (op == "add") return Binary<T>([](V a, V b) HWY_ATTR { return a + b; });
  if (op == "sub") return Binary<T>([](V a, V b) HWY_ATTR { return a - b; });
  if (op == "mul") return Binary<T>([](V a, V b) HWY_ATTR { return a * b; });
  if (op == "div") return Binary<T>([](V a, V b) HWY_ATTR { return a / b; });
  if (op == "maximum") return Binary<T>([](V a, V b) HWY_ATTR { return VectorMax(a, b); });
  if (op == "minimum") return Binary<T>([](V a, V b) HWY_ATTR { return VectorMin(a, b); });
  return nullptr;
}

ElementLoop FindTargetLoop(std::string_view op, bool is_double) {
  return is_double ? FindLoop<double>(op) : FindLoop<float>(op);
}

}  // namespace
}  // namespace tandem::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem {

HWY_EXPORT(FindTargetLoop);

ElementLoop FindFloatLoop(std::string_view op, bool is_double) {
  return HWY_DYNAMIC_DISPATCH(FindTargetLoop)(op, is_double);
}

}  // namespace tandem
#endif
