// Convolution, pooling and resizing.
#include <algorithm>
#include <cmath>

#include "ops/convolution/analysis.h"
#include "plugins/importers/common/assembly.h"
#include "plugins/importers/onnx/node.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/indexing.h"

namespace tandem::importers::onnx_import {
namespace {

Shape SpatialDims(Value x) {
  Require(x.rank() >= 3, "expected a batch, channels and spatial axes, but '", x.name(), "' is ", x.type());
  return Dims(x, 2, x.rank());
}

// An attribute with `count` numbers, each at least `least`, which is also the default.
Shape Numbers(const Node& n, const char* name, size_t count, int64_t least) {
  const auto numbers = n.get<Shape>(name, Shape(count, least));
  const auto is_valid = [&](int64_t number) { return number >= least && number <= INT32_MAX; };
  Require(numbers.size() == count && std::all_of(numbers.begin(), numbers.end(), is_valid), "the attribute '", name,
          "' is ", numbers, ", but must have ", count, " numbers from ", least, " to ", INT32_MAX);
  return numbers;
}

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

AutoPad AutoPadOf(const Node& n) {
  return static_cast<AutoPad>(n.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

int64_t Span(const Windows& axis) { return (axis.size - 1) * axis.dilation + 1; }

void SharePadding(const Node& n, int64_t total, Windows& axis) {
  total = std::max<int64_t>(total, 0);
  axis.before = AutoPadOf(n) == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  axis.after = total - axis.before;
}

// Over the spatial axes of input 0.
std::vector<Windows> WindowsFor(const Node& n, const Shape& sizes) {
  const Shape lengths = SpatialDims(n[0]);
  const size_t count = lengths.size();
  Require(sizes.size() == count && (!n.has("kernel_shape") || Numbers(n, "kernel_shape", count, 1) == sizes),
          "a window of ", sizes, " does not suit 'kernel_shape' or the input ", n[0].type());
  const Shape strides = Numbers(n, "strides", count, 1);
  const Shape dilations = Numbers(n, "dilations", count, 1);
  const Shape pads = Numbers(n, "pads", 2 * count, 0);
  Require(AutoPadOf(n) == AutoPad::kNotSet || pads == Shape(2 * count, 0), "'pads' and 'auto_pad' exclude each other");
  std::vector<Windows> axes;
  for (size_t i = 0; i < count; ++i) {
    Require(sizes[i] >= 1 && sizes[i] <= INT32_MAX, "the window ", sizes, " is empty or too large");
    Windows& axis =
        axes.emplace_back(Windows{lengths[i], sizes[i], strides[i], dilations[i], pads[i], pads[count + i]});
    if (AutoPadOf(n) < AutoPad::kSameUpper) continue;
    SharePadding(n, (axis.length - 1) / axis.stride * axis.stride + Span(axis) - axis.length, axis);
  }
  return axes;
}

bool IsAllZeros(Value value) {
  if (!value.producer().is("constant")) return false;
  return std::ranges::all_of(value.producer().get<Tensor>("value").values(), [](double number) { return number == 0; });
}

Value WithBias(const Node& n, Value y) {
  if (!n.optional(2)) return y;
  Require(n[2].shape() == Shape{y.dim(1)}, "the bias is ", n[2].type(), ", but there are ", y.dim(1), " channels");
  // PyTorch exports a convolution that has no bias with one of zeros.
  return IsAllZeros(n.Fold(n[2])) ? y : y + PerChannel(n[2], y);
}

Sliding SlidingOf(const Node& n, const std::vector<Windows>& axes) {
  Sliding sliding{.groups = n.get<int64_t>("group")};
  for (const Windows& axis : axes) {
    sliding.strides.push_back(axis.stride);
    sliding.dilations.push_back(axis.dilation);
    sliding.before.push_back(axis.before);
    sliding.after.push_back(axis.after);
  }
  return sliding;
}

Value Conv(const Node& n) {
  return WithBias(n, Convolution(n[0], n[1], SlidingOf(n, WindowsFor(n, SpatialDims(n[1])))));
}

// Computes all that the windows cover, and then cuts that to size.
Value ConvTranspose(const Node& n) {
  std::vector<Windows> axes = WindowsFor(n, SpatialDims(n[1]));
  Shape covered;
  for (const Windows& axis : axes) {
    Require(axis.length >= 1 && axis.length <= INT32_MAX, "the input ", n[0].type(), " is empty or too large");
    covered.push_back((axis.length - 1) * axis.stride + Span(axis));
  }
  Attrs attrs = SlidingOf(n, axes).ToAttrs();
  for (const char* name : {"before", "after"}) attrs.set(name, {});
  attrs.set("lengths", covered);
  Value y = Build("convolution_input_grad", n[1], {n[0]}, attrs).result();
  const Shape extra = Numbers(n, "output_padding", axes.size(), 0);
  const Shape given = Numbers(n, "output_shape", axes.size(), 0);
  for (int i = 0; i < std::ssize(axes); ++i) {
    Windows& axis = axes[i];
    int64_t length = covered[i] + extra[i] - axis.before - axis.after;
    if (n.has("output_shape") || AutoPadOf(n) >= AutoPad::kSameUpper) {
      length = n.has("output_shape") ? given[i] : axis.length * axis.stride;
      // ONNX's text and its runtimes disagree about the result's length then.
      Require(n.has("output_shape") || covered[i] + extra[i] >= length,
              "'auto_pad' is not supported where the stride is longer than the window");
      SharePadding(n, covered[i] + extra[i] - length, axis);
    }
    y = Padded(y, 2 + i, -axis.before, length + axis.before - covered[i]);
  }
  return WithBias(n, y);
}

// One axis of a pooling op. Pooling goes an axis at a time, from the last.
struct PoolAxis {
  int axis;
  Windows windows;
  // The padding at the end that the last window reaches, which `ceil_mode` may put beyond the declared.
  int64_t reach;

  Value Unfolded(Value x, const Attr& padding) const {
    return Unfold(Padded(x, axis, windows.before, reach, padding), axis, windows.size, windows.stride,
                  windows.dilation);
  }
};

std::vector<PoolAxis> PoolAxes(const Node& n) {
  const bool rounds_up = n.Flag("ceil_mode");
  std::vector<PoolAxis> axes;
  for (const Windows& windows : WindowsFor(n, n.get<Shape>("kernel_shape"))) {
    Windows reached = windows;
    if (rounds_up) reached.after += windows.stride - 1;
    int64_t last_start = (reached.Count() - 1) * windows.stride - windows.before;
    if (rounds_up && last_start >= windows.length) last_start -= windows.stride;
    const int64_t reach = std::max<int64_t>(last_start + Span(windows) - windows.length, 0);
    axes.insert(axes.begin(), {2 + static_cast<int>(axes.size()), windows, reach});
  }
  return axes;
}

// Each element's position in the whole input, with the spatial axes in row-major or column-major order.
Value FlatPositions(Value x, bool column_major) {
  Shape order = AllAxes(x);
  if (column_major) std::reverse(order.begin() + 2, order.end());
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.dim(static_cast<int>(axis)));
  return Permuted(Reshape(Positions(x.program(), x.type().elements()), shape), order);
}

Value FloatMaxima(Value x, const std::vector<PoolAxis>& axes) {
  Shape window;
  Sliding sliding;
  for (auto pool = axes.rbegin(); pool != axes.rend(); ++pool) {
    window.push_back(pool->windows.size);
    sliding.strides.push_back(pool->windows.stride);
    sliding.dilations.push_back(pool->windows.dilation);
    sliding.before.push_back(pool->windows.before);
    sliding.after.push_back(pool->reach);
  }
  return MaxPool(x, window, sliding);
}

// In training, the first of equal maxima takes the whole gradient, as in PyTorch.
Values MaxPooled(const Node& n) {
  Value x = n[0];
  const std::vector<PoolAxis> axes = PoolAxes(n);
  const bool column_major = n.Flag("storage_order");
  if (IsFloat(x.dtype()) && !n.wants(1)) return {FloatMaxima(x, axes), Value()};
  Value positions = n.wants(1) ? FlatPositions(x, column_major) : Value();
  for (const PoolAxis& pool : axes) {
    const Value windows = pool.Unfolded(x, -INFINITY);
    if (!positions) {
      x = Max(windows, {pool.axis});
      continue;
    }
    // Padding ties with a window that holds nothing but the least value, and must lose.
    const Value places = pool.Unfolded(positions, -1);
    const Value is_greatest = Or(IsNan(windows), Equal(windows, Max(windows, {pool.axis}, true)));
    const Value first = ArgExtremum(And(is_greatest, LessEqual(Scalar(places, 0), places)), pool.axis, true);
    positions = Squeeze(GatherAlong(places, first, pool.axis), pool.axis);
    x = Squeeze(GatherAlong(windows, first, pool.axis), pool.axis);
  }
  return {x, positions};
}

Value AveragePool(const Node& n) {
  const bool counts_padding = n.Flag("count_include_pad");
  Value x = Widened(n[0]);
  for (const auto& [axis, windows, reach] : PoolAxes(n)) {
    const Value sums = Sum(PoolAxis{axis, windows, reach}.Unfolded(x, 0), {axis});
    Shape line(x.rank(), 1);
    line[axis] = windows.length;
    Value counted = Ones(n.program, {x.dtype(), line});
    const int64_t declared = std::min(windows.after, reach);
    counted =
        Padded(Padded(counted, axis, windows.before, declared, counts_padding ? 1 : 0), axis, 0, reach - declared);
    x = sums / n.Fold(Sum(Unfold(counted, axis, windows.size, windows.stride, windows.dilation), {axis}));
  }
  return As(x, n[0].dtype());
}

Shape SpatialAxes(Value x) {
  SpatialDims(x);
  const Shape axes = AllAxes(x);
  return {axes.begin() + 2, axes.end()};
}

template <bool kIsGlobal>
Value LpPool(const Node& n) {
  const auto p = static_cast<double>(n.get<int64_t>("p"));
  Require(p >= 1, "the attribute 'p' must be at least 1, not ", p);
  Value x = Abs(Widened(n[0]));
  x = Pow(x, Scalar(x, p));
  if (kIsGlobal) x = Sum(x, SpatialAxes(x), true);
  for (const PoolAxis& pool : kIsGlobal ? std::vector<PoolAxis>() : PoolAxes(n))
    x = Sum(pool.Unfolded(x, 0), {pool.axis});
  return As(p == 2 ? NormRoot(x) : Pow(x, Scalar(x, 1 / p)), n[0].dtype());
}

// One axis of Resize.
class Resampling {
 public:
  Resampling(const Node& n, int64_t from, int64_t to, long double scale, double crop_start, double crop_end)
      : n_(n),
        from_(from),
        to_(to),
        scale_(scale),
        crop_start_(crop_start),
        crop_end_(crop_end),
        mode_(n.Choice("mode", {"nearest", "linear", "cubic"})),
        mapping_(static_cast<Mapping>(
            n.Choice("coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                                        "align_corners", "asymmetric", "tf_crop_and_resize"}))),
        rounding_(n.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        cubic_(n.get<double>("cubic_coeff_a")),
        excludes_outside_(n.Flag("exclude_outside")),
        narrowing_(n.Flag("antialias") ? std::min(1.0, static_cast<double>(scale)) : 1) {}

  // `is_inside` gathers where no axis so far has left the input.
  Value Apply(Value x, int axis, Value& is_inside) const {
    const bool crops = mapping_ == Mapping::kCrop;
    if (to_ == 0 || (scale_ == 1 && !crops)) return Part(x, axis, 0, to_);
    const double radius = std::ceil(mode_ / narrowing_);
    Require(from_ > 0 && static_cast<double>(to_) * (2 * radius + 1) <= 1 << 24, "cannot resize an axis from ", from_,
            " to ", to_);
    const int64_t taps = std::max<int64_t>(1, 2 * static_cast<int64_t>(radius));
    Shape indices;
    std::vector<double> weights;
    std::vector<double> inside;
    for (int64_t i = 0; i < to_; ++i) {
      const double at = Source(static_cast<double>(i));
      inside.push_back(at >= 0 && at <= static_cast<double>(from_ - 1) ? 1 : 0);
      AddTaps(crops && inside.back() == 0 ? 0 : at, taps, indices, weights);
    }
    const Shape trailing(x.rank() - axis - 1, 1);
    if (crops) {
      const Value here = n_.program.Constant(Tensor::FromValues({DType::kBool, Joined({to_}, trailing)}, inside));
      is_inside = is_inside ? And(is_inside, here) : here;
    }
    if (mode_ == 0) return Take(x, axis, n_.program.Constant(Tensor::Of({to_}, indices)));
    Require(IsFloat(x.dtype()), "only the mode 'nearest' is supported for ", x.type());
    const Value near = Take(x, axis, n_.program.Constant(Tensor::Of({to_, taps}, indices)));
    return Sum(near * n_.program.Constant(Tensor::FromValues({x.dtype(), Joined({to_, taps}, trailing)}, weights)),
               {axis + 1});
  }

 private:
  enum class Mapping : uint8_t { kHalfPixel, kSymmetric, kPyTorch, kCorners, kAsymmetric, kCrop };

  // Where an element of the result lies in the input.
  double Source(double i) const {
    const auto last = static_cast<double>(from_ - 1);
    // ONNX aligns corners with the length that the scale gives, and PyTorch with that length rounded down.
    const auto width = static_cast<double>(n_.exporter == "pytorch" ? to_ : scale_ * from_);
    const auto centered = static_cast<double>((i + 0.5) / scale_ - 0.5);
    // clang-format off
    switch (mapping_) {
      case Mapping::kHalfPixel: return centered;
      case Mapping::kSymmetric: return centered + (last + 1) / 2 * (1 - static_cast<double>(to_) / width);
      case Mapping::kPyTorch: return to_ == 1 ? 0 : centered;
      case Mapping::kCorners: return to_ == 1 ? 0 : i * last / (width - 1);
      case Mapping::kAsymmetric: return static_cast<double>(i / scale_);
      default: return crop_start_ * last + (crop_end_ - crop_start_) * (to_ == 1 ? last / 2 : i * last / (width - 1));
    }
    // clang-format on
  }

  double Nearest(float at) const {
    const double choices[] = {std::ceil(at - 0.5), std::floor(at + 0.5), std::floor(at), std::ceil(at)};
    return choices[rounding_];
  }

  double Weight(double distance) const {
    const double d = std::abs(distance) * narrowing_;
    if (mode_ < 2) return mode_ == 0 ? 1 : std::max(0.0, 1 - d);
    if (d <= 1) return ((cubic_ + 2) * d - (cubic_ + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * cubic_ : 0;
  }

  void AddTaps(double at, int64_t taps, Shape& indices, std::vector<double>& weights) const {
    const int64_t before = taps / 2 - 1;
    const double first = mode_ == 0 ? Nearest(static_cast<float>(at)) : std::floor(at) - static_cast<double>(before);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double place = first + static_cast<double>(tap);
      const double clamped = std::clamp(place, 0.0, static_cast<double>(from_ - 1));
      indices.push_back(static_cast<int64_t>(clamped));
      total += weights.emplace_back(excludes_outside_ && place != clamped ? 0 : Weight(place - at));
    }
    for (auto weight = weights.end() - taps; weight != weights.end() && total != 0; ++weight) *weight /= total;
  }

  const Node& n_;
  int64_t from_;
  int64_t to_;
  long double scale_;
  double crop_start_;
  double crop_end_;
  // Also how many elements to each side count.
  int mode_;
  Mapping mapping_;
  int rounding_;
  double cubic_;
  bool excludes_outside_;
  double narrowing_;
};

Value Resize(const Node& n) {
  Value x = Widened(n[0]);
  const Shape axes = NormalizeAxes(n.get<Shape>("axes", AllAxes(x)), x.rank());
  const auto is_given = [&](int input) { return n.optional(input) && n[input].type().elements() > 0; };
  Require(is_given(2) != is_given(3), "it needs either scales or sizes");
  const std::vector<double> given = n.Known(is_given(2) ? 2 : 3).values();
  // An empty placeholder is no weight either.
  for (const int input : {1, 2}) {
    if (n.optional(input) && !is_given(input)) n.Known(input);
  }
  std::vector<double> crop(2 * axes.size(), 1);
  std::fill_n(crop.begin(), axes.size(), 0);
  if (n.get<std::string>("coordinate_transformation_mode") == "tf_crop_and_resize") crop = n.Known(1).values();
  Require(given.size() == axes.size() && crop.size() == 2 * axes.size(), "its inputs do not suit the axes ", axes);
  const int policy = n.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<long double> scales(given.begin(), given.end());
  for (size_t i = 0; i < axes.size() && is_given(3); ++i) scales[i] /= x.dim(static_cast<int>(axes[i]));
  if (policy != 0 && is_given(3)) {
    const auto [least, most] = std::minmax_element(scales.begin(), scales.end());
    scales = std::vector(scales.size(), policy == 1 ? *least : *most);
  }
  Value is_inside;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = static_cast<int>(axes[i]);
    const auto width = static_cast<double>(scales[i] * x.dim(axis));
    Require(scales[i] > 0 && width < 0x1p53, "cannot resize ", n[0].type(), " by or to ", given);
    // Exporters and runtimes multiply by a scale in f32.
    const double to = scales[i] == 1 ? width : is_given(3) ? width + 0.5 : static_cast<float>(width);
    const Resampling resampling(n, x.dim(axis), static_cast<int64_t>(to), scales[i], crop[i], crop[axes.size() + i]);
    x = resampling.Apply(x, axis, is_inside);
  }
  const auto outside = n.get<double>("extrapolation_value");
  return As(is_inside ? Select(is_inside, x, Scalar(x, outside)) : x, n[0].dtype());
}

// Upsample, and Resize before opset 11.
Value OldResize(const Node& n) {
  const Value scales =
      n.optional(1) ? n[1] : n.program.Constant(Tensor::Of({n[0].rank()}, n.get<std::vector<double>>("scales")));
  Node with_scales = n;
  with_scales.inputs = {scales};
  const bool shrinks = std::ranges::any_of(with_scales.Known(0).values(), [](double scale) { return scale < 1; });
  const bool interpolates = n.Choice("mode", {"nearest", "linear"}) == 1;
  Require(interpolates || !shrinks, "before opset 11, ONNX does not say which element is nearest if an image shrinks");
  return n.LowerAs("Resize", {n[0], {}, scales},
                   {{"coordinate_transformation_mode", "asymmetric"},
                    {"nearest_mode", "floor"},
                    {"cubic_coeff_a", 0.0},
                    {"extrapolation_value", 0.0}})[0];
}

}  // namespace

Lowerings ImageLowerings() {
  return {
      {"AveragePool", AveragePool},
      {"Conv", Conv},
      {"ConvTranspose", ConvTranspose},
      {"GlobalAveragePool", [](const Node& n) { return Mean(n[0], SpatialAxes(n[0]), true); }},
      {"GlobalLpPool", LpPool<true>},
      {"GlobalMaxPool", [](const Node& n) { return Max(n[0], SpatialAxes(n[0]), true); }},
      {"LpPool", LpPool<false>},
      {"MaxPool", MaxPooled},
      {"Resize", [](const Node& n) { return n.version < 11 ? OldResize(n) : Resize(n); }},
      {"Upsample", OldResize},
  };
}

}  // namespace tandem::importers::onnx_import
