// What the executor itself costs: for each op of a step, and to get a long program ready.
//   tools/bazel run //benchmarks/executor:executor_benchmark
#include <benchmark/benchmark.h>

#include <string>

#include "tandem/executor.h"

namespace tandem {
namespace {

std::string ChainText(int64_t op_count) {
  std::string text = "main {\n  %x = input \"x\" : f32[4]\n  %h0 = neg(%x)\n";
  for (int64_t i = 1; i < op_count; ++i) {
    text += i % 2 == 0 ? Str("  %h", i, " = scale(%h", i - 1, ") {scale = 0.5, bias = 1.0} : f32[4]\n")
                       : Str("  %h", i, " = add(%h", i - 1, ", %x) : f32[4]\n");
  }
  return text + Str("  output \"y\" %h", op_count - 1, "\n}\n");
}

Attrs ChainFeeds() { return {{"x", Tensor::Of<float>({4}, {1, 2, 3, 4})}}; }

void ReportTimePerOp(benchmark::State& state, const Executor& executor) {
  if (executor.statistics().get<int64_t>("kernels") != state.range()) state.SkipWithError("not every op was launched");
  state.counters["per_op"] = benchmark::Counter(
      static_cast<double>(state.range()), benchmark::Counter::kIsIterationInvariantRate | benchmark::Counter::kInvert);
}

void StepOfAChain(benchmark::State& state) {
  const Module module = Module::Parse(ChainText(state.range()));
  const Attrs feeds = ChainFeeds();
  const Executor executor;
  executor.Run(module.main(), feeds);
  for ([[maybe_unused]] auto iteration : state) executor.Run(module.main(), feeds);
  ReportTimePerOp(state, executor);
}
BENCHMARK(StepOfAChain)->Arg(1)->Arg(1000)->Unit(benchmark::kMicrosecond);

// Parsing verifies, and the first run compiles and plans. The time also covers that run, and freeing the module.
void ParseVerifyAndPlan(benchmark::State& state) {
  const std::string text = ChainText(state.range());
  const Executor executor({.max_cached_plans = 1});
  for ([[maybe_unused]] auto iteration : state) executor.Run(Module::Parse(text).main(), ChainFeeds());
  ReportTimePerOp(state, executor);
}
BENCHMARK(ParseVerifyAndPlan)->Arg(10'000)->Arg(100'000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tandem

BENCHMARK_MAIN();
