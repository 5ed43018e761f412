// Ops that move, copy or convert elements.
#include <algorithm>

#include "plugins/importers/paddle/node.h"
#include "plugins/importers/paddle/pullback.h"

namespace tandem::importers::paddle_import {
namespace {

Value Copy(const Node& n) { return n[0]; }

Value CopyToPlace(const Node& n) {
  n.Ignore("dst_place_type");
  return n[0];
}

// A dimension of 0 keeps that of `x`.
Value ReshapeTo(const Node& n) {
  Shape shape = n.Integers(1);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && n[0].type().elements() > 0) shape[axis] = n[0].dim(axis);
  }
  return Shaped(n[0], shape);
}

// The gradient of an op that only changes the shape, whatever its attributes were.
Value ReshapeGradient(const Node& n) { return Shaped(n[1], n[0].shape()); }

Value FlattenAxes(const Node& n) {
  const Value x = n[0].rank() == 0 ? Unsqueeze(n[0], 0) : n[0];
  const int first = NormalizeAxis(n.get<int64_t>("start_axis"), x.rank());
  const int end = NormalizeAxis(n.get<int64_t>("stop_axis"), x.rank()) + 1;
  return Shaped(x, Joined(Joined(Dims(x, 0, first), {ElementCount(Dims(x, first, end))}), Dims(x, end, x.rank())));
}

// An axis that is longer than 1 stays.
Value SqueezeAxes(const Node& n) {
  Value x = n[0];
  const Shape given = n.Integers(1);
  const Shape axes = given.empty() || x.rank() == 0 ? AllAxes(x) : NormalizeAxes(given, x.rank());
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (x.dim(axis) == 1 && std::ranges::count(axes, axis) > 0) x = Squeeze(x, axis);
  }
  return x;
}

Value UnsqueezeAxes(const Node& n) {
  Value x = n[0];
  for (const int64_t axis : n.Integers(1)) x = Unsqueeze(x, NormalizeAxis(axis, x.rank() + 1));
  return x;
}

Value TransposeGradient(const Node& n) {
  const Shape permutation = NormalizeAxes(n.get<Shape>("perm"), n[0].rank());
  Require(std::ssize(permutation) == n[0].rank(), "the permutation ", permutation, " does not suit ", n[0].type());
  Shape inverse(permutation.size());
  for (int axis = 0; axis < n[0].rank(); ++axis) inverse[permutation[axis]] = axis;
  return Permuted(n[0], inverse);
}

Value ExpandTo(const Node& n, Shape shape) {
  const int added = static_cast<int>(std::ssize(shape)) - n[0].rank();
  for (int axis = std::max(added, 0); axis < std::ssize(shape); ++axis) {
    if (shape[axis] == -1) shape[axis] = n[0].dim(axis - added);
  }
  return Stretched(n[0], shape);
}

Value ExpandAs(const Node& n) {
  const auto target = n.get<Shape>("target_shape");
  return ExpandTo(n, n.optional(1) ? n[1].shape() : target);
}

Values ExpandAsGradient(const Node& n) {
  n.Ignore("target_shape");
  return Pullback({n[0]}, {true}, [&](const Values& x) { return Stretched(x[0], n[1].shape()); }, n[1]);
}

Value Flip(const Node& n) {
  Value x = n[0];
  for (const int64_t given : NormalizeAxes(n.get<Shape>("axis"), x.rank())) {
    const int axis = static_cast<int>(given);
    x = Take(x, axis, static_cast<double>(x.dim(axis) - 1) - Positions(n.program, x.dim(axis)));
  }
  return x;
}

// Repeats the whole axis, or each of its elements.
Value Repeated(Value x, int axis, int64_t count, bool each_element) {
  Require(count >= 0, "cannot repeat ", count, " times");
  if (count == 1) return x;
  const int copies = axis + (each_element ? 1 : 0);
  const Shape spread = Joined(Joined(Dims(x, 0, copies), {count}), Dims(x, copies, x.rank()));
  Shape merged = x.shape();
  merged[axis] = ElementCount({merged[axis], count});
  return Reshape(Stretched(Unsqueeze(x, copies), spread), merged);
}

Value Tile(const Node& n) {
  Value x = n[0];
  const Shape counts = n.Integers(1);
  while (x.rank() < std::ssize(counts)) x = Unsqueeze(x, 0);
  const int first = x.rank() - static_cast<int>(counts.size());
  for (int axis = first; axis < x.rank(); ++axis) x = Repeated(x, axis, counts[axis - first], false);
  return x;
}

Value RepeatInterleave(const Node& n) {
  // It only spares Paddle the computing of the result's length.
  n.Ignore("output_size");
  return Repeated(n[0], NormalizeAxis(n.get<int64_t>("axis"), n[0].rank()), n.get<int64_t>("repeats"), true);
}

Value Stack(const Node& n) {
  const int axis = NormalizeAxis(n.get<int64_t>("axis"), n.list(0)[0].rank() + 1);
  Values parts;
  for (const Value part : n.list(0)) parts.push_back(Unsqueeze(part, axis));
  return Concat(parts, axis);
}

// One section may be -1, to take what is left.
Values SplitInSections(const Node& n) {
  const int axis = NormalizeAxis(n.Integer(2), n[0].rank());
  Shape sizes = n.Integers(1);
  int64_t rest = n[0].dim(axis);
  for (const int64_t size : sizes) {
    Require(size >= -1 && size <= rest, "cannot split ", n[0].dim(axis), " elements into ", sizes);
    rest -= std::max<int64_t>(size, 0);
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) *open = rest;
  Require(sizes.size() == n.results.size(), "it must have a result for each of the sections ", sizes);
  return Split(n[0], axis, sizes);
}

Values SplitEvenly(const Node& n) {
  const int axis = NormalizeAxis(n.Integer(1), n[0].rank());
  const auto count = n.get<int64_t>("num");
  Require(count > 0 && count == std::ssize(n.results), "it must have a result for each of its ", count, " parts");
  return Split(n[0], axis, Shape(count, n[0].dim(axis) / count));
}

Values Unbind(const Node& n) {
  const int axis = NormalizeAxis(n.get<int64_t>("axis"), n[0].rank());
  Require(n[0].dim(axis) == std::ssize(n.results), "it must have a result for each of its ", n[0].dim(axis), " parts");
  Values parts = Split(n[0], axis, Shape(n.results.size(), 1));
  for (Value& part : parts) part = Squeeze(part, axis);
  return parts;
}

// The amounts are those before and after each axis from `first` on.
Value PadAxes(const Node& n, int first, const Shape& amounts, double value) {
  Value x = n[0];
  Require(amounts.size() % 2 == 0 && first + std::ssize(amounts) / 2 <= x.rank(), "the paddings do not suit ",
          x.type());
  for (size_t i = 0; i < amounts.size(); i += 2) {
    Require(std::min(amounts[i], amounts[i + 1]) >= 0, "a negative padding is not supported");
    x = Padded(x, first + static_cast<int>(i / 2), amounts[i], amounts[i + 1], value);
  }
  return x;
}

Value PadVolume(const Node& n) {
  n.Expect("mode", "constant");
  const Shape p = n.Integers(1);
  Require(p.size() == 6 && n[0].rank() == 5, "it needs 5 dimensions and 6 paddings");
  const int first = n.Choice("data_format", {"NDHWC", "NCDHW"}) + 1;
  return PadAxes(n, first, {p[4], p[5], p[2], p[3], p[0], p[1]}, n.get<double>("pad_value"));
}

// It is its own gradient.
template <bool kKeepsLower>
Value Triangle(const Node& n) {
  const Value x = n[0];
  Require(x.rank() >= 2, "expected matrices, but got ", x.type());
  const Value above = Positions(n.program, x.dim(-1)) - Positions(n.program, x.dim(-2), 0, 2);
  const Value diagonal = Scalar(above, n.get<int32_t>("diagonal"));
  return Select(kKeepsLower ? LessEqual(above, diagonal) : LessEqual(diagonal, above), x, Scalar(x, 0));
}

}  // namespace

Lowerings ShapeLowerings() {
  using N = const Node&;
  const Variants in_place{.in_place = {0}};
  const Variants with_gradient{.gradient_at = 1};
  return {
      {"assign", 1, Copy, in_place},
      {"assign_out_", 2, Copy, {.in_place = {1}}},
      {"cast", 1, [](N n) { return As(n[0], n.get<DType>("dtype")); }, in_place},
      {"concat", 2, [](N n) { return Concat(n.list(0), NormalizeAxis(n.Integer(1), n.list(0)[0].rank())); },
       with_gradient},
      {"expand", 2, [](N n) { return ExpandTo(n, n.Integers(1)); }, with_gradient},
      {"expand_as", 2, ExpandAs},
      {"expand_as_grad", 2, ExpandAsGradient},
      {"flatten", 1, FlattenAxes, in_place},
      {"flatten_grad", 2, ReshapeGradient},
      {"flip", 1, Flip},
      {"memcpy", 1, CopyToPlace},
      {"pad", 2, [](N n) { return PadAxes(n, 0, n.get<Shape>("paddings"), n.Number(1)); }, with_gradient},
      {"pad3d", 2, PadVolume, with_gradient},
      {"repeat_interleave", 1, RepeatInterleave, with_gradient},
      {"reshape", 2, ReshapeTo, in_place},
      {"reshape_grad", 2, ReshapeGradient},
      {"split", 3, SplitInSections},
      {"split_with_num", 2, SplitEvenly},
      {"squeeze", 2, SqueezeAxes, in_place},
      {"squeeze_grad", 3, ReshapeGradient},
      {"stack", 1, Stack, with_gradient},
      {"tile", 2, Tile, with_gradient},
      {"transpose", 1, [](N n) { return Transpose(n[0], NormalizeAxes(n.get<Shape>("perm"), n[0].rank())); }, in_place},
      {"transpose_grad", 1, TransposeGradient},
      {"tril", 1, Triangle<true>},
      {"tril_grad", 1, Triangle<true>},
      {"triu", 1, Triangle<false>},
      {"triu_grad", 1, Triangle<false>},
      {"unbind", 1, Unbind},
      {"unsqueeze", 2, UnsqueezeAxes, in_place},
      {"unsqueeze_grad", 3, ReshapeGradient},
  };
}

}  // namespace tandem::importers::paddle_import
