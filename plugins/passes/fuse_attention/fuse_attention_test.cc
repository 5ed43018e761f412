#include <gtest/gtest.h>

#include <algorithm>

#include "plugins/passes/fusion/test_support.h"
#include "tandem/executor.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_attention";
constexpr double kRounding = 1e-5;

// The parts of a spelling, each of which defines one value from the earlier ones.
struct Spelling {
  std::string products = R"(
      %kt = transpose(%k) {permutation = [0, 2, 3, 1]}
      %raw = matmul(%qh, %kt) {batch_dims = 2}
      %s = scale(%raw) {scale = 0.4})";
  std::string weights = "%w = softmax(%s)";
  std::string more = "";

  // With the gradients of q, k and v.
  std::string Text() const {
    return Str(R"(main {
      %q = input "q" : f32[2,3,2,4]
      %k = input "k" : f32[2,3,2,4]
      %v = input "v" : f32[2,3,2,5]
      %qh = transpose(%q) {permutation = [0, 2, 1, 3]}
      %vh = transpose(%v) {permutation = [0, 2, 1, 3]}
      )",
               products, "\n", weights, R"(
      %o = matmul(%w, %vh) {batch_dims = 2}
      %y = transpose(%o) {permutation = [0, 2, 1, 3]}
      %waves = sin(%y)
      %loss = reduce_sum(%waves) {axes = [0, 1, 2, 3]}
      %dq, %dk, %dv = gradient(%loss, %q, %k, %v)
      output "y" %y
      output "dq" %dq
      output "dk" %dk
      output "dv" %dv
      )",
               more, "\n}");
  }
};

testing::AssertionResult Fuses(const Spelling& spelling, const std::string& before = "",
                               const std::string& after = "") {
  return FusesInto(kPass, spelling.Text(), before + "attention sin reduce_sum gradient" + after, kRounding);
}

Attrs FusedAttributes(const Spelling& spelling) {
  const Module module = AfterPass(kPass, spelling.Text());
  return module.main().Find("y").producer().attrs();
}

constexpr char kMasked[] = "\n%masked = add(%s, %mask)\n%w = softmax(%masked) {axis = 3}";
constexpr char kMinusInfinity[] = "%never = constant() {value = dense<f32[]>[-inf]}\n";

TEST(FuseAttentionTest, TakesAScaleOnTheScores) {
  EXPECT_TRUE(Fuses({}));
  EXPECT_EQ(FusedAttributes({}).get<double>("scale"), 0.4);
  EXPECT_TRUE(Fuses({.products = R"(
      %kh = transpose(%k) {permutation = [0, 2, 1, 3]}
      %raw = matmul(%qh, %kh) {batch_dims = 2, transpose_b = true}
      %root = constant() {value = dense<f32[]>[2.0]}
      %s = div(%raw, %root))"}));
}

TEST(FuseAttentionTest, TakesPyTorchsScaleOnQueriesAndKeys) {
  EXPECT_TRUE(Fuses({.products = R"(
      %kh = transpose(%k) {permutation = [0, 2, 1, 3]}
      %flat = reshape(%kh) {shape = [-1, 3, 4]}
      %swapped = transpose(%flat) {permutation = [0, 2, 1]}
      %kt = reshape(%swapped) {shape = [2, 2, 4, 3]}
      %root = constant() {value = dense<f32[1]>[0.7]}
      %qs = mul(%qh, %root)
      %ks = mul(%kt, %root)
      %s = matmul(%qs, %ks) {batch_dims = 2})"}));
}

TEST(FuseAttentionTest, TakesAnAdditiveMask) {
  EXPECT_TRUE(Fuses({.weights = Str("%mask = input \"mask\" : f32[2,1,1,3]", kMasked)}));
  EXPECT_TRUE(Fuses({.weights = Str("%mask = input \"mask\" : f32[2,3,3]", kMasked),
                     .more = "%dmask = gradient(%loss, %mask)\noutput \"dmask\" %dmask"},
                    "unsqueeze ", " gradient"));
}

// The log-sum-exp of such a row is the mask's own number, and says nothing of the weights.
TEST(FuseAttentionTest, KeepsTheGradientOfARowThatIsAllPadding) {
  EXPECT_TRUE(Fuses({.weights = Str("%mask = constant() {value = dense<f32[2,1,1,3]>",
                                    "[0.0, 0.0, -3.4e38, -3.4e38, -3.4e38, -3.4e38]}", kMasked)},
                    "constant "));
}

TEST(FuseAttentionTest, TakesASelect) {
  const std::string condition = Str("%c = input \"c\" : bool[2,1,3,3]\n", kMinusInfinity);
  EXPECT_TRUE(Fuses({.weights = condition + "%m = select(%c, %s, %never)\n%w = softmax(%m)"},
                    "fill_constant fill_constant select "));
  EXPECT_TRUE(Fuses({.weights = condition + "%n = not(%c)\n%m = select(%n, %never, %s)\n%w = softmax(%m)"},
                    "not fill_constant fill_constant select "));
}

TEST(FuseAttentionTest, ANanBehindASelectStaysHidden) {
  const Module module = AfterPass(kPass, Str(R"(main {
      %q = constant() {value = dense<f32[1,1]>[1.0]}
      %k = constant() {value = dense<f32[3,1]>[2.0, nan, inf]}
      %v = constant() {value = dense<f32[3,1]>[5.0, 6.0, 7.0]}
      %c = constant() {value = dense<bool[1,3]>[true, false, false]}
      %s = matmul(%q, %k) {transpose_b = true}
      )",
                                             kMinusInfinity, R"(
      %m = select(%c, %s, %never)
      %w = softmax(%m)
      %y = matmul(%w, %v)
      output "y" %y })"));
  ASSERT_EQ(std::ranges::count(OpNames(module.main()), "attention"), 1);
  EXPECT_EQ(Executor().Run(module.main()).get<Tensor>("y").at(0), 5);
}

TEST(FuseAttentionTest, TurnsTrianglesIntoCausal) {
  for (const std::string& weights :
       {Str("%mask = constant() {value = dense<f32[3,3]>[0.0, -inf, -inf, 0.0, 0.0, -inf, 0.0, 0.0, 0.0]}", kMasked),
        Str(kMinusInfinity, R"(
            %query = iota() {shape = [3, 3], dtype = "i64", axis = 0}
            %key = iota() {shape = [3, 3], dtype = "i64", axis = 1}
            %later = less(%query, %key)
            %m = select(%later, %never, %s)
            %w = softmax(%m))")}) {
    EXPECT_TRUE(Fuses({.weights = weights}));
    EXPECT_TRUE(FusedAttributes({.weights = weights}).get<bool>("causal"));
  }
  const Spelling window{
      .weights =
          Str("%mask = constant() {value = dense<f32[1,1,3,3]>[0.0, -inf, -inf, 0.0, 0.0, -inf, -inf, 0.0, 0.0]}",
              kMasked)};
  EXPECT_TRUE(Fuses(window, "constant "));
  EXPECT_FALSE(FusedAttributes(window).get<bool>("causal"));
}

TEST(FuseAttentionTest, TakesPyTorchsGuardForRowsThatSeeNothing) {
  EXPECT_TRUE(FusesInto(
      kPass, R"(main {
      %x = input "x" : f32[3,2,4]
      %mask = constant() {value = dense<f32[3,1,2]>[0.0, -inf, -inf, -inf, 0.0, 0.0]}
      %s = matmul(%x, %x) {batch_dims = 1, transpose_b = true}
      %m = add(%mask, %s)
      %p = softmax(%m)
      %is_number = equal(%p, %p)
      %is_nan = not(%is_number)
      %zero = constant() {value = dense<f32[1]>[0.0]}
      %w = select(%is_nan, %zero, %p)
      %y = matmul(%w, %x) {batch_dims = 1}
      output "y" %y
    })",
      "constant unsqueeze transpose unsqueeze transpose unsqueeze transpose unsqueeze attention squeeze", kRounding));
}

TEST(FuseAttentionTest, TakesMatricesAndMixedPrecision) {
  const Module module = AfterPass(kPass, R"(main {
      %x = input "x" : bf16[3,4]
      %s = matmul(%x, %x) {transpose_b = true}
      %wide = cast(%s) {dtype = "f32"}
      %p = softmax(%wide)
      %w = cast(%p) {dtype = "bf16"}
      %y = matmul(%w, %x)
      output "y" %y
    })");
  const std::vector<std::string> names = OpNames(module.main());
  EXPECT_EQ(std::ranges::count(names, "attention"), 1);
  EXPECT_EQ(std::ranges::count(names, "matmul"), 0);
  EXPECT_EQ(ToString(module.main().Find("y").type()), "bf16[3,4]");
}

// As f16, a v of 1e5 would be infinite.
TEST(FuseAttentionTest, LeavesASoftmaxWhoseTypeCannotHoldTheOperands) {
  EXPECT_TRUE(LeavesAlone(kPass, R"(main {
      %x = input "x" : f32[3,4]
      %s = matmul(%x, %x) {transpose_b = true}
      %narrow = cast(%s) {dtype = "f16"}
      %p = softmax(%narrow)
      %w = cast(%p) {dtype = "f32"}
      %y = matmul(%w, %x)
      output "y" %y
    })"));
}

TEST(FuseAttentionTest, LeavesOneWhoseInsideIsFetched) {
  for (const char* name : {"raw", "s", "w"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Spelling{.more = Str("output \"inside\" %", name)}.Text())) << name;
  }
}

TEST(FuseAttentionTest, LeavesOtherFunctions) {
  for (const char* weights :
       {"%w = softmax(%s) {axis = 2}", "%w = sigmoid(%s)", "%n = scale(%s) {scale = -1.0}\n%w = softmax(%n)",
        "%t = tanh(%s)\n%w = softmax(%t)", "%p = softmax(%s)\n%w = scale(%p) {scale = 2.0}",
        R"(%mask = input "mask" : f32[3]
           %m = add(%s, %mask)
           %n = scale(%m) {scale = 2.0}
           %w = softmax(%n))",
        R"(%c = input "c" : bool[3]
           %low = constant() {value = dense<f32[]>[-5.0]}
           %m = select(%c, %s, %low)
           %w = softmax(%m))"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Spelling{.weights = weights}.Text())) << weights;
  }
}

}  // namespace
}  // namespace tandem
