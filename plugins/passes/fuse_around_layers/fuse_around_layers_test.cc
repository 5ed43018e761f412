#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_around_layers";

// On the CPU a fused layer runs as the ops that it stands for, so the tests ask for equal bits.
std::string Main(const std::string& ops) {
  return R"(main {
      %x = input "x" : f32[3,8]
      %gain = input "gain" : f32[8]
      %branch = input "branch" : bf16[3,8]
      %wide = cast(%branch) {dtype = "f32"}
  )" + ops +
         "\n}";
}

TEST(FuseAroundLayersTest, ANormAddsItsResidualAndNarrowsItsResult) {
  const std::string norm = R"(
      %sum = add(%x, %wide)
      %y = layer_norm(%sum, %gain, %gain) {epsilon = 0.5}
      %narrow = cast(%y) {dtype = "bf16"}
      output "narrow" %narrow
      output "sum" %sum)";
  EXPECT_TRUE(FusesInto(kPass, Main(norm), "fused_norm"));
  EXPECT_TRUE(FusesInto(kPass, Main(norm + "\noutput \"y\" %y"), "fused_norm"));
}

TEST(FuseAroundLayersTest, ASumStaysIfItIsNeededEarlierOrBroadcastsOrRunsElsewhere) {
  for (const char* sum : {"%sum = add(%x, %wide)\noutput \"sum\" %sum", "%sum = add(%wide, %gain)",
                          "%sum = add(%x, %wide) {stream = 1}"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str(sum, "\n%y = rms_norm(%sum, %gain)\noutput \"y\" %y")))) << sum;
  }
}

TEST(FuseAroundLayersTest, ANormsGradientAddsOnlyAResidualThatIsThereBeforeIt) {
  const std::string residual = "\n%residual = exp(%x)";
  const std::string gradient = "\n%dx, %dgain = rms_norm_grad(%x, %gain, %wide)\noutput \"dgain\" %dgain";
  const std::string rest = R"(
      %sum = add(%residual, %dx)
      %narrow = cast(%sum) {dtype = "f16"}
      output "sum" %sum
      output "narrow" %narrow)";
  EXPECT_TRUE(FusesInto(kPass, Main(residual + gradient + rest), "exp fused_norm_grad"));
  EXPECT_TRUE(FusesInto(kPass, Main(gradient + residual + rest), "fused_norm_grad exp add cast"));
}

TEST(FuseAroundLayersTest, TheLossReadsSixteenBitsAndItsGradientPads) {
  const auto loss = [](const char* padding) {
    return Main(Str(R"(
      %labels = iota() {shape = [3], dtype = "i64", axis = 0}
      %loss, %lse = cross_entropy(%wide, %labels)
      %dlogits = cross_entropy_grad(%wide, %labels, %lse, %loss)
      %narrow = cast(%dlogits) {dtype = "bf16"}
      %padded = pad(%narrow) {)",
                    padding, "}\noutput \"padded\" %padded"));
  };
  EXPECT_TRUE(FusesInto(kPass, loss("axis = 1, before = 0, after = 3"), "iota cross_entropy fused_cross_entropy_grad"));
  for (const char* other : {"axis = 0, before = 0, after = 3", "axis = 1, before = 1, after = 3",
                            "axis = 1, before = 0, after = 3, value = 1.0"}) {
    EXPECT_TRUE(FusesInto(kPass, loss(other), "iota cross_entropy cross_entropy_grad pad")) << other;
  }
}

TEST(FuseAroundLayersTest, AttentionsGradientsAreWrittenSideBySideOnlyInTheirOrder) {
  const auto joined = [](const char* join) {
    return Str(R"(main {
      %q = input "q" : f32[2,3,2,4]
      %k = input "k" : f32[2,3,2,4]
      %y, %lse = attention(%q, %k, %k) {causal = true}
      %dq, %dk, %dv = attention_grad(%q, %k, %k, %lse, %y) {causal = true}
      %a = unsqueeze(%dq) {axis = 2}
      %b = unsqueeze(%dk) {axis = 2}
      %c = unsqueeze(%dv) {axis = 2}
      %all = )",
               join, "\noutput \"all\" %all\n}");
  };
  EXPECT_TRUE(FusesInto(kPass, joined("concat(%a, %b, %c) {axis = 2}"), "attention fused_attention_grad reshape"));
  EXPECT_TRUE(LeavesAlone(kPass, joined("concat(%b, %a, %c) {axis = 2}")));
  EXPECT_TRUE(LeavesAlone(kPass, joined("concat(%a, %b, %c) {axis = 3}")));
}

}  // namespace
}  // namespace tandem
