// Runs every op case on the CUDA kernels: in the host's simulator, or on the GPU under TANDEM_TEST_DEVICE=cuda.
#include <gtest/gtest.h>

#include <memory>
#include <set>
#include <string>

#include "tandem/op_definition.h"
#include "testing/conformance/ops/run_case.h"
#include "testing/conformance/ops/test_device.h"

namespace tandem {
namespace {

const std::string kDevice = TestDevice("cuda_host");

class CudaResultTest : public testing::TestWithParam<OpCase> {
 protected:
  static void TearDownTestSuite() { executor_.reset(); }

  static std::vector<Tensor> Check(const char* how, const BuiltCase& built, const Arrays& expected) {
    // Opening a GPU takes longer than most cases.
    if (executor_ == nullptr) executor_ = std::make_unique<Executor>(ExecutorOptions{.device = kDevice});
    const std::vector<Tensor> results = RunOutputs(built, *executor_);
    EXPECT_EQ(results.size(), expected.size());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(DescribeMismatch(GetParam(), results[i], expected.at(i)), "") << "result " << i << ", " << how;
    }
    return results;
  }

 private:
  static inline std::unique_ptr<Executor> executor_;
};

TEST_P(CudaResultTest, AreAsExpected) {
  const OpCase& op_case = GetParam();
  for (const DType dtype : op_case.dtypes) {
    SCOPED_TRACE(ToString(dtype));
    const BuiltCase built = BuildCase(op_case, dtype);
    const Arrays expected = op_case.expect(built.input_arrays);
    const std::vector<Tensor> first = Check("from feeds", built, expected);
    // A GPU replays a plan's later runs from a graph.
    for (int run = 0; run < (kDevice == "cuda" ? 3 : 0); ++run) {
      EXPECT_TRUE(Check("again", built, expected) == first) << "a second run gives other bits";
    }
    Check("from temporaries", BuildCase(Relaid(op_case, AsTemporary), dtype), expected);
    Check("from slices", BuildCase(Relaid(op_case, AsSlice), dtype), expected);
    Check("from transposes", BuildCase(Relaid(op_case, AsTransposed), dtype), expected);
    DecomposeWhere(built.module.main(), [](Op) { return true; });
    Check("decomposed", built, expected);
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, CudaResultTest, testing::ValuesIn(AllOpCases()), testing::PrintToStringParamName());

// A primitive is an op that the CPU has a kernel for, and that has no decomposition.
TEST(CudaCoverageTest, EveryPrimitiveHasAKernel) {
  const std::string target = GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, kDevice).kernel_target;
  std::set<std::string> covered;
  std::set<std::string> missing;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface != TDM_INTERFACE_KERNEL || !entry.name.starts_with("cpu:")) continue;
    const std::string op = entry.name.substr(4);
    if (FindEntry<void>(TDM_INTERFACE_DECOMPOSITION, op) != nullptr) continue;
    // Its message can be raised only on the host.
    if (op == "assert") continue;
    (FindEntry<void>(TDM_INTERFACE_KERNEL, target + ":" + op) != nullptr ? covered : missing).insert(op);
  }
  EXPECT_TRUE(covered.contains("matmul"));
  EXPECT_EQ(missing, std::set<std::string>());
}

}  // namespace
}  // namespace tandem
