#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_matmul_epilogue";

// `ops` follow %p, the product.
std::string Main(const std::string& ops, const char* dtype = "f32", int rows = 4, int depth = 3, int columns = 5) {
  return Str("main {\n%x = input \"x\" : ", dtype, "[2,", rows, ",", depth, "]\n%w = input \"w\" : ", dtype, "[", depth,
             ",", columns, "]\n%b = input \"b\" : ", dtype, "[", columns, "]\n%p = matmul(%x, %w)\n", ops, "\n}");
}

constexpr char kBiasAndGelu[] = "%s = add(%p, %b)\n%y = gelu(%s)\noutput \"s\" %s\noutput \"y\" %y";

TEST(FuseMatMulEpilogueTest, KeepsTheBitsOfBiasAndGelu) {
  for (const char* dtype : {"f16", "bf16", "f32", "f64"}) {
    EXPECT_TRUE(FusesInto(kPass, Main(kBiasAndGelu, dtype), "fused_matmul")) << dtype;
    EXPECT_TRUE(FusesInto(kPass, Main(kBiasAndGelu, dtype, 7, 300, 270), "fused_matmul")) << dtype;
  }
  EXPECT_TRUE(FusesInto(kPass, Main(kBiasAndGelu, "f32", 61, 270, 300), "fused_matmul"));
}

TEST(FuseMatMulEpilogueTest, KeepsAFetchedProduct) {
  EXPECT_TRUE(FusesInto(kPass, Main(Str(kBiasAndGelu, "\noutput \"p\" %p")), "fused_matmul"));
}

TEST(FuseMatMulEpilogueTest, GivesTheGateOfTwoProductsToTheSecond) {
  EXPECT_TRUE(FusesInto(kPass, Main(R"(
      %gate = silu(%p)
      %up = matmul(%x, %w)
      %y = mul(%gate, %up)
      output "y" %y)"),
                        "fused_matmul fused_matmul"));
}

TEST(FuseMatMulEpilogueTest, KeepsTheProductsAttributes) {
  EXPECT_TRUE(FusesInto(kPass, Main(R"(
      %dw = matmul(%x, %p) {contract_dims = 2, transpose_a = true}
      %y = add(%w, %dw)
      output "y" %y)"),
                        "matmul fused_matmul"));
}

TEST(FuseMatMulEpilogueTest, WaitsPastAnAllReduceButNotPastOtherCommunication) {
  const auto past = [](const char* op) {
    return Main(Str("%r = ", op, "\n%y = add(%p, %b)\noutput \"r\" %r\noutput \"y\" %y"));
  };
  EXPECT_EQ(OpsAfter(kPass, past("all_reduce(%w)"), 2), "all_reduce fused_matmul");
  EXPECT_TRUE(LeavesAlone(kPass, past("broadcast(%w) {root = 0}"), 2));
}

TEST(FuseMatMulEpilogueTest, LeavesWhatIsNoEpilogue) {
  for (const char* ops : {"%y = softmax(%p)", "%r = all_reduce(%p)\n%y = add(%r, %b)", "%y = add(%p, %b) {stream = 1}",
                          "%wide = input \"wide\" : f32[3,1,1,5]\n%y = add(%p, %wide)", "%e = exp(%b)\n%y = neg(%e)",
                          "%s = softmax(%p)\n%y = add(%p, %s)"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str(ops, "\noutput \"y\" %y")), 2)) << ops;
  }
}

}  // namespace
}  // namespace tandem
