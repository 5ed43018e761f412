// A small residual network that learns to tell noisy images by their tint. The names are torchvision's.
#include <cmath>

#include "plugins/models/network.h"
#include "tandem/guards.h"
#include "tandem/ops/convolution.h"

namespace tandem::zoo {
namespace {

constexpr int64_t kColors = 3;

// With `odd_sizes` the channels double, so these sizes shrink to keep a step's time about the same.
int64_t SmallerIfOdd(const Attrs& options, const char* name) {
  const int64_t size = CountOption(options, name);
  return options.get<bool>("odd_sizes") ? (size * 2 / 3) | 1 : size;
}

class ResNet {
 public:
  ResNet(const Attrs& options, const Module& module)
      : options_(options), module_(module), net_(options, module), is_training_(options.get<bool>("train")) {}

  void Build() {
    const int64_t side = SmallerIfOdd(options_, "side");
    const int64_t classes = SizeOption(options_, "classes");
    int64_t width = SizeOption(options_, "width");
    Value x = net_.Input("images", net_.dtype(), {kColors, side, side});
    const Value labels = net_.Input("labels", DType::kI64, {});
    x = Relu(Norm("bn1", Convolve("conv1", x, x.dim(1), width, 3, 1)));
    for (int64_t layer = 0; layer < CountOption(options_, "layers"); ++layer) {
      const ScopeGuard scope(net_.main(), Str("block", layer));
      const bool shrinks = layer % 2 == 1 && x.dim(2) > 1;
      if (shrinks) width *= 2;
      x = net_.EndBlock(Block(Str("layer", layer + 1, ".0."), x, width, shrinks ? 2 : 1));
    }
    const Value features = net_.Drop(Mean(x, {2, 3}));
    const Value weight = net_.Weight("fc.weight", {classes, width}, NormalInit(1 / std::sqrt(width)));
    const Value bias = net_.Weight("fc.bias", {classes}, ConstantInit(0));
    net_.Finish(MatMul(features, weight, {.transpose_b = true}) + bias, labels);
  }

 private:
  Value Convolve(const std::string& name, Value x, Dim in, Dim out, int64_t size, int64_t stride) const {
    const Value weights = net_.Weight(name + ".weight", {out, in, size, size},
                                      NormalInit(std::sqrt(2.0 / static_cast<double>(in.size * size * size))));
    const Shape padding = {size / 2, size / 2};
    return Convolution(x, weights, {.strides = {stride, stride}, .before = padding, .after = padding});
  }

  Value Norm(const std::string& name, Value x) const {
    const Value gain = net_.Weight(name + ".weight", {x.dim(1)}, ConstantInit(1));
    const Value bias = net_.Weight(name + ".bias", {x.dim(1)}, ConstantInit(0));
    const Moments running{Variable(module_, name + ".running_mean", gain.type(), ConstantInit(0)),
                          Variable(module_, name + ".running_var", gain.type(), ConstantInit(1))};
    for (const Value read : {running.mean, running.variance}) module_.FindVariable(read.name()).set("statistic", true);
    if (!is_training_) return BatchNorm(x, gain, bias, running);
    const Moments batch = ChannelMoments(x);
    for (const auto part : {&Moments::mean, &Moments::variance}) {
      net_.main().Assign((running.*part).name(), running.*part + (batch.*part - running.*part) * 0.1);
    }
    return BatchNorm(x, gain, bias, batch);
  }

  // `tp` splits the channels between the two convolutions, so a block needs one reduction.
  Value Block(const std::string& prefix, Value x, int64_t width, int64_t stride) const {
    Value y = Relu(Norm(prefix + "bn1", Convolve(prefix + "conv1", x, x.dim(1), Tp(width), 3, stride)));
    y = Norm(prefix + "bn2", Convolve(prefix + "conv2", y, Tp(width), width, 3, 1));
    if (stride > 1) x = Norm(prefix + "downsample.1", Convolve(prefix + "downsample.0", x, x.dim(1), width, 1, stride));
    return Relu(x + y);
  }

  Attrs options_;
  Module module_;
  Network net_;
  bool is_training_;
};

// Noise, with a brightness for each colour that tells the class.
Attrs MakeUpImages(const Attrs& options, int64_t seed, int64_t step) {
  const int64_t side = SmallerIfOdd(options, "side");
  const int64_t classes = SizeOption(options, "classes");
  Type type{FloatOption(options), {SmallerIfOdd(options, "batch"), kColors, side, side}};
  type.Validate();
  Tensor images = NewFeed(type);
  const Tensor labels = NewFeed({DType::kI64, {type.shape[0]}});
  type.shape[0] = 1;
  std::mt19937_64 generator = BatchGenerator(seed, step);
  std::vector<double> values(type.elements());
  for (int64_t row = 0; row < labels.elements(); ++row) {
    const auto label = labels.data<int64_t>()[row] = static_cast<int64_t>(generator() % classes);
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t color = i / (side * side);
      values[i] = std::cos(static_cast<double>(label * (color + 1))) + 2 * DrawUnit(generator) - 1;
    }
    images.SetBlock({row, 0, 0, 0}, Tensor::FromValues(type, values));
  }
  return {{"images", images}, {"labels", labels}};
}

}  // namespace

void AddResNet(Registrar& registrar) {
  const std::vector<Option> options =
      WithNetworkOptions({{"layers", 2, "The number of residual blocks. Every second halves the image's side."},
                          {"width", 8, "The channels of the first block. They double where the side halves."},
                          {"side", 16, "The height and width of the `images`, which have three colours."},
                          {"classes", 10, "The number of different `labels`."},
                          {"batch", 8, "The rows in a step of the model's own data, over all ranks."}});
  const auto build = [](const Attrs& given, const Module& module) { ResNet(given, module).Build(); };
  AddModel(registrar, {"resnet", "A residual convolutional network, with batch norm.", options, build, MakeUpImages});
}

}  // namespace tandem::zoo
