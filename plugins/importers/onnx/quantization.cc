// Linear quantisation, and products of quantised matrices.
#include "plugins/importers/common/products.h"
#include "plugins/importers/onnx/node.h"

namespace tandem::importers::onnx_import {
namespace {

// Lays a scale or a zero point out so that it broadcasts to input 0. It is for the whole tensor, for each position
// along the attribute `axis`, or for each block of positions there.
Value Spread(const Node& n, Value factors) {
  const Value x = n[0];
  const auto block = n.get<int64_t>("block_size", 0);
  const auto given_axis = n.get<int64_t>("axis", 1);
  if (factors.rank() <= 1 && factors.type().elements() == 1) return Shaped(factors, {});
  const int axis = NormalizeAxis(given_axis, x.rank());
  Shape expected = block > 0 ? x.shape() : Shape{x.dim(axis)};
  if (block > 0) expected[axis] = x.dim(axis) == 0 ? 0 : (x.dim(axis) - 1) / block + 1;
  Require(factors.shape() == expected, "'", factors.name(), "' is ", factors.type(), ", but ", x.type(), " needs ",
          expected);
  if (block <= 0) return Shaped(factors, Joined(expected, Shape(x.rank() - axis - 1, 1)));
  const Value positions = Positions(n.program, x.dim(axis));
  return Take(factors, axis, positions / n.program.Constant(Tensor::Of<int64_t>({}, {block})));
}

Value Clamped(Value x, double low, double high) {
  const Value above = Maximum(x, Scalar(x, low));
  return Minimum(above, Scalar(x, high));
}

// `steps` is a number divided by its scale, and `zero_point` may be null.
Value Quantized(Value steps, Value zero_point, DType dtype) {
  Require(dtype == DType::kU8 || dtype == DType::kI8 || dtype == DType::kI16, "cannot quantise to ", dtype);
  const double count = dtype == DType::kI16 ? 65536 : 256;
  const double low = dtype == DType::kU8 ? 0 : -count / 2;
  Value whole = RoundToEven(Widened(steps));
  if (zero_point) whole = whole + As(zero_point, whole.dtype());
  return Cast(Clamped(whole, low, low + count - 1), dtype);
}

// The type that an attribute names, or `otherwise` if it is absent or 0.
DType TypeAttribute(const Node& n, const char* name, DType otherwise) {
  const auto number = n.get<int64_t>(name, 0);
  return number == 0 ? otherwise : ElementType(number);
}

Value QuantizeLinear(const Node& n) {
  // This concerns only the 8-bit floats, which are refused.
  n.Flag("saturate");
  const DType precision = TypeAttribute(n, "precision", n[1].dtype());
  Require(IsFloat(precision), "cannot divide by a scale in ", precision);
  const Value x = As(n[0], precision);
  const Value steps = x / As(Spread(n, n[1]), precision);
  const Value zero_point = n.optional(2) ? Spread(n, n[2]) : Value();
  return Quantized(steps, zero_point, TypeAttribute(n, "output_dtype", zero_point ? zero_point.dtype() : DType::kU8));
}

Value DequantizeLinear(const Node& n) {
  Require(IsInteger(n[0].dtype()), "expected integers, but got ", n[0].type());
  Value whole = As(n[0], DType::kF32);
  if (n.optional(2)) whole = whole - As(Spread(n, n[2]), DType::kF32);
  return As(whole * As(Spread(n, n[1]), DType::kF32), TypeAttribute(n, "output_dtype", n[1].dtype()));
}

// Gives u8 numbers, their scale and their zero point. The range always has 0 in it.
Values QuantizeDynamically(Value x) {
  const Value zero = Scalar(x, 0);
  const Value low = Minimum(Min(x, AllAxes(x)), zero);
  const Value high = Maximum(Max(x, AllAxes(x)), zero);
  const Value step = (high - low) / Scalar(x, 255);
  const Value is_empty = Equal(low, high);
  const Value scale = Select(is_empty, Scalar(x, 1), step);
  const Value zero_point = Quantized(-low / scale, {}, DType::kU8);
  return {Quantized(x / scale, zero_point, DType::kU8), scale, zero_point};
}

// The result is f64, which holds every such sum exactly and has a fast kernel. A zero point is null, or is one number,
// or has one for each row of `a` or each column of `b`.
Value IntegerProduct(Value a, Value b, Value a_zero, Value b_zero) {
  const auto centered = [](Value x, Value zero_point) {
    Require(x.dtype() == DType::kU8 || x.dtype() == DType::kI8, "expected u8 or i8, but got ", x.type());
    const Value wide = Cast(x, DType::kF64);
    if (!zero_point) return wide;
    Require(Broadcast(x.shape(), zero_point.shape()) == x.shape(), "the zero point ", zero_point.type(),
            " does not suit ", x.type());
    return wide - As(zero_point, DType::kF64);
  };
  if (a_zero && a_zero.rank() == 1) a_zero = a_zero.dim(0) == 1 ? Shaped(a_zero, {}) : Unsqueeze(a_zero, 1);
  const Value left = centered(a, a_zero);
  return BroadcastMatMul(left, centered(b, b_zero));
}

Value MatMulInteger(const Node& n) {
  return Cast(Cast(IntegerProduct(n[0], n[1], n.optional(2), n.optional(3)), DType::kI64), DType::kI32);
}

Value Rescaled(Value product, Value a_scale, Value b_scale, Value bias) {
  Require(a_scale.type().elements() == 1, "only one scale for the whole of the first input is supported");
  const Value scale = Shaped(a_scale, {}) * b_scale;
  const Value y = As(product, scale.dtype()) * scale;
  return bias ? y + bias : y;
}

Value MatMulIntegerToFloat(const Node& n) {
  n.RequireOnly({0, 1, 2, 3, 4, 5, 6});
  return Rescaled(IntegerProduct(n[0], n[1], n.optional(4), n.optional(5)), n[2], n[3], n.optional(6));
}

Value DynamicQuantizeMatMul(const Node& n) {
  n.RequireOnly({0, 1, 2, 3, 4});
  const Values a = QuantizeDynamically(n[0]);
  return Rescaled(IntegerProduct(a[0], n[1], a[2], n.optional(3)), a[1], n[2], n.optional(4));
}

}  // namespace

Lowerings QuantizationLowerings() {
  return {
      {"DequantizeLinear", DequantizeLinear},
      {"DynamicQuantizeLinear", [](const Node& n) { return QuantizeDynamically(n[0]); }},
      {"MatMulInteger", MatMulInteger},
      {"QuantizeLinear", QuantizeLinear},
      {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat},
  };
}

}  // namespace tandem::importers::onnx_import
