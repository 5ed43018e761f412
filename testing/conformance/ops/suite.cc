// Runs every op case that is linked in: against its expected results, and against finite differences.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "hwy/targets.h"
#include "tandem/executor.h"
#include "tandem/op_definition.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/variables.h"
#include "testing/conformance/ops/op_case.h"
#include "testing/conformance/ops/run_case.h"

namespace tandem {
namespace {

std::vector<Tensor> RunOutputs(const BuiltCase& built, const ExecutorOptions& options = {}) {
  return RunOutputs(built, Executor(options));
}

// Starting afresh gives random ops the same step each time.
std::vector<Tensor> RunCase(const Executor& executor, const BuiltCase& built, const Values& fetches) {
  executor.Run(built.module.startup());
  return executor.Run(built.module.main(), built.feeds, {fetches.begin(), fetches.end()});
}

class ResultTest : public testing::TestWithParam<OpCase> {
 protected:
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  static void ExpectResults(const std::string& how, const std::vector<Tensor>& results, const Arrays& expected) {
    ASSERT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(DescribeMismatch(GetParam(), results[i], expected[i]), "") << "result " << i << ", " << how;
    }
  }
};

TEST_P(ResultTest, AreAsExpected) {
  const OpCase& op_case = GetParam();
  ASSERT_FALSE(op_case.dtypes.empty());
  for (const DType dtype : op_case.dtypes) {
    SCOPED_TRACE(ToString(dtype));
    const BuiltCase built = BuildCase(op_case, dtype);
    const Arrays expected = op_case.expect(built.input_arrays);
    const std::vector<Tensor> results = RunOutputs(built);
    ExpectResults("on the cpu", results, expected);
    ExpectResults("on 2 threads", RunOutputs(built, {.threads = 2}), expected);
    EXPECT_TRUE(RunOutputs(built, {.device = "sim"}) == results) << "sim and cpu differ";
    ExpectResults("from temporaries", RunOutputs(BuildCase(Relaid(op_case, AsTemporary), dtype)), expected);
    ExpectResults("from slices", RunOutputs(BuildCase(Relaid(op_case, AsSlice), dtype)), expected);
    ExpectResults("from transposes", RunOutputs(BuildCase(Relaid(op_case, AsTransposed), dtype)), expected);

    for (const int64_t target : {HWY_SSE2, HWY_AVX2}) {
      if ((hwy::SupportedTargets() & target) == 0) continue;
      hwy::SetSupportedTargetsForTest(target);
      ExpectResults(Str("with ", hwy::TargetName(target)), RunOutputs(built), expected);
      hwy::SetSupportedTargetsForTest(0);
    }

    DecomposeWhere(built.module.main(), [](Op) { return true; });
    ExpectResults("decomposed", RunOutputs(built), expected);
  }
}

// A number that depends on every element of every floating-point result, each with a weight of its own.
Value WeightedTotal(const BuiltCase& built, DType dtype) {
  const Program program = built.module.main();
  Value total = Zeros(program, {dtype, {}});
  double phase = 0;
  for (const Value result : built.results) {
    if (!IsFloat(result.dtype())) continue;
    std::vector<double> weights(result.type().elements());
    for (double& weight : weights) weight = std::cos(phase += 1);
    const Value weighting = program.Constant(Tensor::FromValues({dtype, result.shape()}, weights));
    total = total + Sum(Cast(result, dtype) * weighting);
  }
  return total;
}

// The inputs whose gradients are checked.
Values Differentiable(const OpCase& op_case, const BuiltCase& built) {
  Values inputs;
  for (size_t i = 0; i < built.inputs.size(); ++i) {
    if (op_case.inputs[i].differentiable && !op_case.inputs[i].dtype) inputs.push_back(built.inputs[i]);
  }
  return inputs;
}

std::vector<Tensor> ComputeGradients(const OpCase& op_case, DType dtype) {
  const BuiltCase built = BuildCase(op_case, dtype);
  return RunCase(Executor(), built, Gradients(WeightedTotal(built, dtype), Differentiable(op_case, built)));
}

double CentralDifference(const Executor& executor, BuiltCase built, Value total, Value input, int64_t element) {
  constexpr double kStep = 1e-6;
  const Tensor feed = built.feeds.attr(input.name()).AsTensor();
  const auto total_at = [&](double step) {
    const Tensor moved = feed.Block(Shape(feed.shape().size(), 0), feed.shape());
    moved.data<double>()[element] += step;
    built.feeds.set(input.name(), moved);
    return RunCase(executor, built, {total})[0].at(0);
  };
  return (total_at(kStep) - total_at(-kStep)) / (2 * kStep);
}

bool RunsFor(const OpCase& op_case, DType dtype) { return std::ranges::count(op_case.dtypes, dtype) > 0; }

using GradientTest = testing::TestWithParam<OpCase>;

TEST_P(GradientTest, AgreesWithFiniteDifferences) {
  const OpCase& op_case = GetParam();
  const BuiltCase built = BuildCase(op_case, DType::kF64);
  const Value total = WeightedTotal(built, DType::kF64);
  const Values inputs = Differentiable(op_case, built);
  const std::vector<Tensor> gradients = ComputeGradients(op_case, DType::kF64);
  const Executor executor;
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSERT_EQ(ToString(gradients[i].type()), ToString(inputs[i].type()));
    // Every element of a small input, and an even spread of a larger one's.
    const int64_t elements = gradients[i].elements();
    for (int64_t element = 0; element < elements; element += elements / (op_case.large ? 8 : 128) | 1) {
      const double slope = CentralDifference(executor, built, total, inputs[i], element);
      ASSERT_NEAR(gradients[i].at(element), slope, 1e-6 * (1 + std::abs(slope)))
          << "element " << element << " of " << inputs[i].name();
    }
  }

  if (!RunsFor(op_case, DType::kF32)) return;
  const std::vector<Tensor> narrow = ComputeGradients(op_case, DType::kF32);
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t element = 0; element < gradients[i].elements(); ++element) {
      const double wide = gradients[i].at(element);
      ASSERT_NEAR(narrow[i].at(element), wide, 1e-4 * (1 + std::abs(wide)))
          << "in f32, element " << element << " of " << inputs[i].name();
    }
  }
}

std::vector<OpCase> CasesWithGradients() {
  std::vector<OpCase> cases = AllOpCases();
  std::erase_if(cases, [](const OpCase& op_case) {
    return !op_case.check_gradient || !RunsFor(op_case, DType::kF64) ||
           std::ranges::none_of(op_case.inputs,
                                [](const CaseInput& input) { return input.differentiable && !input.dtype; });
  });
  return cases;
}

INSTANTIATE_TEST_SUITE_P(Ops, ResultTest, testing::ValuesIn(AllOpCases()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Ops, GradientTest, testing::ValuesIn(CasesWithGradients()), testing::PrintToStringParamName());
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(GradientTest);

}  // namespace
}  // namespace tandem
