// A multi-layer perceptron that learns which of its first few features is the largest.
#include <algorithm>
#include <cmath>

#include "plugins/models/network.h"
#include "tandem/guards.h"

namespace tandem::zoo {
namespace {

// `tp` splits the outputs of even layers and the inputs of odd ones, so a pair needs one reduction.
Value Linear(const Network& net, int64_t layer, Value x, int64_t outputs) {
  const Dim in = layer % 2 == 0 ? Dim(x.dim(1)) : Tp(x.dim(1));
  const Dim out = layer % 2 == 0 ? Tp(outputs) : Dim(outputs);
  const Value w = net.Weight(Str("fc", layer, ".weight"), {in, out}, NormalInit(1 / std::sqrt(in.size)));
  const Value b = net.Weight(Str("fc", layer, ".bias"), {out}, ConstantInit(0));
  return MatMul(x, w) + b;
}

void BuildMlp(const Attrs& options, const Module& module) {
  Network net(options, module);
  const int64_t layers = CountOption(options, "layers");
  Value x = net.Input("x", net.dtype(), {SizeOption(options, "features")});
  const Value labels = net.Input("labels", DType::kI64, {});
  for (int64_t layer = 0; layer < layers; ++layer) {
    const ScopeGuard scope(net.main(), Str("block", layer));
    x = net.EndBlock(net.Drop(Gelu(Linear(net, layer, x, SizeOption(options, "width")))));
  }
  net.Finish(Linear(net, layers, x, SizeOption(options, "classes")), labels);
}

Attrs MakeUpBatch(const Attrs& options, int64_t seed, int64_t step) {
  const int64_t features = SizeOption(options, "features");
  const int64_t candidates = std::min(features, SizeOption(options, "classes"));
  Tensor x = NewFeed({FloatOption(options), {SizeOption(options, "batch"), features}});
  const Tensor labels = NewFeed({DType::kI64, {x.shape()[0]}});
  std::mt19937_64 generator = BatchGenerator(seed, step);
  std::vector<double> values(features);
  for (int64_t row = 0; row < labels.elements(); ++row) {
    for (double& value : values) value = 4 * DrawUnit(generator) - 2;
    x.SetBlock({row, 0}, Tensor::FromValues({x.dtype(), {1, features}}, values));
    labels.data<int64_t>()[row] = std::max_element(values.begin(), values.begin() + candidates) - values.begin();
  }
  return {{"x", x}, {"labels", labels}};
}

}  // namespace

void AddMlp(Registrar& registrar) {
  const std::vector<Option> options =
      WithNetworkOptions({{"layers", 2, "The number of hidden layers."},
                          {"width", 64, "The width of a hidden layer."},
                          {"features", 32, "The width of the input `x`."},
                          {"classes", 10, "The number of different `labels`."},
                          {"batch", 16, "The rows in a step of the model's own data, over all ranks."}});
  AddModel(registrar, {"mlp", "A multi-layer perceptron that classifies.", options, BuildMlp, MakeUpBatch});
}

}  // namespace tandem::zoo
