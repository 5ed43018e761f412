// Ops that make a tensor from attributes, from a shape or from random numbers.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "plugins/importers/paddle/node.h"
#include "tandem/ops/random.h"

namespace tandem::importers::paddle_import {
namespace {

// The attribute `dtype` may be undefined, so the result's declared type decides.
Type TypeOfShape(const Node& n, const Shape& shape) {
  n.Ignore("dtype");
  Require(std::ranges::all_of(shape, [](int64_t dim) { return dim >= 0; }), "the shape ", shape,
          " has a negative dimension");
  const Type type{n.declared().dtype, shape};
  type.Validate();
  return type;
}

// Paddle writes integers and bools as floats too, and converts them as C++ does.
Value ConstantOf(const Node& n, const Type& type, const std::vector<Attr>& elements) {
  Require(type.elements() == std::ssize(elements), type, " has ", type.elements(), " elements, but ", elements.size(),
          " are given");
  const Tensor tensor(type);
  for (size_t i = 0; i < elements.size(); ++i) {
    const Attr number = elements[i].kind() == Attr::Kind::kBool ? Attr(int{elements[i].AsBool()}) : elements[i];
    VisitDType(type.dtype, [&]<class T>(T) {
      if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        const bool is_exact = number.kind() == Attr::Kind::kInt;
        Require(is_exact || std::abs(number.AsFloat()) < 0x1p63, number.AsFloat(), " does not fit ", type.dtype);
        tensor.data<T>()[i] = static_cast<T>(is_exact ? number.AsInt() : static_cast<int64_t>(number.AsFloat()));
      } else {
        tensor.data<T>()[i] = static_cast<T>(number.AsFloat());
      }
    });
  }
  return n.program.Constant(tensor);
}

Value Full(const Node& n) {
  const Type type = TypeOfShape(n, n.get<Shape>("shape"));
  if (IsFloat(type.dtype)) return FillConstant(n.program, type, n.get<double>("value"));
  if (type.elements() == 1) return ConstantOf(n, type, {n.get<Attr>("value")});
  return Stretched(ConstantOf(n, {type.dtype, {}}, {n.get<Attr>("value")}), type.shape);
}

Value FilledWith(const Node& n, int operand, const Shape& shape) {
  const Type type = TypeOfShape(n, shape);
  return Stretched(n.ScalarOperand(operand, type.dtype), type.shape);
}

Value FullIntArray(const Node& n) {
  const auto elements = n.get<std::vector<Attr>>("value");
  return ConstantOf(n, TypeOfShape(n, {std::ssize(elements)}), elements);
}

Value AssignValue(const Node& n) {
  return ConstantOf(n, TypeOfShape(n, n.get<Shape>("shape")), n.get<std::vector<Attr>>("values"));
}

Value Arange(const Node& n) {
  const double length = std::ceil((n.Number(1) - n.Number(0)) / n.Number(2));
  Require(length >= 0 && length <= 0x1p53, "the range from ", n.Number(0), " to ", n.Number(1), " has no end");
  const Type type = TypeOfShape(n, {static_cast<int64_t>(length)});
  const DType wide = IsFloat(type.dtype) ? DType::kF64 : DType::kI64;
  const Value steps = Iota(n.program, {wide, type.shape}, 0) * n.ScalarOperand(2, wide);
  return As(steps + n.ScalarOperand(0, wide), type.dtype);
}

Value ShapeOf(const Node& n) {
  const Shape shape = n[0].shape();
  return ConstantOf(n, {n.declared().dtype, {std::ssize(shape)}}, {shape.begin(), shape.end()});
}

// A seed other than 0 gives the same numbers wherever and whenever the op runs.
Value Draw(const Node& n, const char* op, const Type& type, Attrs attrs) {
  const auto seed = n.get<int64_t>("seed");
  attrs.set("shape", type.shape);
  attrs.set("dtype", type.dtype);
  attrs.set("key", seed == 0 ? NewRandomKey(n.program.module()) : 0);
  const Value state = seed == 0 ? RandomState(n.program) : n.program.Constant(Tensor::Of<int64_t>({2}, {seed, 0}));
  return Build(op, state, {}, attrs).result();
}

Value Gaussian(const Node& n) {
  const Attrs attrs{{"mean", n.get<double>("mean")}, {"stddev", n.get<double>("std")}};
  return Draw(n, "random_normal", TypeOfShape(n, n.Integers(0)), attrs);
}

Value Uniform(const Node& n) {
  return Draw(n, "random_uniform", TypeOfShape(n, n.Integers(0)), {{"low", n.Number(1)}, {"high", n.Number(2)}});
}

// Winitzki's formula is right to 3 digits, and each step of Newton's method about doubles them.
Value InverseErf(Value y) {
  constexpr double kWinitzki = 0.147;
  const Value logarithm = Log(1 - y * y);
  const Value middle = Scale(logarithm, 0.5, 2 / (std::numbers::pi * kWinitzki));
  const Value size = Sqrt(Abs(Sqrt(middle * middle - logarithm / kWinitzki) - middle));
  Value x = Select(Less(y, Scalar(y, 0)), -size, size);
  for (int step = 0; step < 2; ++step) x = x - (Erf(x) - y) * Exp(x * x) * (0.5 / std::numbers::inv_sqrtpi);
  return x;
}

// The attributes `a` and `b` are the least and the greatest value.
Value TruncatedGaussian(const Node& n) {
  const Shape shape = TypeOfShape(n, n.get<Shape>("shape")).shape;
  const auto mean = n.get<double>("mean");
  const auto least = n.get<double>("a");
  const auto most = n.get<double>("b");
  const double width = n.get<double>("std") * std::numbers::sqrt2;
  Require(width > 0 && least < most, "it needs a positive 'std', and an 'a' below its 'b'");
  constexpr double kNearlyOne = 1 - 1e-12;
  const auto erf_at = [&](double x) { return std::clamp(std::erf((x - mean) / width), -kNearlyOne, kNearlyOne); };
  const Value draws = Draw(n, "random_uniform", {DType::kF64, shape}, {{"low", erf_at(least)}, {"high", erf_at(most)}});
  const Value x = Scale(InverseErf(draws), width, mean);
  return Minimum(Maximum(x, Scalar(x, least)), Scalar(x, most));
}

Value Eye(const Node& n) {
  const Type type = TypeOfShape(n, {n.Integer(0), n.Integer(1)});
  return Cast(Equal(Positions(n.program, type.shape[0], 0, 2), Positions(n.program, type.shape[1])), type.dtype);
}

}  // namespace

Lowerings CreationLowerings() {
  using N = const Node&;
  return {
      {"arange", 3, Arange},
      {"assign_value", 0, AssignValue},
      {"assign_value_", 1, AssignValue, {.in_place = {0}}},
      {"eye", 2, Eye},
      {"full", 0, Full},
      {"full_", 1, Full, {.in_place = {0}}},
      {"full_int_array", 0, FullIntArray},
      {"full_like", 2, [](N n) { return FilledWith(n, 1, n[0].shape()); }},
      {"full_with_tensor", 2, [](N n) { return FilledWith(n, 0, n.Integers(1)); }},
      {"gaussian", 1, Gaussian},
      {"numel", 1, [](N n) { return ConstantOf(n, {DType::kI64, {}}, {n[0].type().elements()}); }},
      {"shape", 1, ShapeOf},
      {"shape64", 1, ShapeOf},
      {"truncated_gaussian_random", 0, TruncatedGaussian},
      {"uniform", 3, Uniform},
  };
}

}  // namespace tandem::importers::paddle_import
