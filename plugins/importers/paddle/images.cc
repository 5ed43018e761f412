// Convolution and pooling in two dimensions.
#include <algorithm>
#include <cmath>

#include "ops/convolution/analysis.h"
#include "plugins/importers/paddle/node.h"
#include "plugins/importers/paddle/pullback.h"
#include "tandem/ops/convolution.h"

namespace tandem::importers::paddle_import {
namespace {

int ChannelAxis(const Node& n) { return n.Choice("data_format", {"NCHW", "NHWC"}) == 0 ? 1 : 3; }

Value ChannelsFirst(const Node& n, Value x) {
  Require(x.rank() == 4, "expected a batch of images, but got ", x.type());
  return Moved(x, ChannelAxis(n), 1);
}

// Over the height and the width of `x`, whose channels are first.
std::vector<Windows> WindowsOver(const Node& n, Value x, const Shape& sizes) {
  const auto strides = n.get<Shape>("strides");
  const auto dilations = n.get<Shape>("dilations", {1, 1});
  Shape paddings = n.get<Shape>("paddings");
  if (paddings.size() == 2) paddings = {paddings[0], paddings[0], paddings[1], paddings[1]};
  Require(sizes.size() == 2 && strides.size() == 2 && dilations.size() == 2 && paddings.size() == 4,
          "it needs a window, a stride, a dilation and paddings for each of two axes");
  for (const int64_t number : Joined(Joined(sizes, strides), dilations)) {
    Require(number >= 1 && number <= INT32_MAX, "a window, stride or dilation cannot be ", number);
  }
  const int algorithm = n.Choice("padding_algorithm", {"EXPLICIT", "VALID", "SAME"});
  std::vector<Windows> axes;
  for (int i = 0; i < 2; ++i) {
    Windows& axis = axes.emplace_back(Windows{x.dim(2 + i), sizes[i], strides[i], dilations[i]});
    if (algorithm == 0) {
      axis.before = paddings[2 * i];
      axis.after = paddings[2 * i + 1];
      Require(std::min(axis.before, axis.after) >= 0 && std::max(axis.before, axis.after) <= INT32_MAX, "the paddings ",
              paddings, " are out of range");
    } else if (algorithm == 2) {
      // Paddle drops the dilation here.
      axis.dilation = 1;
      const int64_t total =
          std::max<int64_t>((axis.length - 1) / axis.stride * axis.stride + axis.size - axis.length, 0);
      axis.before = total / 2;
      axis.after = total - axis.before;
    }
  }
  return axes;
}

Value Convolve(const Node& n) {
  const Value x = ChannelsFirst(n, n[0]);
  const std::vector<Windows> axes = WindowsOver(n, x, Dims(n[1], 2, n[1].rank()));
  const auto both = [&](int64_t Windows::* member) { return Shape{axes[0].*member, axes[1].*member}; };
  const Sliding sliding{both(&Windows::stride), both(&Windows::dilation), both(&Windows::before), both(&Windows::after),
                        n.get<int64_t>("groups")};
  return Moved(Convolution(x, n[1], sliding), 1, ChannelAxis(n));
}

// The windows of pool2d, over images whose channels are first.
class Pooling {
 public:
  Pooling(const Node& n, Value x, int size_operand)
      : is_max_(n.Choice("pooling_type", {"avg", "max"}) == 1),
        counts_padding_(!n.get<bool>("exclusive")),
        rounds_up_(n.get<bool>("ceil_mode")),
        is_adaptive_(n.get<bool>("adaptive")),
        axes_(WindowsOver(n, x, n.Integers(size_operand))) {
    if (!n.get<bool>("global_pooling")) return;
    is_adaptive_ = true;
    for (Windows& axis : axes_) axis.size = 1;
  }

  bool is_max() const { return is_max_; }

  // Gives [batch, channels, window's height, height, window's width, width], with `outside` where a window has no
  // element.
  Value Unfolded(Value x, double outside) const { return Along(Along(x, 1, outside, outside), 0, outside, outside); }

  Value Averages(Value x) const {
    const Value ones = Ones(x.program(), {x.dtype(), {1, 1, x.dim(2), x.dim(3)}});
    const auto count_along = [&](int i) {
      return Sum(Along(Part(ones, 3 - i, 0, 1), i, counts_padding_ ? 1 : 0, 0), {2 + i});
    };
    return Sum(Unfolded(x, 0), {2, 4}) / (count_along(0) * count_along(1));
  }

  // The same as the maxima, but only the first element of a window that equals its maximum has a gradient.
  Value FirstMatches(Value x, Value maxima) const {
    const Value windows = Unfolded(x, -INFINITY);
    const Program program = x.program();
    const Value order = Positions(program, windows.dim(2), 2, 6) * static_cast<double>(windows.dim(4)) +
                        Positions(program, windows.dim(4), 4, 6);
    const Value is_match = Or(Equal(windows, Unsqueeze(Unsqueeze(maxima, 3), 2)), IsNan(windows));
    const Value last = Scalar(order, static_cast<double>(order.type().elements()));
    const Value first = Min(Select(is_match, order, last), {2, 4}, true);
    return Sum(Select(Equal(order, first), windows, Scalar(windows, 0)), {2, 4});
  }

 private:
  // Unfolds the height (0) or the width (1). Under `ceil_mode`, the last window may reach `beyond` the padding.
  Value Along(Value x, int i, double padding, double beyond) const {
    const Windows& windows = axes_[i];
    const int axis = 2 + i;
    if (is_adaptive_) return AdaptiveWindows(x, axis, windows.size, beyond);
    const int64_t slack = windows.before + windows.length + windows.after - windows.size;
    const int64_t extra = rounds_up_ ? (windows.stride - slack % windows.stride) % windows.stride : 0;
    Require(windows.before < windows.size && windows.after + extra < windows.size + (slack + extra) % windows.stride,
            "a window that holds only padding is not supported");
    x = Padded(Padded(x, axis, windows.before, windows.after, padding), axis, 0, extra, beyond);
    return Unfold(x, axis, windows.size, windows.stride);
  }

  // Window i goes from floor(i * length / count) to ceil((i + 1) * length / count).
  static Value AdaptiveWindows(Value x, int axis, int64_t count, double outside) {
    const int64_t length = x.dim(axis);
    if (length % count == 0) return Unfold(x, axis, length / count, length / count);
    const Value elements = Positions(x.program(), length, axis, x.rank() + 1) * static_cast<double>(count);
    const Value starts = Positions(x.program(), count, axis + 1, x.rank() + 1) * static_cast<double>(length);
    const Value is_inside =
        And(Less(starts, elements + static_cast<double>(count)), Less(elements, starts + static_cast<double>(length)));
    return Select(is_inside, Unsqueeze(x, axis + 1), Scalar(x, outside));
  }

  bool is_max_;
  bool counts_padding_;
  bool rounds_up_;
  bool is_adaptive_;
  // For adaptive pooling, `size` is the number of windows.
  std::vector<Windows> axes_;
};

Value Pool(const Node& n) {
  const Value x = ChannelsFirst(n, Widened(n[0]));
  const Pooling pooling(n, x, 1);
  Value y = pooling.is_max() ? Max(pooling.Unfolded(x, -INFINITY), {2, 4}) : pooling.Averages(x);
  if (pooling.is_max() && n.assembly.is_training()) y = pooling.FirstMatches(x, y);
  return Moved(y, 1, ChannelAxis(n));
}

Value PoolGradient(const Node& n) {
  const Value x = ChannelsFirst(n, Widened(n[0]));
  const Pooling pooling(n, x, 3);
  const auto forward = [&](const Values& images) {
    return pooling.is_max() ? pooling.FirstMatches(images[0], ChannelsFirst(n, Widened(n[1])))
                            : pooling.Averages(images[0]);
  };
  return Moved(Pullback({x}, {true}, forward, ChannelsFirst(n, Widened(n[2])))[0], 1, ChannelAxis(n));
}

}  // namespace

Lowerings ImageLowerings() {
  return {
      {"conv2d", 2, Convolve, {.gradient_at = 2}},
      {"depthwise_conv2d", 2, Convolve, {.gradient_at = 2}},
      {"pool2d", 2, Pool},
      {"pool2d_grad", 4, PoolGradient},
  };
}

}  // namespace tandem::importers::paddle_import
