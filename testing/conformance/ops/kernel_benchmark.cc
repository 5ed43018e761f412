// Times the basic ops' kernels on one thread, through the executor. Bytes count each operand and result once.
// TANDEM_TEST_DEVICE chooses another device than the cpu.
#include <benchmark/benchmark.h>

#include <functional>
#include <vector>

#include "tandem/executor.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"
#include "testing/conformance/ops/test_device.h"

namespace tandem {
namespace {

// The operands and the result are variables, so nothing is fed or fetched.
void Time(benchmark::State& state, const std::vector<Shape>& shapes, const std::function<Value(const Values&)>& build) {
  const Module module;
  Values operands;
  int64_t bytes = 0;
  for (const Shape& shape : shapes) {
    operands.push_back(Variable(module, Str("x", operands.size()), {DType::kF32, shape}, NormalInit(1)));
    bytes += operands.back().type().bytes();
  }
  const Value result = build(operands);
  module.AddVariable("y", result.type());
  module.startup().Assign("y", Zeros(module.startup(), result.type()));
  module.main().Assign("y", result);

  const Executor executor({.device = TestDevice("cpu")});
  executor.Run(module.startup());
  executor.Run(module.main());
  for (auto _ : state) executor.Run(module.main());
  state.SetBytesProcessed(state.iterations() * (bytes + result.type().bytes()));
}

Value Chain(const Values& x) {
  Value y = x[0];
  for (int i = 0; i < 500; ++i) y = (y + x[1]) * 0.5;
  return y;
}

const Shape kMatrix = {1024, 1024};

BENCHMARK_CAPTURE(Time, chain_of_1000, {{4}, {4}}, Chain);
BENCHMARK_CAPTURE(Time, copy, {kMatrix}, [](const Values& x) { return Concat(x, 0); });
BENCHMARK_CAPTURE(Time, add, {kMatrix, kMatrix}, [](const Values& x) { return x[0] + x[1]; });
BENCHMARK_CAPTURE(Time, add_row, {kMatrix, {1024}}, [](const Values& x) { return x[0] + x[1]; });
BENCHMARK_CAPTURE(Time, add_short_row, {{16384, 64}, {64}}, [](const Values& x) { return x[0] + x[1]; });
BENCHMARK_CAPTURE(Time, add_column, {kMatrix, {1024, 1}}, [](const Values& x) { return x[0] + x[1]; });
BENCHMARK_CAPTURE(Time, add_scalar, {kMatrix, {}}, [](const Values& x) { return x[0] + x[1]; });
BENCHMARK_CAPTURE(Time, gelu, {kMatrix}, [](const Values& x) { return Gelu(x[0]); });
BENCHMARK_CAPTURE(Time, gelu_grad, {kMatrix, kMatrix},
                  [](const Values& x) { return Build("gelu_grad", x[0], {x[1]}).result(); });
BENCHMARK_CAPTURE(Time, less_and_select, {kMatrix, kMatrix},
                  [](const Values& x) { return Select(Less(x[0], x[1]), x[0], x[1]); });
BENCHMARK_CAPTURE(Time, sum_leading, {kMatrix}, [](const Values& x) { return Sum(x[0], {0}); });
BENCHMARK_CAPTURE(Time, sum_last, {kMatrix}, [](const Values& x) { return Sum(x[0], {1}); });
BENCHMARK_CAPTURE(Time, transpose, {kMatrix}, [](const Values& x) { return Transpose(x[0], {1, 0}); });
BENCHMARK_CAPTURE(Time, dropout, {kMatrix}, [](const Values& x) { return Dropout(x[0], 0.1); });
BENCHMARK_CAPTURE(Time, random_normal, {{}},
                  [](const Values& x) { return RandomNormal(x[0].program(), {DType::kF32, kMatrix}); });

}  // namespace
}  // namespace tandem

BENCHMARK_MAIN();
