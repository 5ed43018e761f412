#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "pad_matmul:min_size=4";

std::string Product(const std::string& a, const std::string& b, const std::string& attrs = "") {
  return Str("main {\n%a = input \"a\" : ", a, "\n%b = input \"b\" : ", b, "\n%y = matmul(%a, %b) {", attrs,
             "}\noutput \"y\" %y\n}");
}

Shape PaddedShape(const std::string& text, int operand) {
  const Module module = AfterPass(kPass, text);
  for (const Op op : module.main().ops()) {
    if (op.is("matmul")) return op.operand(operand).shape();
  }
  return {};
}

TEST(PadMatMulTest, PadsEachSizeThatRunsAlongRows) {
  EXPECT_TRUE(FusesInto(kPass, Product("f32[5,8]", "f32[8,7]"), "pad matmul slice", 1e-6));
  EXPECT_TRUE(FusesInto(kPass, Product("f32[5,7]", "f32[7,8]"), "pad pad matmul", 1e-6));
  EXPECT_TRUE(FusesInto(kPass, Product("f32[7,5]", "f32[7,8]", "transpose_a = true"), "pad matmul slice", 1e-6));
  EXPECT_TRUE(FusesInto(kPass,
                        Product("f32[2,7,5]", "f32[2,9,7]", "batch_dims = 1, transpose_a = true, transpose_b = true"),
                        "pad pad pad pad matmul slice slice", 1e-6));
  EXPECT_TRUE(
      FusesInto(kPass, Product("f32[5,3,3]", "f32[3,3,2,3]", "contract_dims = 2"), "pad pad pad matmul slice", 1e-6));
}

TEST(PadMatMulTest, GoesToSixteenBytesOrForALongDimensionToACacheLine) {
  EXPECT_EQ(PaddedShape(Product("bf16[5,8]", "bf16[8,12]"), 1), (Shape{8, 16}));
  EXPECT_EQ(PaddedShape(Product("bf16[5,8]", "bf16[8,50257]"), 1), (Shape{8, 50304}));
}

TEST(PadMatMulTest, PadsAValueOnceForAllOfItsProducts) {
  EXPECT_TRUE(FusesInto(kPass, R"(main {
      %x = input "x" : f32[4,8]
      %w = input "w" : f32[7,8]
      %dy = input "dy" : f32[4,7]
      %y = matmul(%x, %w) {transpose_b = true}
      %dx = matmul(%dy, %w)
      %dw = matmul(%dy, %x) {transpose_a = true}
      output "y" %y
      output "dx" %dx
      output "dw" %dw
    })",
                        "pad matmul slice pad matmul matmul slice", 1e-6));
}

TEST(PadMatMulTest, LeavesAlignedAndThinProducts) {
  EXPECT_TRUE(LeavesAlone(kPass, Product("f32[5,4]", "f32[4,12]")));
  EXPECT_TRUE(LeavesAlone(kPass, Product("f32[4,8]", "f32[8,1]")));
  EXPECT_TRUE(LeavesAlone(kPass, Product("f32[3,8]", "f32[8,7]")));
  EXPECT_FALSE(LeavesAlone(kPass, Product("f32[4,8]", "f32[8,7]")));
}

}  // namespace
}  // namespace tandem
