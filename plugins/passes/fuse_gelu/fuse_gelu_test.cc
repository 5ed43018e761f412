#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_gelu";

std::string Main(const std::string& ops) {
  return "main {\n%x = input \"x\" : f32[3,9]\n" + ops + "\noutput \"y\" %y\n}";
}

std::string Number(const char* name, const char* value) {
  return Str("%", name, " = constant() {value = dense<f32[]>[", value, "]}\n");
}

// As PyTorch exports it.
std::string ErfForm(const char* root = "1.4142135", const char* factor = "%x") {
  return Number("root", root) + Number("one", "1.0") + Number("half", "0.5") +
         Str("%u = div(%x, %root)\n%t = erf(%u)\n%s = add(%t, %one)\n%p = mul(", factor,
             ", %s)\n%y = mul(%p, %half)\n");
}

// As Hugging Face's GPT-2 has it.
std::string TanhForm(const char* cubic = "0.044715") {
  return Number("half", "0.5") + Number("three", "3.0") + Number("cubic", cubic) + Number("slope", "0.7978846") + R"(
      %h = mul(%x, %half)
      %cube = pow(%x, %three)
      %c = mul(%cube, %cubic)
      %sum = add(%x, %c)
      %u = mul(%sum, %slope)
      %t = tanh(%u)
      %s = scale(%t) {bias = 1.0}
      %y = mul(%h, %s)
  )";
}

TEST(FuseGeluTest, RecognisesTheExportedForms) {
  EXPECT_TRUE(FusesInto(kPass, Main(ErfForm()), "gelu_erf", 1e-6));
  EXPECT_TRUE(FusesInto(kPass, Main(TanhForm()), "gelu", 1e-6));
}

TEST(FuseGeluTest, RecognisesAFactoredForm) {
  EXPECT_TRUE(FusesInto(kPass, Main(R"(
      %a = neg(%x)
      %square = mul(%a, %a)
      %inner = scale(%square) {scale = 0.044715, bias = 1.0}
      %outer = scale(%a) {scale = 0.7978845608}
      %u = mul(%outer, %inner)
      %t = tanh(%u)
      %s = scale(%t) {scale = 0.5, bias = 0.5}
      %y = mul(%s, %a))"),
                        "neg gelu", 1e-6));
}

TEST(FuseGeluTest, TakesInTheCastsOfASixteenBitOneUnlessTheWideValueIsWanted) {
  const std::string text = "main {\n%in = input \"in\" : bf16[3,9]\n%x = cast(%in) {dtype = \"f32\"}\n" + TanhForm() +
                           "%out = cast(%y) {dtype = \"bf16\"}\noutput \"out\" %out\n";
  EXPECT_TRUE(FusesInto(kPass, text + "}", "gelu", 1e-2));
  EXPECT_EQ(OpsAfter(kPass, text + "output \"x\" %x\n}"), "cast gelu cast");
}

TEST(FuseGeluTest, LeavesOtherFunctions) {
  EXPECT_TRUE(LeavesAlone(kPass, Main(ErfForm("1.4143"))));
  EXPECT_TRUE(LeavesAlone(kPass, Main(TanhForm("0.0447"))));
  EXPECT_TRUE(LeavesAlone(kPass, Main("%z = neg(%x)\n" + ErfForm("1.4142135", "%z"))));
  EXPECT_TRUE(LeavesAlone(kPass, Main("%y = tanh(%x)")));
}

TEST(FuseGeluTest, LeavesOneWhoseInsideIsFetched) {
  for (const char* name : {"h", "cube", "u", "t", "s"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(TanhForm() + Str("output \"inside\" %", name)))) << name;
  }
}

}  // namespace
}  // namespace tandem
