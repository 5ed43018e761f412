// Generated kernels compile for a GPU, and give the CPU's results in the host's simulator.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "ops/fused/nvrtc/examples.h"
#include "ops/fused/nvrtc/steps.h"
#include "tandem/executor.h"

namespace tandem::cuda {
namespace {

#include "ops/fused/nvrtc/examples.inc"

Tensor Mixed(const Type& type, int seed) {
  std::vector<double> values(type.elements());
  for (size_t i = 0; i < values.size(); ++i) {
    const auto digit = static_cast<double>((7 * i + 5 * seed + 3) % 11);
    values[i] = IsFloat(type.dtype)         ? 0.37 * (digit - 3)
                : type.dtype == DType::kI32 ? digit - 4
                                            : std::floor(digit / 4);
  }
  return Tensor::FromValues(type, values);
}

TEST(GeneratorHostTest, KernelsGiveTheResultsOfTheCpu) {
  const std::vector<Example> examples = Examples();
  ASSERT_EQ(examples.size(), std::size(kKernels));
  for (size_t index = 0; index < examples.size(); ++index) {
    const Op op = examples[index].op;
    Attrs feeds;
    std::vector<Tensor> tensors;
    for (int i = 0; i < op.operand_count(); ++i)
      feeds.set(Str(i), tensors.emplace_back(Mixed(op.operand(i).type(), i)));
    for (const Value result : op.results()) tensors.push_back(Mixed(result.type(), 9));
    std::vector<void*> buffers;
    for (const Tensor& tensor : tensors) buffers.push_back(tensor.raw());
    StartGrid<kWarp>({}, {.blocks = 1, .threads = kWarp}, [&] { kKernels[index](buffers.data()); }, nullptr);

    const Attrs expected = Executor().Run(examples[index].module.main(), feeds);
    // Only the first has functions that libraries round in their own ways.
    const double tolerance = index == 0 ? 1e-5 : 0;
    for (int i = 0; i < op.result_count(); ++i) {
      EXPECT_THAT(
          tensors[op.operand_count() + i].values(),
          testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), expected.attr(Str(i)).AsTensor().values()))
          << "example " << index << ", result " << i;
    }
  }
}

TEST(GeneratorHostTest, AGpuThatIsNewerThanNvrtcGetsPtx) {
  EXPECT_THAT(CompileToCubin("void Run(void* const*) {}", 1, 990), ::testing::HasSubstr(".target sm_"));
}

TEST(GeneratorHostTest, KernelsCompileToCubins) {
  int compute_capability = 80;
  for (const Example& example : Examples()) {
    const int buffers = example.op.operand_count() + example.op.result_count();
    const std::string cubin = CompileToCubin(example.Generated().source, buffers, compute_capability);
    EXPECT_TRUE(cubin.starts_with("\177ELF"));
    EXPECT_NE(cubin.find(Str(".text.", kEntryName)), std::string::npos);
    compute_capability = compute_capability == 80 ? 90 : 80;
  }
}

TEST(GeneratorHostTest, ASourceThatDoesNotCompileGivesTheCompilersWords) {
  EXPECT_THAT([] { CompileToCubin("nonsense Run;", 1, 80); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("nonsense")));
}

TEST(GeneratorHostTest, TakesPaddedRowsButNoTransposedOperand) {
  const Example example({{DType::kF32, {3, 4}}}, [](const Values& x) { return Values{-x[0]}; });
  EXPECT_FALSE(Generate(example.op, {{1, 3}}));
  EXPECT_THAT(Generate(example.op, {{10, 1}}).value_or(GeneratedKernel()).source, testing::HasSubstr("i1 * 10"));
}

}  // namespace
}  // namespace tandem::cuda
