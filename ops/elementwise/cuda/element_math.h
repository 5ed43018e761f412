// The elementwise ops on a few numbers. A thread chooses the op once for all its numbers, which costs nothing beside
// the wait for memory, so one kernel serves every op. As on the CPU, only std::fma fuses a multiply and an add.
#ifndef OPS_ELEMENTWISE_CUDA_ELEMENT_MATH_H_
#define OPS_ELEMENTWISE_CUDA_ELEMENT_MATH_H_

#include <cmath>
#include <type_traits>

#include "ops/cuda/packs.h"
#include "ops/elementwise/cuda/element_op.h"

namespace tandem::cuda {

template <class C>
TANDEM_DEVICE C Sigmoid(C x) {
  return 1 / (1 + std::exp(-x));
}

// x * sigmoid(gate).
template <class C>
TANDEM_DEVICE C Gated(C x, C gate) {
  return x / (1 + std::exp(-gate));
}

template <class C>
TANDEM_DEVICE C GeluGate(C x) {
  return x * std::fma(x * x, static_cast<C>(kGeluCubic), static_cast<C>(kGeluLinear));
}

template <class C>
TANDEM_DEVICE C GeluSlope(C x) {
  const C sigmoid = Sigmoid(GeluGate(x));
  const C sigmoid_slope = sigmoid * (1 - sigmoid);
  const C gate_slope = std::fma(x * x, static_cast<C>(3 * kGeluCubic), static_cast<C>(kGeluLinear));
  // Where the sigmoid is flat, the gate's slope may have overflowed.
  return sigmoid + (sigmoid_slope == 0 ? 0 : sigmoid_slope * x * gate_slope);
}

template <class C>
TANDEM_DEVICE C NormalBelow(C x) {
  return (1 + std::erf(static_cast<C>(kSqrtHalf) * x)) / 2;
}

// The functions whose code is long, and which few models spend time in.
template <class C>
TANDEM_DEVICE_CALL C ApplyLongFunction(ElementOp op, C a, C b) {
  // clang-format off
  switch (op) {
    case ElementOp::kLog: return std::log(a);
    case ElementOp::kTanh: return std::tanh(a);
    case ElementOp::kSin: return std::sin(a);
    case ElementOp::kCos: return std::cos(a);
    case ElementOp::kErf: return std::erf(a);
    case ElementOp::kGeluErf: return a * NormalBelow(a);
    case ElementOp::kPow: return std::pow(a, b);
    case ElementOp::kFmod: return std::fmod(a, b);
    default: break;
  }
  // clang-format on
  const C density = static_cast<C>(kNormalPeak) * std::exp(a * a / -2);
  return b * (NormalBelow(a) + (density == 0 ? 0 : a * density));
}

template <class C>
TANDEM_DEVICE_CALL C DivideIntegers(C a, C b) {
  return Divide(a, b);
}

// Replaces `a` by the result. A truth is 0 or 1.
template <class C, int N>
TANDEM_DEVICE void Apply(ElementOp op, const Affine& affine, Numbers<C, N>& a, const Numbers<C, N>& b) {
  const auto each = [&](auto function) {
    TANDEM_UNROLL
    for (int i = 0; i < N; ++i) a[i] = static_cast<C>(function(a[i], b[i]));
  };
  // clang-format off
  switch (op) {
    case ElementOp::kAdd: return each([](C x, C y) { return Plus(x, y); });
    case ElementOp::kMul: return each([](C x, C y) { return Times(x, y); });
    case ElementOp::kRelu: return each([](C x, C) { return Maximum(x, C{0}); });
    case ElementOp::kMaximum: return each([](C x, C y) { return Maximum(x, y); });
    case ElementOp::kMinimum: return each([](C x, C y) { return Minimum(x, y); });
    case ElementOp::kNot: return each([](C x, C) { return x == 0; });
    case ElementOp::kAnd: return each([](C x, C y) { return x != 0 && y != 0; });
    case ElementOp::kOr: return each([](C x, C y) { return x != 0 || y != 0; });
    case ElementOp::kEqual: return each([](C x, C y) { return x == y; });
    case ElementOp::kLess: return each([](C x, C y) { return x < y; });
    case ElementOp::kLessEqual: return each([](C x, C y) { return x <= y; });
    default: break;
  }
  if constexpr (std::is_integral_v<C>) {
    const auto scale = static_cast<C>(static_cast<int64_t>(affine.scale));
    const auto bias = static_cast<C>(static_cast<int64_t>(affine.bias));
    switch (op) {
      case ElementOp::kNeg: return each([](C x, C) { return Negate(x); });
      case ElementOp::kAbs: return each([](C x, C) { return x > 0 ? x : Negate(x); });
      case ElementOp::kSub: return each([](C x, C y) { return Plus(x, Negate(y)); });
      case ElementOp::kDiv: return each([](C x, C y) { return DivideIntegers(x, y); });
      default: return each([&](C x, C) { return Plus(Times(scale, x), bias); });
    }
  } else {
    switch (op) {
      case ElementOp::kNeg: return each([](C x, C) { return -x; });
      case ElementOp::kAbs: return each([](C x, C) { return std::fabs(x); });
      case ElementOp::kSub: return each([](C x, C y) { return x - y; });
      case ElementOp::kDiv: return each([](C x, C y) { return x / y; });
      case ElementOp::kExp: return each([](C x, C) { return std::exp(x); });
      case ElementOp::kSqrt: return each([](C x, C) { return std::sqrt(x); });
      case ElementOp::kRsqrt: return each([](C x, C) { return 1 / std::sqrt(x); });
      case ElementOp::kFloor: return each([](C x, C) { return std::floor(x); });
      case ElementOp::kSigmoid: return each([](C x, C) { return Sigmoid(x); });
      case ElementOp::kSilu: return each([](C x, C) { return Gated(x, x); });
      case ElementOp::kGelu: return each([](C x, C) { return Gated(x, GeluGate(x)); });
      case ElementOp::kGeluGrad: return each([](C x, C dy) { return dy * GeluSlope(x); });
      case ElementOp::kScale: break;
      default: return each([&](C x, C y) { return ApplyLongFunction(op, x, y); });
    }
    // clang-format on
    const auto scale = static_cast<C>(affine.scale);
    // Only a negative zero leaves every number as it is.
    const auto bias = static_cast<C>(affine.bias == 0 ? -0.0 : affine.bias);
    each([&](C x, C) { return scale * x + bias; });
  }
}

}  // namespace tandem::cuda

#endif  // OPS_ELEMENTWISE_CUDA_ELEMENT_MATH_H_
