// Products, and what each fusion pass buys on the ops that it is for, on one thread.
//   tools/bazel run //benchmarks/layers:layers_benchmark
#include <benchmark/benchmark.h>

#include <string>

#include "tandem/compile.h"
#include "tandem/executor.h"

namespace tandem {
namespace {

// A variable, read as the value of its name.
struct Weight {
  std::string name;
  Shape shape;
};

// `ops` read the weights, and may assign them. The result %y stays on the device.
void Time(benchmark::State& state, const std::vector<Weight>& weights, const std::string& ops,
          const std::vector<std::string>& passes = {}) {
  std::string text;
  std::string startup;
  std::string reads;
  for (const auto& [name, shape] : weights) {
    text += Str("variable \"", name, "\" : ", Type{DType::kF32, shape}, "\n");
    startup += Str("%", name, " = fill_constant() {shape = ", shape, ", dtype = \"f32\", value = 0.01}\n");
    startup += Str("assign \"", name, "\" %", name, "\n");
    reads += Str("%", name, " = read \"", name, "\"\n");
  }
  const Module source = Module::Parse(Str(text, "startup {\n", startup, "}\nmain {\n", reads, ops, "\n}"));
  if (const Value y = source.main().Find("y")) {
    source.AddVariable("y", y.type());
    source.main().Assign("y", y);
  }
  const Module module = Compile(source, {.passes = passes}).module;
  const Executor executor({.threads = 1});
  executor.Run(module.startup());
  executor.Run(module.main());
  for ([[maybe_unused]] auto iteration : state) executor.Run(module.main());
  state.counters["kernels"] = executor.statistics().get<double>("kernels");
}

// The arguments are the rows, the columns, the depth, and which operand is transposed, if any.
void Product(benchmark::State& state) {
  const int64_t rows = state.range(0);
  const int64_t columns = state.range(1);
  const int64_t depth = state.range(2);
  const bool left = state.range(3) == 1;
  const bool right = state.range(3) == 2;
  Time(state,
       {{"a", left ? Shape{depth, rows} : Shape{rows, depth}},
        {"b", right ? Shape{columns, depth} : Shape{depth, columns}}},
       Str("%y = matmul(%a, %b) {transpose_a = ", left ? "true" : "false", ", transpose_b = ", right ? "true" : "false",
           "}"));
  state.counters["flops"] = benchmark::Counter(static_cast<double>(2 * rows * columns * depth),
                                               benchmark::Counter::kIsIterationInvariantRate);
}
BENCHMARK(Product)
    ->ArgsProduct({{128}, {256}, {64}, {0, 1, 2}})
    ->ArgsProduct({{1024}, {1024}, {256}, {0, 1, 2}})
    ->ArgsProduct({{256}, {3072}, {768}, {0, 1, 2}})
    ->Unit(benchmark::kMicrosecond);

void OffAndOn(const std::string& pass, const std::vector<Weight>& weights, const std::string& ops) {
  benchmark::RegisterBenchmark(pass + "/off", Time, weights, ops, std::vector<std::string>())
      ->Unit(benchmark::kMicrosecond);
  benchmark::RegisterBenchmark(pass + "/on", Time, weights, ops, std::vector{pass})->Unit(benchmark::kMicrosecond);
}

void AddUpdates() {
  std::vector<Weight> weights = {{"g", {64}}};
  std::string ops = "%step = constant() {value = dense<i64[]>[5]}\n";
  for (int i = 0; i < 100; ++i) {
    const std::string w = Str("w", i);
    const std::string m = Str("m", i);
    const std::string v = Str("v", i);
    ops += Str("%", w, ".next, %", m, ".next, %", v, ".next = adamw(%", w, ", %g, %", m, ", %", v, ", %step)\n");
    for (const std::string& name : {w, m, v}) {
      weights.push_back({name, {64}});
      ops += Str("assign \"", name, "\" %", name, ".next\n");
    }
  }
  OffAndOn("fuse_optimizer", weights, ops);
}

void AddPasses() {
  const std::vector<Weight> rows = {{"x", {4096, 1024}}, {"row", {1024}}};
  OffAndOn("fuse_elementwise", rows, R"(
      %a = mul(%x, %row)
      %b = add(%a, %row)
      %c = relu(%b)
      %d = scale(%c) {scale = 0.5}
      %y = add(%d, %x))");
  OffAndOn("fuse_gelu", rows, R"(
      %u = scale(%x) {scale = 0.7071067811865476}
      %t = erf(%u)
      %s = scale(%t) {scale = 0.5, bias = 0.5}
      %y = mul(%x, %s))");
  OffAndOn("fuse_norm", rows, R"(
      %mean = reduce_mean(%x) {axes = [1], keep_dims = true}
      %d = sub(%x, %mean)
      %square = mul(%d, %d)
      %variance = reduce_mean(%square) {axes = [1], keep_dims = true}
      %padded = scale(%variance) {bias = 1e-5}
      %root = sqrt(%padded)
      %unit = div(%d, %root)
      %scaled = mul(%unit, %row)
      %y = add(%scaled, %row))");
  OffAndOn("fuse_matmul_epilogue", {{"x", {4096, 64}}, {"w", {64, 1024}}, {"row", {1024}}}, R"(
      %p = matmul(%x, %w)
      %s = add(%p, %row)
      %y = gelu(%s))");
  OffAndOn("fuse_attention", {{"x", {2, 12, 512, 32}}, {"mask", {2, 1, 1, 512}}}, R"(
      %p = matmul(%x, %x) {batch_dims = 2, transpose_b = true}
      %s = scale(%p) {scale = 0.125}
      %m = add(%s, %mask)
      %w = softmax(%m)
      %y = matmul(%w, %x) {batch_dims = 2})");
  AddUpdates();
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  tandem::AddPasses();
  benchmark::RunSpecifiedBenchmarks();
}
