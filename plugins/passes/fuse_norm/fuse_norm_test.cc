#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_norm";

std::string Main(const std::string& ops) {
  return R"(main {
      %x = input "x" : f32[2,5,5]
      %gain = input "gain" : f32[5]
      %bias = input "bias" : f32[5]
  )" + ops +
         "\noutput \"y\" %y\n}";
}

// As PyTorch exports it, up to %unit.
std::string Standardized(int axis = 2, const char* numerator = "%d") {
  const std::string along = Str(" {axes = [", axis, "], keep_dims = true}\n");
  return Str("%mean = reduce_mean(%x)", along, "%d = sub(%x, %mean)\n%square = mul(%d, %d)\n",
             "%variance = reduce_mean(%square)", along, "%epsilon = constant() {value = dense<f32[]>[0.25]}\n",
             "%padded = add(%variance, %epsilon)\n%root = sqrt(%padded)\n%unit = div(", numerator, ", %root)\n");
}

constexpr char kGainAndBias[] = "%scaled = mul(%gain, %unit)\n%y = add(%scaled, %bias)\n";

TEST(FuseNormTest, RecognisesLayerNorm) {
  EXPECT_TRUE(
      Rewrites(kPass, Main(Standardized() + kGainAndBias), Main("%y = layer_norm(%x, %gain, %bias) {epsilon = 0.25}")));
  EXPECT_TRUE(FusesInto(kPass, Main(Standardized(-1) + kGainAndBias), "layer_norm", 1e-6));
}

TEST(FuseNormTest, SuppliesAMissingGainAndBias) {
  EXPECT_TRUE(FusesInto(kPass, Main(Standardized() + "%y = mul(%unit, %x)"),
                        "fill_constant fill_constant layer_norm mul", 1e-6));
}

TEST(FuseNormTest, RecognisesRmsNorm) {
  for (const char* inverse : {"%inverse = rsqrt(%padded)", R"(
      %root = sqrt(%padded)
      %one = fill_constant() {shape = [1], dtype = "f32", value = 1}
      %inverse = div(%one, %root))"}) {
    EXPECT_TRUE(FusesInto(kPass,
                          Main(Str(R"(
        %two = constant() {value = dense<f32[]>[2.0]}
        %square = pow(%x, %two)
        %mean = reduce_mean(%square) {axes = [-1], keep_dims = true}
        %padded = scale(%mean) {bias = 0.01}
        )",
                                   inverse, "\n%unit = mul(%x, %inverse)\n", kGainAndBias)),
                          "rms_norm add", 1e-6));
  }
}

TEST(FuseNormTest, LeavesOtherFunctions) {
  EXPECT_TRUE(LeavesAlone(kPass, Main(Standardized(1) + kGainAndBias)));
  EXPECT_TRUE(LeavesAlone(kPass, Main(Standardized(2, "%x") + kGainAndBias)));
}

TEST(FuseNormTest, LeavesOneWhoseInsideIsFetched) {
  for (const char* name : {"mean", "d", "variance", "root"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Standardized() + kGainAndBias + Str("output \"inside\" %", name)))) << name;
  }
}

}  // namespace
}  // namespace tandem
