#include <cmath>

#include "testing/support/ir_test.h"

namespace tandem {
namespace {

std::string Main(const std::string& body) { return R"(main { %x = input "x" : f32[2] )" + body + "}"; }

TEST(Cse, MergesChainsAndKeepsBothOutputs) {
  const std::string text = Main(R"(%a = exp(%x) {scope = "one"}  %b = exp(%x) {scope = "two"}
                                   %c = neg(%a)  %d = neg(%b)  output "c" %c  output "d" %d)");
  EXPECT_TRUE(Rewrites("cse", text, Main(R"(%a = exp(%x)  %c = neg(%a)  output "c" %c  output "d" %c)")));
  EXPECT_TRUE(KeepsResults("cse", text, {{"x", Tensor::Of<float>({2}, {NAN, INFINITY})}}));
}

TEST(Cse, MergesEveryResultWhateverTheOrderOfAttributes) {
  EXPECT_TRUE(Rewrites("cse", Main(R"(%a, %b = split(%x) {axis = 0, sizes = [1, 1]}
                                      %c, %d = split(%x) {sizes = [1, 1], axis = 0}  output "d" %d)"),
                       Main(R"(%a, %b = split(%x) {axis = 0, sizes = [1, 1]}  output "d" %b)")));
}

TEST(Cse, LeavesWhatDiffers) {
  for (const char* body : {
           "%a = scale(%x) {scale = 2.0}  %b = scale(%x) {scale = 3.0}",
           "%a = exp(%x)  %b = sub(%a, %x)  %c = sub(%x, %a)",
           "%a = constant() {value = dense<f32[]>[0.0]}  %b = constant() {value = dense<f32[]>[-0.0]}",
           "%a = scale(%x) {scale = 0.0}  %b = scale(%x) {scale = -0.0}",
           "%a = exp(%x)  %b = exp(%x) {stream = 1}",
           "%a = exp(%x) : f32[2] {global_shape = [4], offsets = [0]}  %b = exp(%x)",
       }) {
    EXPECT_TRUE(LeavesAlone("cse", Main(body)));
  }
}

TEST(Cse, LeavesEffectsAndShieldedValues) {
  EXPECT_TRUE(LeavesAlone("cse", Main("%a = all_reduce(%x)  %b = all_reduce(%x)"), 2));
  EXPECT_TRUE(LeavesAlone("cse", Main("%a = opaque(%x)  %b = opaque(%x)  %c = exp(%a)  %d = exp(%b)  %e = exp(%x)")));
}

}  // namespace
}  // namespace tandem
