#include "testing/support/ir_test.h"

namespace tandem {
namespace {

std::string Main(const std::string& body) {
  return R"(main { %four = fill_constant() {shape = [2], dtype = "f32", value = 4.0} )" + body + "}";
}

TEST(FoldConstants, FoldsUpToTheFirstInput) {
  EXPECT_TRUE(Rewrites("fold_constants", Main(R"(%x = input "x" : f32[]  %two = sqrt(%four)
                                                 %sum = reduce_sum(%two) {axes = [0]}
                                                 %y = mul(%x, %sum)  output "y" %y  output "two" %two)"),
                       R"(main { %x = input "x" : f32[]  %two = constant() {value = dense<f32[2]>[2.0, 2.0]}
                                 %sum = constant() {value = dense<f32[]>[4.0]}
                                 %y = mul(%x, %sum)  output "y" %y  output "two" %two })"));
}

TEST(FoldConstants, GivesTheKernelsOwnNansInfinitiesAndRounding) {
  EXPECT_TRUE(KeepsResults("fold_constants", R"(main {
    %c = constant() {value = dense<f32[5]>[0.0, -0.0, -1.0, inf, 0.3]}
    %log = log(%c)  %ratio = div(%c, %c)  %tanh = tanh(%c)  %int = cast(%log) {dtype = "i32"}
    output "log" %log  output "ratio" %ratio  output "tanh" %tanh  output "int" %int })"));
}

TEST(FoldConstants, StopsAtTheLimit) {
  const std::string text = Main(R"(%y = broadcast_to(%four) {shape = [3, 2]}  output "y" %y)");
  EXPECT_TRUE(LeavesAlone("fold_constants:max_elements=5", text));
  EXPECT_TRUE(KeepsResults("fold_constants:max_elements=6", text));
  EXPECT_THROW(AfterPass("fold_constants:max_elements=0", text), Error);
}

TEST(FoldConstants, LeavesEffectsVariablesAndShieldedValues) {
  EXPECT_TRUE(LeavesAlone("fold_constants", Main(R"(%r = all_reduce(%four)  %y = neg(%r)  output "y" %y)"), 2));
  EXPECT_TRUE(LeavesAlone("fold_constants", Main(R"(%o = opaque(%four)  %y = neg(%o)  output "y" %y)")));
  EXPECT_TRUE(LeavesAlone("fold_constants",
                          R"(variable "w" : f32[2] )" + Main(R"(%w = read "w"  %y = add(%w, %four)  assign "w" %y)")));
}

}  // namespace
}  // namespace tandem
