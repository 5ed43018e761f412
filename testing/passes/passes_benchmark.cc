// Each pass on a GPT training step of 100,000 ops, over dp=2,tp=2. The time is the pass's own, with the verification
// after it.
#include <benchmark/benchmark.h>

#include <map>

#include "check/model/model_source.h"
#include "tandem/compile.h"
#include "tandem/sharding.h"
#include "testing/passes/catalog.h"

namespace tandem {
namespace {

constexpr int64_t kOps = 100'000;

int64_t OpCount(const Module& module) { return std::ssize(module.startup().ops()) + std::ssize(module.main().ops()); }

struct Input {
  Module module;
  CompileOptions options;
};

Input Gpt(int64_t layers) {
  const auto& model = GetEntry<TdmModel>(TDM_INTERFACE_MODEL, "gpt");
  TdmAttr parsed{};
  ThrowIfError(Api().options_parse("gpt", model.options, model.option_count,
                                   Str("plain_ops=true,layers=", layers).c_str(), &parsed));
  const Attr options = Attr::Adopt(parsed);
  Input input;
  input.module.set("world_size", 4);
  AddMesh(input.module, Mesh::Of("mesh", {{"dp", 2}, {"tp", 2}}));
  ThrowIfError(model.build(model.data, options.c(), input.module.c()));
  TdmAttr batch{};
  ThrowIfError(model.batch(model.data, options.c(), 1, 0, &batch));
  for (const auto& [name, feed] : Attr::Adopt(batch).AsDict())
    input.options.feed_shapes.set(name, feed.AsTensor().shape());
  return input;
}

// Differentiation and partitioning add ops, so earlier stages need more layers.
Input GptWithEnoughOps(const std::string& stage) {
  const auto ops_at_stage = [&](int64_t layers) {
    Input input = Gpt(layers);
    input.options.stop_after = stage;
    return OpCount(Compile(input.module, input.options).module);
  };
  return Gpt(kOps / (ops_at_stage(2) - ops_at_stage(1)) + 1);
}

void RunPass(benchmark::State& state, const std::string& spec) {
  static std::map<std::string, Input> by_stage;
  const std::string stage = GetEntry<TdmPass>(TDM_INTERFACE_PASS, harness::SplitSpec(spec).first).stage;
  if (!by_stage.contains(stage)) {
    Input input = GptWithEnoughOps(stage);
    input.options.stop_after = stage;
    input.module = Compile(input.module, input.options).module;
    by_stage.emplace(stage, std::move(input));
  }
  const Input& input = by_stage.at(stage);
  CompileOptions options = input.options;
  options.passes = {spec};
  for (auto iteration : state) {
    const PassReport report = Compile(input.module, options).passes.at(0);
    state.SetIterationTime(report.seconds);
    state.counters["changed"] = report.changed;
  }
  state.counters["ops"] = static_cast<double>(OpCount(input.module));
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  for (const std::string& spec : tandem::StandardPassVariants()) {
    benchmark::RegisterBenchmark(spec, tandem::RunPass, spec)
        ->UseManualTime()
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
