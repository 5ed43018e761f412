#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "testing/conformance/ops/single_op.h"

namespace tandem {
namespace {

using ::testing::HasSubstr;

TEST(MatMul, EitherOperandSettlesABatchDimension) {
  EXPECT_EQ(InferTypes("matmul", {"f32[?,?,3]", "f32[2,?,5]"}, {{"batch_dims", 1}}), "f32[2,?,5]");
}

TEST(MatMul, RefusesOperandsThatDoNotFit) {
  EXPECT_THAT(InferTypes("matmul", {"f32[2,3]", "f32[4,5]"}), HasSubstr("are [3] and [4], but must be equal"));
  EXPECT_THAT(InferTypes("matmul", {"f32[2,3]", "f32[4,3]"}, {{"batch_dims", 1}}), HasSubstr("batch dimensions"));
  EXPECT_THAT(InferTypes("matmul", {"f32[2,3]", "f32[3]"}, {{"contract_dims", 2}}), HasSubstr("2 'contract_dims'"));
  EXPECT_THAT(InferTypes("matmul", {"f32[2,3]", "f32[3]"}, {{"batch_dims", -1}}), HasSubstr("-1 'batch_dims'"));
  EXPECT_THAT(InferTypes("matmul", {"f32[3]", "f64[3]"}), HasSubstr("different element types"));
  EXPECT_THAT(InferTypes("matmul", {"i32[3]", "i32[3]"}), HasSubstr("floating-point"));
}

}  // namespace
}  // namespace tandem
