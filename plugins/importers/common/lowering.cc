#include "plugins/importers/common/lowering.h"

#include <algorithm>

#include "tandem/ops/nn.h"

namespace tandem::importers {

int64_t IntegerAt(const Tensor& tensor, int64_t index) {
  return tensor.dtype() == DType::kI64 || tensor.dtype() == DType::kU64 ? static_cast<int64_t*>(tensor.raw())[index]
                                                                        : static_cast<int64_t>(tensor.at(index));
}

Attr OnlyElement(const Tensor& tensor) {
  Require(tensor.elements() == 1, "expected one number, but got ", tensor.type());
  return IsFloat(tensor.dtype()) ? Attr(tensor.at(0)) : Attr(IntegerAt(tensor, 0));
}

Shape NormalizeAxes(const Shape& axes, int rank) {
  Shape normal;
  for (const int64_t given : axes) {
    const int axis = NormalizeAxis(given, rank);
    Require(std::count(normal.begin(), normal.end(), axis) == 0, "the axes ", axes, " name axis ", axis, " twice");
    normal.push_back(axis);
  }
  return normal;
}

Shape Dims(Value x, int first, int last) {
  const Shape shape = x.shape();
  Require(first <= last && last <= x.rank(), "'", x.name(), "' is ", x.type(), ", which has too few dimensions");
  return {shape.begin() + first, shape.begin() + last};
}

Shape Joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Shape Broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return Broadcast(b, a);
  Shape shape = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& dim = shape[a.size() - b.size() + i];
    Require(dim == b[i] || dim == 1 || b[i] == 1, "the shapes ", a, " and ", b, " do not broadcast");
    if (dim == 1) dim = b[i];
  }
  return shape;
}

Value As(Value x, DType dtype) { return x.dtype() == dtype ? x : Cast(x, dtype); }

Value Widened(Value x) { return IsFloat(x.dtype()) && SizeOf(x.dtype()) < 4 ? Cast(x, DType::kF32) : x; }

Value Shaped(Value x, const Shape& shape) { return x.shape() == shape ? x : Reshape(x, shape); }

Value Stretched(Value x, const Shape& shape) {
  Require(IsKnown(shape), "the shape ", shape, " has a negative dimension");
  return x.shape() == shape ? x : BroadcastTo(x, shape);
}

Value Permuted(Value x, const Shape& permutation) { return permutation == AllAxes(x) ? x : Transpose(x, permutation); }

Value Moved(Value x, int from, int to, int count) {
  Shape order = AllAxes(x);
  Require(std::max(from, to) + count <= x.rank(), "'", x.name(), "' is ", x.type(), ", which has too few dimensions");
  order.erase(order.begin() + from, order.begin() + from + count);
  for (int i = 0; i < count; ++i) order.insert(order.begin() + to + i, from + i);
  return Permuted(x, order);
}

Value Part(Value x, int axis, int64_t start, int64_t stop) {
  return start == 0 && stop == x.dim(axis) ? x : Slice(x, axis, start, stop);
}

Value Padded(Value x, int axis, int64_t before, int64_t after, const Attr& value) {
  if (before > 0 || after > 0) {
    const Attrs attrs{{"axis", axis},
                      {"before", std::max<int64_t>(before, 0)},
                      {"after", std::max<int64_t>(after, 0)},
                      {"value", value}};
    x = Build("pad", x, {}, attrs).result();
  }
  Require(std::min(before, after) >= -x.dim(axis), "cannot pad by ", before, " and ", after, ": too few elements");
  return Part(x, axis, std::max<int64_t>(-before, 0), x.dim(axis) + std::min<int64_t>(after, 0));
}

Value Positions(Program program, int64_t length, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = length;
  return Iota(program, {DType::kI64, shape}, 0);
}

Value Take(Value x, int axis, Value indices) {
  return Moved(Embedding(Moved(x, axis, 0), indices), 0, axis, indices.rank());
}

Value ArgExtremum(Value x, int axis, bool greatest, bool last) {
  Require(x.dim(axis) > 0, "axis ", axis, " of ", x.type(), " has no elements to choose from");
  Value is_extreme = Equal(x, greatest ? Max(x, {axis}, true) : Min(x, {axis}, true));
  if (IsFloat(x.dtype())) is_extreme = Or(is_extreme, IsNan(x));
  const Value positions = Positions(x.program(), x.dim(axis), axis, x.rank());
  const Value found = Select(is_extreme, positions, Scalar(positions, last ? 0 : static_cast<double>(x.dim(axis) - 1)));
  return last ? Max(found, {axis}, true) : Min(found, {axis}, true);
}

Value IsNan(Value x) { return Not(Equal(x, x)); }

Value RoundToEven(Value x) {
  const Value below = Floor(x);
  const Value fraction = StopGradient(x) - below;
  const Value half = Scalar(x, 0.5);
  const Value is_odd = Less(Floor(below * 0.5) * 2, below);
  const Value tie_goes_up = And(is_odd, Equal(fraction, half));
  const Value goes_up = Or(Less(half, fraction), tie_goes_up);
  return Select(goes_up, below + 1, below);
}

Value NormRoot(Value squares) {
  const Value zero = Scalar(squares, 0);
  const Value is_zero = Equal(squares, zero);
  return Select(is_zero, zero, Sqrt(Select(is_zero, Scalar(squares, 1), squares)));
}

}  // namespace tandem::importers
