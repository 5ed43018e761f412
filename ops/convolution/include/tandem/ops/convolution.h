// Sliding windows, and the layers of convolutional networks. Images are [batch, channels, lengths...].
#ifndef TANDEM_OPS_CONVOLUTION_H_
#define TANDEM_OPS_CONVOLUTION_H_

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem {

// Turns `axis` into the two axes [size, windows], where [k, i] is the element i * stride + k * dilation. Pooling is a
// reduction over the first.
inline Value Unfold(Operand x, int axis, int64_t size, int64_t stride = 1, int64_t dilation = 1) {
  return Build("unfold", x, {}, {{"axis", axis}, {"size", size}, {"stride", stride}, {"dilation", dilation}}).result();
}

// Each list has a number for each spatial axis, or is empty for the default.
struct Sliding {
  Shape strides = {};
  Shape dilations = {};
  // Zeros that are added to the ends.
  Shape before = {};
  Shape after = {};
  int64_t groups = 1;

  Attrs ToAttrs() const {
    return {{"strides", strides}, {"dilations", dilations}, {"before", before}, {"after", after}, {"groups", groups}};
  }
};

// `weights` is [output channels, input channels / groups, window...]. As in PyTorch, the window is not flipped.
inline Value Convolution(Operand x, Value weights, const Sliding& sliding = {}) {
  return Build("convolution", x, {weights}, sliding.ToAttrs()).result();
}

// The maximum of each window of floats. The padding is minus infinity, and `sliding.groups` is not read.
inline Value MaxPool(Operand x, const Shape& window, const Sliding& sliding = {}) {
  Attrs attrs = sliding.ToAttrs();
  attrs.set("groups", {});
  attrs.set("window", window);
  return Build("max_pool", x, {}, attrs).result();
}

// Makes a vector of one number for each channel broadcast against `image`.
inline Value PerChannel(Operand vector, Value image) {
  Value aligned = vector;
  for (int axis = 2; axis < image.rank(); ++axis) aligned = Unsqueeze({aligned, vector.at}, -1);
  return aligned;
}

struct Moments {
  Value mean;
  Value variance;
};

// Each channel's mean and biased variance over the whole batch, however that is split.
inline Moments ChannelMoments(Operand x) {
  const Op op = Build("channel_moments", x);
  return {op.result(0), op.result(1)};
}

inline Value BatchNorm(Operand x, Value gain, Value bias, const Moments& moments, double epsilon = 1e-5) {
  const auto here = [&](Value value) { return Operand(value, x.at); };
  const Value factor = here(gain) * Rsqrt(here(here(moments.variance) + epsilon));
  if (moments.mean.producer().is("channel_moments")) {
    return Build("channel_affine", x, {moments.mean, factor, bias}).result();
  }
  // With stored statistics, which mostly means inference, plain ops do better, because they fuse with their neighbours.
  const Value deviation = x - PerChannel(here(moments.mean), x);
  const Value scaled = here(deviation) * PerChannel(here(factor), x);
  return here(scaled) + PerChannel(here(bias), x);
}

}  // namespace tandem

#endif  // TANDEM_OPS_CONVOLUTION_H_
