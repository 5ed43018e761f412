// The time of each pass on a training step, on a GPT of at least 100,000 ops over dp=2,tp=2.
#include <benchmark/benchmark.h>

#include <ctime>
#include <string>

#include "tandem/compile.h"
#include "testing/zoo/zoo_model.h"

namespace tandem {
namespace {

// The time is the processor's, and includes the pass manager's checks. `ops` counts what the pass was given.
void TimePass(benchmark::State& state, const std::string& spec, int layers) {
  const ZooModel model("gpt", Str("layers=", layers), Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}}));
  CompileOptions options{.passes = {spec}, .stop_after = "last-pass"};
  for (const auto& [name, feed] : model.Batch(0)) options.feed_shapes.set(name, feed.AsTensor().shape());
  std::clock_t start = 0;
  options.before_pass = [&](const PassReport& pass, const Module& module) {
    if (pass.index < 0) return;
    state.counters["ops"] = static_cast<double>(module.startup().ops().size() + module.main().ops().size());
    start = std::clock();
  };
  options.after_pass = [&](const PassReport& pass, const Module&) {
    if (pass.index < 0) return;
    state.SetIterationTime(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    if (!pass.changed) state.SkipWithError("the pass changed nothing");
  };
  for (auto iteration : state) Compile(model.module, options);
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  for (const std::string spec : {"amp:dtype=float16", "gradient_merge", "shard_optimizer:stage=3", "sequence_parallel",
                                 "recompute", "fuse_all_reduce", "overlap_communication"}) {
    // amp runs before differentiation, when a layer has fewer ops.
    const int layers = spec.starts_with("amp") ? 680 : 570;
    benchmark::RegisterBenchmark(spec, tandem::TimePass, spec, layers)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
