#include <cmath>

#include "testing/support/ir_test.h"

namespace tandem {
namespace {

std::string Main(const std::string& body) {
  return R"(main { %x = input "x" : f32[2,3]  %z = input "z" : f32[3] )" + body + R"( output "y" %y })";
}

std::string Fill(const char* value, const char* shape = "[]") {
  return Str(R"(%c = fill_constant() {dtype = "f32", shape = )", shape, ", value = ", value, "} ");
}

void ExpectBecomes(const std::string& body, const std::string& expected) {
  const Attrs feeds{{"x", Tensor::Of<float>({2, 3}, {NAN, INFINITY, -0.0F, 0, -INFINITY, 0.3F})},
                    {"z", Tensor::Of<float>({3}, {0, INFINITY, -0.0F})}};
  EXPECT_TRUE(Rewrites("simplify", Main(body), Main(expected)));
  EXPECT_TRUE(KeepsResults("simplify", Main(body), feeds)) << body;
}

TEST(Simplify, DropsOpsThatDoNothing) {
  for (const std::string& body : {
           Fill("1.0") + "%a = mul(%c, %x)",
           Fill("1") + "%a = div(%x, %c)",
           Fill("-0.0") + "%a = add(%x, %c)",
           Fill("0.0") + "%a = sub(%x, %c)",
           Str("%a = scale(%x) {scale = 1.0, bias = 0.0}"),
           Str("%a = slice(%x) {axis = 1, start = 0, stop = 3}"),
           Str("%b = neg(%x)  %a = neg(%b)"),
           Str(R"(%b = cast(%x) {dtype = "f64"}  %a = cast(%b) {dtype = "f32"})"),
           Str("%b = reshape(%x) {shape = [6]}  %c = unsqueeze(%b) {axis = 0}  %a = reshape(%c) {shape = [2, -1]}"),
           Str("%b = transpose(%x) {permutation = [1, 0]}  %a = transpose(%b) {permutation = [-1, 0]}"),
       }) {
    ExpectBecomes(body + " %y = tanh(%a)", "%y = tanh(%x)");
  }
}

TEST(Simplify, MergesOps) {
  ExpectBecomes(Fill("0.1") + "%y = mul(%x, %c)", "%y = scale(%x) {scale = 0.1}");
  ExpectBecomes(Fill("0.0") + "%y = mul(%x, %c)", "%y = scale(%x) {scale = 0.0}");
  ExpectBecomes(Fill("-8.0") + "%y = div(%x, %c)", "%y = scale(%x) {scale = -0.125}");
  ExpectBecomes("%a = neg(%z)  %y = add(%a, %x)", "%y = sub(%x, %z)");
  ExpectBecomes("%a = neg(%z)  %y = sub(%x, %a)", "%y = add(%x, %z)");
  ExpectBecomes("%a = relu(%x)  %y = relu(%a)", "%y = relu(%x)");
  ExpectBecomes("%a = broadcast_to(%z) {shape = [2, 3]}  %y = div(%a, %x)", "%y = div(%z, %x)");
  ExpectBecomes(R"(%a = unsqueeze(%x) {axis = 0}  %b = transpose(%a) {permutation = [1, 2, 0]}
                   %y = transpose(%b) {permutation = [1, 0, 2]})",
                "%a = unsqueeze(%x) {axis = 0}  %y = transpose(%a) {permutation = [2, 1, 0]}");
}

TEST(Simplify, LeavesWhatHoldsOnlyForSomeNumbers) {
  for (const std::string& body : {
           Fill("0.0", "[3]") + "%y = mul(%x, %c)",
           Fill("3.0") + "%y = div(%x, %c)",
           Fill("0.0") + "%y = add(%x, %c)",
           Fill("1.0") + "%y = div(%c, %x)",
           Fill("1.0", "[2, 3]") + "%y = mul(%z, %c)",
           Str("%y = sub(%x, %x)"),
           Str(R"(%b = cast(%x) {dtype = "bf16"}  %y = cast(%b) {dtype = "f32"})"),
           Str(R"(%b = cast(%x) {dtype = "i64"}  %y = cast(%b) {dtype = "f32"})"),
           Str("%a = broadcast_to(%z) {shape = [2, 3]}  %y = add(%a, %z)"),
           Str("%a = neg(%x)  %b = opaque(%a)  %y = neg(%b)"),
       }) {
    EXPECT_TRUE(LeavesAlone("simplify", Main(body)));
  }
}

}  // namespace
}  // namespace tandem
