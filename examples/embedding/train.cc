// A program that embeds Tandem: it fits a small network to a sine wave.
#include <cmath>
#include <cstdio>

#include "tandem/embed.h"
#include "tandem/executor.h"
#include "tandem/ops/matmul.h"
#include "tandem/optimizers.h"

namespace {

using namespace tandem;

constexpr int64_t kPoints = 64;
constexpr int64_t kHidden = 16;

Value Linear(const Module& module, const std::string& name, Value x, int64_t width) {
  const Value weight = Parameter(module, name + ".weight", {DType::kF32, {x.dim(1), width}}, NormalInit(0.5));
  const Value bias = Parameter(module, name + ".bias", {DType::kF32, {width}}, ConstantInit(0));
  return MatMul(x, weight) + bias;
}

Module BuildModel() {
  const Module module;
  const Value x = module.main().Input("x", {DType::kF32, {kPoints, 1}});
  const Value y = module.main().Input("y", x.type());
  const Value hidden = Tanh(Linear(module, "hidden", x, kHidden));
  const Value error = Linear(module, "out", hidden, 1) - y;
  const Value loss = Mean(error * error);
  module.main().Output("loss", loss);
  Minimize(loss, "adamw:lr=0.02");
  return module;
}

Attrs SineWave() {
  std::vector<float> x;
  std::vector<float> y;
  for (int64_t i = 0; i < kPoints; ++i) {
    x.push_back(6.0F * static_cast<float>(i) / kPoints - 3);
    y.push_back(std::sin(x.back()));
  }
  return {{"x", Tensor::Of({kPoints, 1}, x)}, {"y", Tensor::Of({kPoints, 1}, y)}};
}

}  // namespace

int main() try {
  Initialize();
  const Module module = BuildModel();
  const Attrs feeds = SineWave();
  const Executor executor;
  executor.Run(module.startup());
  for (int step = 0; step <= 500; ++step) {
    const Attrs outputs = executor.Run(module.main(), feeds);
    if (step % 100 == 0) std::printf("step %d: loss = %.5f\n", step, outputs.get<Tensor>("loss").at(0));
  }
  return 0;
} catch (const Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
