#include "testing/conformance/ops/op_case.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

namespace tandem {
namespace {

using testing::HasSubstr;

std::string Compare(DType dtype, double actual, double expected) {
  return DescribeMismatch({}, Tensor::FromValues({dtype, {1}}, {actual}), {{1}, {expected}});
}

TEST(OpCaseTest, AcceptsOnlyRoundingErrors) {
  EXPECT_EQ(Compare(DType::kF32, 1 + 0x1p-19, 1), "");
  EXPECT_THAT(Compare(DType::kF32, 1 + 0x1p-18, 1), HasSubstr("element 0"));
  EXPECT_NE(Compare(DType::kF64, 1 + 0x1p-40, 1), "");
  EXPECT_NE(Compare(DType::kI32, 3, 3.5), "");
}

TEST(OpCaseTest, TellsNonFiniteNumbersApart) {
  EXPECT_EQ(Compare(DType::kF32, NAN, NAN), "");
  EXPECT_EQ(Compare(DType::kF32, INFINITY, 1e300), "");
  EXPECT_NE(Compare(DType::kF32, NAN, 1), "");
  EXPECT_NE(Compare(DType::kF32, 1, INFINITY), "");
  EXPECT_NE(Compare(DType::kF32, -INFINITY, INFINITY), "");
}

TEST(OpCaseTest, ComparesShapes) {
  EXPECT_THAT(DescribeMismatch({}, Tensor::Zeros({DType::kF32, {3, 0}}), {{0, 3}, {}}), HasSubstr("shape"));
}

}  // namespace
}  // namespace tandem
