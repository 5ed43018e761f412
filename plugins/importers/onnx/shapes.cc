// Ops that make tensors, or move their elements.
#include <algorithm>
#include <cmath>

#include "plugins/importers/onnx/node.h"
#include "tandem/ops/convolution.h"

namespace tandem::importers::onnx_import {
namespace {

Value IntegerConstant(const Node& n, const Shape& shape, const Shape& values) {
  return n.program.Constant(Tensor::Of(shape, values));
}

Value Constant(const Node& n) {
  Require(n.attributes.size() == 1, "it must have exactly one attribute");
  const std::string name = n.attributes.begin()->first;
  const Attr value = n.attr(name.c_str());
  if (name == "value") return n.program.Constant(value.AsTensor());
  if (name == "value_int") return IntegerConstant(n, {}, {value.AsInt()});
  if (name == "value_ints") return IntegerConstant(n, {value.c().count}, value.As<Shape>());
  if (name == "value_float") return n.program.Constant(Tensor::FromValues({DType::kF32, {}}, {value.AsFloat()}));
  Require(name == "value_floats", "the attribute '", name, "' is not supported");
  return n.program.Constant(Tensor::Of({value.c().count}, value.As<std::vector<float>>()));
}

Value ConstantOfShape(const Node& n) {
  const auto value = n.get<Tensor>("value", Tensor::Zeros({DType::kF32, {}}));
  const Attrs attrs{{"shape", n.Integers(0)}, {"dtype", value.dtype()}, {"value", OnlyElement(value)}};
  return n.program.Create("fill_constant", {}, attrs).result();
}

// A bound that may count from the end, kept within [least, most].
int64_t Clamped(int64_t bound, int64_t length, int64_t least, int64_t most) {
  return std::min(std::max(bound < 0 ? bound + length : bound, least), most);
}

Value ShapeOf(const Node& n) {
  const int rank = n[0].rank();
  const auto start = static_cast<int>(Clamped(n.get<int64_t>("start", 0), rank, 0, rank));
  const auto end = static_cast<int>(Clamped(n.get<int64_t>("end", rank), rank, start, rank));
  return IntegerConstant(n, {end - start}, Dims(n[0], start, end));
}

Value Range(const Node& n) {
  // Where this asks for f32, f64 is no worse.
  if (n.has("stash_type")) ElementType(n.get<int64_t>("stash_type"));
  const DType dtype = n[0].dtype();
  Require(n[1].dtype() == dtype && n[2].dtype() == dtype, "the start, the limit and the step must have one type");
  const auto exact = [&](int input) {
    return IsFloat(dtype) ? n.Number(input).AsFloat() : static_cast<long double>(n.Number(input).AsInt());
  };
  Require(exact(2) != 0, "the step must not be 0");
  const long double steps = (exact(1) - exact(0)) / exact(2);
  const long double count = std::ceil(IsFloat(dtype) ? static_cast<double>(steps) : steps);
  Require(count < 0x1p58, "the size of the range overflows");
  const DType wide = IsFloat(dtype) ? DType::kF64 : DType::kI64;
  Value values = Iota(n.program, {wide, {count > 0 ? static_cast<int64_t>(count) : 0}}, 0);
  if (exact(2) != 1) values = values * As(n.program.Constant(n.Known(2).Reshaped({})), wide);
  if (exact(0) != 0) values = values + As(n.program.Constant(n.Known(0).Reshaped({})), wide);
  return As(values, dtype);
}

Value ReshapeTo(const Node& n) {
  Shape shape = n.Integers(1);
  const bool copies_zeros = !n.Flag("allowzero");
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] == 0 && copies_zeros) shape[i] = n[0].dim(i);
  }
  return Shaped(n[0], shape);
}

Value Flatten(const Node& n) {
  const int rank = n[0].rank();
  const int axis = n.get<int64_t>("axis") == rank ? rank : n.Axis();
  return Shaped(n[0], {ElementCount(Dims(n[0], 0, axis)), ElementCount(Dims(n[0], axis, rank))});
}

Value SqueezeAxes(const Node& n) {
  Value x = n[0];
  const std::optional<Shape> given = n.List("axes", 1);
  const Shape axes = NormalizeAxes(given.value_or(Shape()), x.rank());
  Require(!given || !axes.empty() || std::ranges::count(x.shape(), 1) == 0,
          "its list of axes is empty, which runtimes take for none or for all; name the axes, or leave the list out");
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    if (given ? std::count(axes.begin(), axes.end(), axis) > 0 : x.dim(axis) == 1) x = Squeeze(x, axis);
  }
  return x;
}

Value UnsqueezeAxes(const Node& n) {
  Value x = n[0];
  const Shape given = n.List("axes", 1).value_or(Shape());
  Shape axes = NormalizeAxes(given, x.rank() + static_cast<int>(std::min<size_t>(given.size(), TDM_MAX_RANK)));
  std::sort(axes.begin(), axes.end());
  for (const int64_t axis : axes) x = Unsqueeze(x, static_cast<int>(axis));
  return x;
}

Value TransposeAxes(const Node& n) {
  const Shape axes = AllAxes(n[0]);
  return Permuted(n[0], n.get<Shape>("perm", Shape(axes.rbegin(), axes.rend())));
}

Value Concatenate(const Node& n) {
  const int axis = n.Axis();
  Values parts;
  for (int i = 0; i < std::ssize(n.inputs); ++i) parts.push_back(n[i]);
  return parts.size() == 1 ? parts[0] : Concat(parts, axis);
}

Values SplitAxis(const Node& n) {
  const int64_t count = std::ssize(n.outputs_read);
  const int64_t length = n[0].dim(n.Axis());
  Require(n.get<int64_t>("num_outputs", count) == count, "'num_outputs' is not the number of outputs, ", count);
  std::optional<Shape> sizes = n.List("split", 1);
  if (!sizes) {
    Require(n.version >= 18 || length % count == 0, "cannot split ", length, " elements into ", count, " equal parts");
    sizes = Shape(count, (length + count - 1) / count);
    sizes->back() = length - sizes->front() * (count - 1);
  }
  Require(std::ssize(*sizes) == count, "the sizes ", *sizes, " are not one for each of ", count, " outputs");
  return Split(n[0], n.Axis(), *sizes);
}

// Gives the tensors of the sequence.
Values SplitToSequence(const Node& n) {
  constexpr int64_t kMostTensors = 1 << 16;
  const int axis = n.Axis();
  const int64_t length = n[0].dim(axis);
  const bool squeezes = !n.Flag("keepdims") && !n.optional(1);
  Shape sizes = n.optional(1) ? n.Integers(1) : Shape{1};
  if (!n.optional(1) || n[1].rank() == 0) {
    const int64_t size = sizes[0];
    Require(size > 0, "the size of a part must be positive, not ", size);
    Require(length / size <= kMostTensors, "a sequence may have ", kMostTensors, " tensors, not ", length / size);
    sizes.assign(length / size, size);
    if (length % size != 0) sizes.push_back(length % size);
  }
  Values parts = sizes.empty() && length == 0 ? Values() : Split(n[0], axis, sizes);
  for (Value& part : parts) part = squeezes ? Squeeze(part, axis) : part;
  return parts;
}

Value SequenceAt(const Node& n) {
  const int64_t count = std::ssize(n.sequence);
  const int64_t position = n.Number(1).AsInt();
  Require(position >= -count && position < count, "a sequence of ", count, " tensors has no position ", position);
  return n.sequence[position < 0 ? position + count : position];
}

Value SliceAxis(const Node& n, Value x, int axis, int64_t start, int64_t end, int64_t step) {
  Require(step != 0, "a step must not be 0");
  const int64_t length = x.dim(axis);
  if (length == 0) return x;
  step = std::clamp(step, -length, length);
  if (step < 0) {
    start = Clamped(start, length, 0, length - 1);
    const int64_t count = (start - Clamped(end, length, -1, start) - step - 1) / -step;
    return Take(x, axis,
                n.Fold(Scale(Positions(n.program, count), static_cast<double>(step), static_cast<double>(start))));
  }
  // The bound is lost here, so a check is told that it would take a longer input to reach it.
  constexpr int64_t kMeansTheEnd = 1 << 20;
  const Module module = n.program.module();
  if (end >= length && end < kMeansTheEnd && module.has("free_dims")) {
    module.set("longest_slice_bound", std::max(end, module.get<int64_t>("longest_slice_bound", 0)));
  }
  start = Clamped(start, length, 0, length);
  const Value part = Part(x, axis, start, Clamped(end, length, start, length));
  return step == 1 || part.dim(axis) == 0 ? part : Squeeze(Unfold(part, axis, 1, step), axis);
}

Value SliceAxes(const Node& n) {
  Value x = n[0];
  const Shape starts = n.Integers(1);
  const Shape ends = n.Integers(2);
  const Shape steps = n.optional(4) ? n.Integers(4) : Shape(starts.size(), 1);
  Shape axes = n.optional(3) ? NormalizeAxes(n.Integers(3), x.rank()) : AllAxes(x);
  if (!n.optional(3) && starts.size() < axes.size()) axes.resize(starts.size());
  Require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(), "the starts ",
          starts, ", ends ", ends, " and steps ", steps, " must each have a number for the axes ", axes);
  for (size_t i = 0; i < axes.size(); ++i) x = SliceAxis(n, x, static_cast<int>(axes[i]), starts[i], ends[i], steps[i]);
  return x;
}

enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kWrap };

// Pads with elements of `x` itself.
Value Extended(const Node& n, Value x, int axis, int64_t before, int64_t after, PadMode mode) {
  x = Padded(x, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  if (before <= 0 && after <= 0) return x;
  before = std::max<int64_t>(before, 0);
  const int64_t length = x.dim(axis);
  Require(length > 0 && before <= INT32_MAX && after <= INT32_MAX, "cannot extend an axis of ", length, " by ", before,
          " and ", after);
  const auto number = [&](int64_t value) { return IntegerConstant(n, {}, {value}); };
  Value source = Positions(n.program, before + length + std::max<int64_t>(after, 0));
  if (mode == PadMode::kEdge || length == 1) {
    source = Relu(source - number(before));
    return Take(x, axis, n.Fold(Minimum(source, number(length - 1))));
  }
  const int64_t period = mode == PadMode::kWrap ? length : 2 * (length - 1);
  const Value divisor = number(period);
  source = source + number(period - before % period);
  source = source - source / divisor * divisor;
  return Take(x, axis, n.Fold(mode == PadMode::kWrap ? source : Minimum(source, divisor - source)));
}

Value PadAxes(const Node& n) {
  Value x = n[0];
  const auto mode = static_cast<PadMode>(n.Choice("mode", {"constant", "edge", "reflect", "wrap"}));
  const Shape pads = n.Integers(1);
  const Shape axes = n.optional(3) ? NormalizeAxes(n.Integers(3), x.rank()) : AllAxes(x);
  Require(pads.size() == 2 * axes.size(), "the pads ", pads, " must be two for each of the axes ", axes);
  const Attr value = mode == PadMode::kConstant && n.optional(2) ? n.Number(2) : Attr(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const int64_t after = pads[axes.size() + i];
    x = mode == PadMode::kConstant ? Padded(x, axis, pads[i], after, value)
                                   : Extended(n, x, axis, pads[i], after, mode);
  }
  return x;
}

Value Tile(const Node& n) {
  Value x = n[0];
  const Shape repeats = n.Integers(1);
  Require(std::ssize(repeats) == x.rank(), "the repeats ", repeats, " must be one for each dimension of ", x.type());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    const Value copies =
        Stretched(Unsqueeze(x, axis), Joined(Joined(Dims(x, 0, axis), {repeats[axis]}), Dims(x, axis, x.rank())));
    shape[axis] *= repeats[axis];
    x = Reshape(copies, shape);
  }
  return x;
}

// For the last two axes, an element's column less its row and less `diagonal`.
Value PastDiagonal(const Node& n, int64_t diagonal) {
  const int64_t rows = n[0].dim(-2);
  const int64_t columns = n[0].dim(-1);
  const Value across = Positions(n.program, columns) - static_cast<double>(std::clamp(diagonal, -rows, columns));
  return across - Positions(n.program, rows, 0, 2);
}

Value Trilu(const Node& n) {
  const Value past = PastDiagonal(n, n.optional(1) ? n.Number(1).AsInt() : 0);
  const Value zero = Scalar(past, 0);
  const Value kept = n.Fold(n.Flag("upper") ? LessEqual(zero, past) : LessEqual(past, zero));
  return Select(kept, n[0], Scalar(n[0], 0));
}

Value EyeLike(const Node& n) {
  Require(n[0].rank() == 2, "expected a matrix, but got ", n[0].type());
  const Value past = PastDiagonal(n, n.get<int64_t>("k"));
  return As(Equal(past, Scalar(past, 0)), n.has("dtype") ? ElementType(n.get<int64_t>("dtype")) : n[0].dtype());
}

int64_t BlockSize(const Node& n) {
  const auto block = n.get<int64_t>("blocksize");
  Require(n[0].rank() == 4 && block >= 1 && block <= 1 << 15, "cannot cut ", n[0].type(), " into blocks of ", block);
  return block;
}

Value DepthToSpace(const Node& n) {
  const int64_t b = BlockSize(n);
  const Shape s = n[0].shape();
  const int64_t channels = s[1] / (b * b);
  const Value blocks = n.Choice("mode", {"DCR", "CRD"}) == 0
                           ? Transpose(Reshape(n[0], {s[0], b, b, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
                           : Transpose(Reshape(n[0], {s[0], channels, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return Reshape(blocks, {s[0], channels, s[2] * b, s[3] * b});
}

Value SpaceToDepth(const Node& n) {
  const int64_t b = BlockSize(n);
  const Shape s = n[0].shape();
  const Value blocks = Transpose(Reshape(n[0], {s[0], s[1], s[2] / b, b, s[3] / b, b}), {0, 3, 5, 1, 2, 4});
  return Reshape(blocks, {s[0], s[1] * b * b, s[2] / b, s[3] / b});
}

}  // namespace

Lowerings ShapeLowerings() {
  return {
      {"Concat", Concatenate},
      {"Constant", Constant},
      {"ConstantOfShape", ConstantOfShape},
      {"DepthToSpace", DepthToSpace},
      {"Expand", [](const Node& n) { return Stretched(n[0], Broadcast(n[0].shape(), n.Integers(1))); }},
      {"EyeLike", EyeLike},
      {"Flatten", Flatten},
      {"Pad", PadAxes},
      {"Range", Range},
      {"Reshape", ReshapeTo},
      {"SequenceAt", SequenceAt},
      {"Shape", ShapeOf},
      {"Size", [](const Node& n) { return IntegerConstant(n, {}, {n[0].type().elements()}); }},
      {"Slice", SliceAxes},
      {"SpaceToDepth", SpaceToDepth},
      {"Split", SplitAxis},
      {"SplitToSequence", SplitToSequence},
      {"Squeeze", SqueezeAxes},
      {"Tile", Tile},
      {"Transpose", TransposeAxes},
      {"Trilu", Trilu},
      {"Unsqueeze", UnsqueezeAxes},
  };
}

}  // namespace tandem::importers::onnx_import
