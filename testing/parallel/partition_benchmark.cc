// Completing and partitioning a training step of tensor- and data-parallel layers, by its number of ops.
#include <benchmark/benchmark.h>

#include <optional>

#include "tandem/distributed.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"

namespace tandem {
namespace {

// With its gradients expanded, so that only the partitioner's stages remain.
Module TrainingStep(int64_t layers) {
  const Module module;
  const Mesh mesh = Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}});
  Value x = ShardTensor(module.main().Input("x", {DType::kF32, {32, 64}}), mesh, {"dp", "_"});
  Values weights;
  const auto weight = [&](const Shape& shape, const std::vector<std::string>& dims) {
    const Value made = Parameter(module, Str("w", weights.size()), {DType::kF32, shape}, ConstantInit(0.01));
    return weights.emplace_back(ShardTensor(made, mesh, dims));
  };
  for (int64_t layer = 0; layer < layers; ++layer) {
    // Widths vary, so that not every layer looks like the first.
    const int64_t hidden = 64 + layer % 97;
    const Value inner = Tanh(MatMul(x, weight({64, hidden}, {"_", "tp"})));
    x = x + MatMul(inner, weight({hidden, 64}, {"tp", "_"}));
  }
  const Value loss = Mean(x * x);
  module.main().Output("loss", loss);
  const Values gradients = Gradients(loss, weights);
  for (size_t i = 0; i < weights.size(); ++i) module.main().Assign(weights[i].name(), weights[i] - gradients[i] * 0.1);
  return Compile(module, {.stop_after = "global"}).module;
}

int64_t OpCount(const Module& module) { return std::ssize(module.startup().ops()) + std::ssize(module.main().ops()); }

void CompleteAndPartition(benchmark::State& state) {
  const int64_t ops_in_layer = OpCount(TrainingStep(3)) - OpCount(TrainingStep(2));
  const Module module = TrainingStep(state.range(0) / ops_in_layer + 1);
  for (auto iteration : state) {
    std::optional<Module> local = Partition(module, 0);
    // Freeing the result is no part of making it.
    state.PauseTiming();
    local.reset();
    state.ResumeTiming();
  }
  state.counters["ops"] = static_cast<double>(OpCount(module));
}
BENCHMARK(CompleteAndPartition)->Arg(10'000)->Arg(100'000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tandem

BENCHMARK_MAIN();
