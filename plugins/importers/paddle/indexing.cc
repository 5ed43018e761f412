// Ops that read or write elements by their position.
#include "tandem/ops/indexing.h"

#include <algorithm>
#include <span>

#include "plugins/importers/paddle/node.h"
#include "plugins/importers/paddle/pullback.h"
#include "tandem/ops/nn.h"

namespace tandem::importers::paddle_import {
namespace {

// The elements of one axis that a slice of Python takes.
struct Range {
  int axis;
  int64_t start;
  int64_t step;
  int64_t count;

  Value Indices(Program program) const {
    const auto number = [&](int64_t value) { return program.Constant(Tensor::Of<int64_t>({}, {value})); };
    return Positions(program, count) * number(step) + number(start);
  }
  Value Of(Value x) const {
    return step == 1 ? Part(x, axis, start, start + count) : Take(x, axis, Indices(x.program()));
  }
};

std::vector<Range> RangesOf(const Node& n, const Shape& starts, const Shape& ends, const Shape& steps) {
  const Shape axes = NormalizeAxes(n.get<Shape>("axes"), n[0].rank());
  Require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "it needs a start, an end and a step for each of the axes ", axes);
  std::vector<Range> ranges;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t length = n[0].dim(axis);
    const int64_t step = std::clamp(steps[i], -length - 1, length + 1);
    Require(step != 0, "a step cannot be 0");
    const int64_t least = step > 0 ? 0 : -1;
    const auto bound = [&](int64_t index) {
      return std::clamp(index < 0 ? index + length : index, least, length + least);
    };
    const int64_t distance = step > 0 ? bound(ends[i]) - bound(starts[i]) : bound(starts[i]) - bound(ends[i]);
    ranges.push_back({axis, bound(starts[i]), step, distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1});
  }
  return ranges;
}

Value Sliced(Value x, const std::vector<Range>& ranges) {
  for (const Range& range : ranges) x = range.Of(x);
  return x;
}

Value WithoutAxes(Value x, const Shape& given) {
  Shape axes = NormalizeAxes(given, x.rank());
  std::ranges::sort(axes, std::greater());
  for (const int64_t axis : axes) x = Squeeze(x, static_cast<int>(axis));
  return x;
}

Value SliceAxes(const Node& n) {
  const Shape starts = n.Integers(1);
  Shape ends = n.Integers(2);
  const auto axes = n.get<Shape>("axes");
  const auto dropped = n.get<Shape>("decrease_axis");
  const auto flags = n.get<Shape>("infer_flags");
  // Where x[i] has an index that is computed, it ends at i + 1, which is 0 for the last element.
  for (size_t i = 0; i < std::min({starts.size(), ends.size(), axes.size(), flags.size()}); ++i) {
    if (flags[i] == -1 && starts[i] == -1 && ends[i] == 0 && std::ranges::count(dropped, axes[i])) ends[i] = INT64_MAX;
  }
  return WithoutAxes(Sliced(n[0], RangesOf(n, starts, ends, Shape(starts.size(), 1))), dropped);
}

Value StridedSlice(const Node& n) { return Sliced(n[0], RangesOf(n, n.Integers(1), n.Integers(2), n.Integers(3))); }

Value Overwritten(Value x, std::span<const Range> ranges, Value update) {
  if (ranges.empty()) return update;
  const Range& range = ranges[0];
  const Value part = Overwritten(range.Of(x), ranges.subspan(1), update);
  const Shape along_axis = Joined({range.count}, Shape(x.rank() - range.axis - 1, 1));
  return ScatterAlong(x, Stretched(Shaped(range.Indices(x.program()), along_axis), part.shape()), part, range.axis);
}

// Does x[...] = update. The starts, ends and steps are the three operands from `first` on.
Value SetSlice(const Node& n, Value update, int first) {
  n.Expect("none_axes", Shape());
  const std::vector<Range> ranges = RangesOf(n, n.Integers(first), n.Integers(first + 1), n.Integers(first + 2));
  const Value region = Sliced(n[0], ranges);
  const Shape shape = WithoutAxes(region, n.get<Shape>("decrease_axes")).shape();
  while (update.rank() > std::ssize(shape)) update = Squeeze(update, 0);
  return Overwritten(n[0], ranges, Shaped(Stretched(As(update, region.dtype()), shape), region.shape()));
}

Value SetSliceToNumber(const Node& n) {
  const auto values = n.get<std::vector<double>>("values");
  Require(values.size() == 1 && ElementCount(n.get<Shape>("shape")) == 1, "only a single value is supported");
  return SetSlice(n, Scalar(n[0], values[0]), 1);
}

// Turns indices that count from the end round. One that is out of range stays as it is, for the error message.
Value FromStart(Value indices, int64_t length) {
  Require(IsInteger(indices.dtype()), "the indices must be integers, not ", indices.type());
  const Value zero = Scalar(indices, 0);
  const Value turned = indices + static_cast<double>(length);
  return Select(And(Less(indices, zero), LessEqual(zero, turned)), turned, indices);
}

Value TakeIndices(const Node& n, int64_t given_axis) {
  const int axis = NormalizeAxis(given_axis, n[0].rank());
  const Value indices = n[1].rank() == 2 ? Squeeze(n[1], 1) : n[1];
  return Take(n[0], axis, FromStart(indices, n[0].dim(axis)));
}

Value TakeAlongAxis(const Node& n) {
  const int axis = NormalizeAxis(n.get<int64_t>("axis"), n[0].rank());
  Value x = n[0];
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis) x = Part(x, other, 0, n[1].dim(other));
  }
  return GatherAlong(x, FromStart(n[1], x.dim(axis)), axis);
}

Value GatherTuples(const Node& n) {
  const Value x = n[0];
  const Value tuples = As(n[1], DType::kI64);
  Require(tuples.dim(-1) >= 1 && tuples.dim(-1) <= x.rank(), "the indices ", n[1].type(), " do not suit ", x.type());
  const int count = static_cast<int>(tuples.dim(-1));
  Value row;
  for (int axis = 0; axis < count; ++axis) {
    const Value index = FromStart(Squeeze(Part(tuples, tuples.rank() - 1, axis, axis + 1), -1), x.dim(axis));
    // Looking an index up in its own axis checks its range.
    const Value checked = Take(Positions(n.program, x.dim(axis)), 0, index);
    row = row ? row * static_cast<double>(x.dim(axis)) + checked : checked;
  }
  return Take(Shaped(x, Joined({ElementCount(Dims(x, 0, count))}, Dims(x, count, x.rank()))), 0, row);
}

Value OneHot(const Node& n) {
  Require(n.Integer(1) >= 1, "it needs at least one class");
  const Value classes = Positions(n.program, n.Integer(1));
  return Cast(Equal(Unsqueeze(Take(classes, 0, n[0]), -1), classes), n.declared().dtype);
}

// The row of `padding_idx` reads as zeros, and so gets no gradient.
Value LookUp(const Node& n, Value ids, Value table) {
  // It chooses the form of the gradient, which is another op if it is sparse.
  n.Ignore("sparse");
  const Value rows = Embedding(table, ids);
  const auto padding = n.get<int64_t>("padding_idx");
  if (padding == -1) return rows;
  return Select(Unsqueeze(Equal(ids, Scalar(ids, static_cast<double>(padding))), -1), Scalar(rows, 0), rows);
}

Values LookUpGradient(const Node& n) {
  return Pullback({n[1]}, {true}, [&](const Values& table) { return LookUp(n, n[0], table[0]); }, n[2]);
}

// The table holds the rows from `start_index` on, and any other id reads as zeros.
Value LookUpInShard(const Node& n) {
  n.Ignore("vocab_size");
  const Value ids = n[1] - static_cast<double>(n.get<int32_t>("start_index"));
  const Value zero = Scalar(ids, 0);
  const Value is_here = And(LessEqual(zero, ids), Less(ids, Scalar(ids, static_cast<double>(n[0].dim(0)))));
  return Select(Unsqueeze(is_here, -1), Embedding(n[0], Select(is_here, ids, zero)), Scalar(n[0], 0));
}

}  // namespace

Lowerings IndexingLowerings() {
  using N = const Node&;
  return {
      {"c_embedding", 2, LookUpInShard, {.gradient_at = 2}},
      {"embedding", 2, [](N n) { return LookUp(n, n[0], n[1]); }},
      {"embedding_grad", 3, LookUpGradient},
      {"gather", 3, [](N n) { return TakeIndices(n, n.Integer(2)); }, {.gradient_at = 2}},
      {"gather_nd", 2, GatherTuples, {.gradient_at = 2}},
      {"index_select", 2, [](N n) { return TakeIndices(n, n.get<int64_t>("axis")); }, {.gradient_at = 2}},
      {"one_hot", 2, OneHot},
      {"set_value", 4, SetSliceToNumber, {.in_place = {0}}},
      {"set_value_with_tensor", 5, [](N n) { return SetSlice(n, n[1], 2); }, {.in_place = {0}}},
      {"slice", 3, SliceAxes, {.gradient_at = 1}},
      {"strided_slice", 4, StridedSlice, {.gradient_at = 1}},
      {"take_along_axis", 2, TakeAlongAxis, {.gradient_at = 2}},
  };
}

}  // namespace tandem::importers::paddle_import
