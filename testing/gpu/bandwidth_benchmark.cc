// Usage: bandwidth [ROWS]
// Times the kernels that memory bounds, against a copy on the same GPU. Each line has a name, a result and the figures.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "tandem/embed.h"
#include "tandem/executor.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"

namespace tandem {
namespace {

constexpr int64_t kColumns = 4096;
// Far more than any GPU's cache.
constexpr int64_t kDefaultRows = 32768;
constexpr int kWarmUpSteps = 2;
constexpr int kTimedSteps = 7;
constexpr double kTarget = 0.8;

// Operands and results are variables, so a step copies nothing to or from the host.
class Bench {
 public:
  Bench(DType dtype, int64_t rows) : dtype_(dtype), rows_(rows) {}

  Value Matrix() { return Operand({dtype_, {rows_, kColumns}}); }
  Value Row() { return Operand({dtype_, {kColumns}}); }
  Value Labels() { return Operand({DType::kI64, {rows_}}); }
  Value Step() { return Operand({DType::kI64, {}}); }

  // In GB/s: the bytes of the operands and results, over the median of the time that the GPU took.
  double Measure(const Values& results) {
    for (const Value result : results) {
      const std::string name = Str("v", count_++);
      module_.AddVariable(name, result.type());
      module_.main().Assign(name, result);
      bytes_ += result.type().bytes();
    }
    const Executor executor({.device = "cuda", .profile_stop = kWarmUpSteps + kTimedSteps, .profile_host = false});
    executor.Run(module_.startup());
    std::vector<int64_t> nanoseconds(kWarmUpSteps + kTimedSteps);
    for (int64_t& step : nanoseconds) {
      executor.Run(module_.main());
      for (const Attrs& event : executor.TakeProfile()) step += event.get<int64_t>("end") - event.get<int64_t>("start");
    }
    std::sort(nanoseconds.begin() + kWarmUpSteps, nanoseconds.end());
    return static_cast<double>(bytes_) / static_cast<double>(nanoseconds[kWarmUpSteps + kTimedSteps / 2]);
  }

 private:
  Value Operand(const Type& type) {
    bytes_ += type.bytes();
    return Variable(module_, Str("v", count_++), type, IsFloat(type.dtype) ? NormalInit(1) : ConstantInit(1));
  }

  DType dtype_;
  int64_t rows_;
  Module module_;
  int count_ = 0;
  int64_t bytes_ = 0;
};

Values BiasGelu(Bench& bench) {
  const Value x = bench.Matrix();
  const Module body;
  const Type scalar{x.dtype(), {}};
  const Value first = body.main().Input("in0", scalar);
  body.main().Output("out0", Gelu(first + body.main().Input("in1", scalar)));
  return Build("fused_elementwise", x, {bench.Row()}, {{"body", body.ToAttr()}}).results();
}

Values AdamW(Bench& bench) {
  return Build("adamw", bench.Matrix(), {bench.Matrix(), bench.Matrix(), bench.Matrix(), bench.Step()}).results();
}

constexpr std::pair<const char*, Values (*)(Bench&)> kKernels[] = {
    {"add", [](Bench& bench) { return Values{bench.Matrix() + bench.Matrix()}; }},
    {"gelu", [](Bench& bench) { return Values{Gelu(bench.Matrix())}; }},
    {"fused_bias_gelu", BiasGelu},
    {"sum_of_rows", [](Bench& bench) { return Values{Sum(bench.Matrix(), {1})}; }},
    {"sum_of_columns", [](Bench& bench) { return Values{Sum(bench.Matrix(), {0})}; }},
    {"softmax", [](Bench& bench) { return Values{Softmax(bench.Matrix())}; }},
    {"layer_norm", [](Bench& bench) { return Values{LayerNorm(bench.Matrix(), bench.Row(), bench.Row())}; }},
    {"rms_norm", [](Bench& bench) { return Values{RmsNorm(bench.Matrix(), bench.Row())}; }},
    {"cross_entropy", [](Bench& bench) { return Values{CrossEntropy(bench.Matrix(), bench.Labels())}; }},
    {"adamw", AdamW},
};

// Whether every kernel ran. One that is slower than the target is marked, and is no failure.
bool MeasureAll(int64_t rows) {
  Bench copy(DType::kF32, rows);
  const double peak = copy.Measure({copy.Matrix()});
  std::printf("copy\tmeasured\t%.0f GB/s\n", peak);
  bool all_ran = true;
  for (const auto& [name, build] : kKernels) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      std::printf("%s.%s\t", name, ToString(dtype).c_str());
      try {
        Bench bench(dtype, rows);
        const double speed = bench.Measure(build(bench));
        std::printf("%s\t%.0f GB/s, %.0f%% of the copy's\n", speed >= kTarget * peak ? "measured" : "slow", speed,
                    100 * speed / peak);
      } catch (const Error& error) {
        std::printf("FAILED\t%s\n", error.what());
        all_ran = false;
      }
      std::fflush(stdout);
    }
  }
  return all_ran;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  try {
    tandem::Initialize();
    const int64_t rows = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : tandem::kDefaultRows;
    tandem::Require(rows > 0, "the number of rows must be positive");
    return tandem::MeasureAll(rows) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
