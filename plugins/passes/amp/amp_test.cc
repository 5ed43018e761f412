#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

std::string Main(const std::string& body, const std::string& dtype = "f32") {
  return Str("variable \"w\" : ", dtype, "[2,2] {trainable = true}\nmain {\n%x = input \"x\" : ", dtype,
             "[2,2]\n%w = read \"w\"\n", body, "\n}");
}

TEST(Amp, NarrowsProductsAndWhatFollowsThemAndCastsEachValueOnce) {
  EXPECT_TRUE(Rewrites("amp", Main(R"(
    %h = matmul(%x, %w)
    %biased = add(%h, %w)
    %a = gelu(%biased)
    %k = matmul(%a, %w) {transpose_b = true}
    %residual = add(%x, %k)
    %y = exp(%residual)
    output "y" %y)"),
                       Main(R"(
    %x16 = cast(%x) {dtype = "bf16"}
    %w16 = cast(%w) {dtype = "bf16"}
    %h = matmul(%x16, %w16)
    %biased = add(%h, %w16)
    %a = gelu(%biased)
    %k16 = matmul(%a, %w16) {transpose_b = true}
    %k = cast(%k16) {dtype = "f32"}
    %residual = add(%x, %k)
    %y = exp(%residual)
    output "y" %y)")));
}

TEST(Amp, KeepsAValueWhoseGradientIsWantedOnThePathToTheLoss) {
  const Module module = AfterPass("amp", Main(R"(
    %h = matmul(%x, %w)
    %k = matmul(%h, %w)
    %loss = reduce_sum(%k) {axes = [0, 1]}
    %dh = gradient(%loss, %h))"));
  const Op second = module.main().Find("k").producer().operand(0).producer();
  EXPECT_EQ(second.operand(0).producer().operand(0), module.main().Find("h"));
  EXPECT_EQ(module.main().Find("h").dtype(), DType::kF32);
}

TEST(Amp, RoundsNoWeightThatIsAssignedAndNoBufferThatIsAdded) {
  const Module module = AfterPass("amp", "variable \"mask\" : f32[2,2]\n" + Main(R"(
    %h = matmul(%x, %x)
    %mask = read "mask"
    %masked = add(%h, %mask)
    output "masked" %masked
    %next = add(%w, %h)
    assign "w" %next)"));
  EXPECT_TRUE(module.main().Find("masked").producer().is("add"));
  EXPECT_TRUE(module.main().Find("next").producer().is("add"));
}

TEST(Amp, HasAProductTransposeItsWeight) {
  EXPECT_TRUE(
      Rewrites("amp", Main("%t = transpose(%w) {permutation = [1, 0]}\n%y = matmul(%x, %t)\noutput \"y\" %y"), Main(R"(
    %x16 = cast(%x) {dtype = "bf16"}
    %w16 = cast(%w) {dtype = "bf16"}
    %y16 = matmul(%x16, %w16) {transpose_b = true}
    %y = cast(%y16) {dtype = "f32"}
    output "y" %y)")));
}

TEST(Amp, TakesASquareInF32) {
  const Module module = AfterPass("amp", Main("%h = matmul(%x, %w)\n%square = mul(%h, %h)\noutput \"y\" %square"));
  EXPECT_TRUE(module.main().Find("square").producer().is("mul"));
}

TEST(Amp, NarrowsAttentionIfAskedButNotItsMaskOrLogSumExp) {
  const std::string attention =
      "%q = reshape(%x) {shape = [1, 2, 1, 2]}\n%mask = reshape(%x) {shape = [1, 1, 2, 2]}\n"
      "%y, %lse = attention(%q, %q, %q, %mask)\n";
  const Module module = AfterPass("amp:attention=true", Main(attention + "output \"y\" %y"));
  EXPECT_EQ(module.main().Find("y").producer().operand(0).dtype(), DType::kBF16);
  EXPECT_TRUE(LeavesAlone("amp", Main(attention)));
  const Op narrow = module.main().Find("lse").producer();
  EXPECT_EQ(narrow.operand(3), module.main().Find("mask"));
  EXPECT_EQ(narrow.result(1).dtype(), DType::kF32);
}

TEST(Amp, KeepsSixteenBitsThroughViewsAndIntoTheLoss) {
  const std::string labels = "%labels = input \"labels\" : i64[2]\n";
  EXPECT_TRUE(Rewrites("amp", Main(labels + R"(
    %h = matmul(%x, %w)
    %a, %b = split(%h) {axis = 1, sizes = [1, 1]}
    %logits = concat(%b, %a) {axis = 1}
    %loss, %lse = cross_entropy(%logits, %labels)
    %mixed = concat(%a, %x) {axis = 1})"),
                       Main(labels + R"(
    %x16 = cast(%x) {dtype = "bf16"}
    %w16 = cast(%w) {dtype = "bf16"}
    %h = matmul(%x16, %w16)
    %a16, %b = split(%h) {axis = 1, sizes = [1, 1]}
    %a = cast(%a16) {dtype = "f32"}
    %logits = concat(%b, %a16) {axis = 1}
    %loss, %lse = cross_entropy(%logits, %labels) {dtype = "f32"}
    %mixed = concat(%a, %x) {axis = 1})")));
}

std::vector<std::string> VariablesAfter(const std::string& pass, const std::string& body) {
  const Module module = AfterPass(pass, Main(body));
  std::vector<std::string> names;
  for (const Value variable : module.variables()) names.push_back(variable.name());
  return names;
}

TEST(Amp, ScalesTheLossOnlyToTrainInFloat16) {
  const std::string inference = "%h = matmul(%x, %w)\n%loss = reduce_sum(%h) {axes = [0, 1]}\n";
  const std::string training = inference + "%g = gradient(%loss, %w)\n%next = sub(%w, %g)\nassign \"w\" %next";
  EXPECT_THAT(VariablesAfter("amp:dtype=float16", training),
              ElementsAre("w", "amp.loss_scale", "amp.good_steps", "amp.skipped_steps"));
  EXPECT_THAT(VariablesAfter("amp:dtype=float16", inference), ElementsAre("w"));
  EXPECT_THAT(VariablesAfter("amp:dtype=bfloat16", training), ElementsAre("w"));

  const Module module = AfterPass("amp:dtype=f16", Main(training));
  EXPECT_TRUE(module.main().Find("g").producer().is("div"));
  EXPECT_TRUE(module.main().Find("next").producer().is("select"));
}

TEST(Amp, LeavesOtherTypesUpdatesAndProgramsWithNoProduct) {
  EXPECT_TRUE(LeavesAlone("amp", Main("%h = matmul(%x, %w)", "f64")));
  EXPECT_TRUE(LeavesAlone("amp", Main("%h = matmul(%x, %w)", "f16")));
  EXPECT_TRUE(LeavesAlone("amp", Main("%h = matmul(%x, %w) {role = \"update\"}")));
  EXPECT_TRUE(LeavesAlone("amp:dtype=f16", Main(R"(
    %h = mul(%x, %w)
    %loss = reduce_sum(%h) {axes = [0, 1]}
    %g = gradient(%loss, %w))")));
}

TEST(Amp, RefusesBadOptions) {
  const auto with = [](const char* options) { return [=] { AfterPass(Str("amp:", options), Main("")); }; };
  EXPECT_THAT(with("dtype=int8"), FailsWith(Code::kInvalidArgument, "bfloat16 or float16"));
  EXPECT_THAT(with("init_scale=0"), FailsWith(Code::kInvalidArgument, "init_scale"));
  EXPECT_THAT(with("growth_interval=0"), FailsWith(Code::kInvalidArgument, "growth_interval"));
}

}  // namespace
}  // namespace tandem
