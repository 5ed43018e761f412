#include <gtest/gtest.h>

#include "plugins/passes/fusion/test_support.h"
#include "tandem/compile.h"

namespace tandem {
namespace {

constexpr char kPass[] = "fuse_elementwise";

std::string Main(const std::string& ops) { return "main {\n%x = input \"x\" : f32[3,5]\n" + ops + "\n}"; }

TEST(FuseElementwiseTest, MakesABodyOfScalars) {
  EXPECT_TRUE(Rewrites(kPass, Main(R"(
      %b = input "b" : f32[5]
      %two = constant() {value = dense<f32[]>[2.0]}
      %s = add(%x, %b)
      %y = div(%s, %two)
      output "y" %y)"),
                       Main(R"(
      %b = input "b" : f32[5]
      %y = fused_elementwise(%x, %b) {body = program {
        main {
          %in0 = input "in0" : f32[]
          %in1 = input "in1" : f32[]
          %2 = add(%in0, %in1)
          %3 = fill_constant() {shape = [], dtype = "f32", value = 2.0}
          %4 = div(%2, %3)
          output "out0" %4
        }
      }}
      output "y" %y)")));
}

TEST(FuseElementwiseTest, KeepsTheBitsOfEveryOpInEveryFloatType) {
  for (const char* dtype : {"f16", "bf16", "f32", "f64"}) {
    std::string ops = Str("%a = input \"a\" : ", dtype, "[7,1,171]\n%b = input \"b\" : ", dtype, "[3,1]\n");
    ops += "%s = add(%a, %b)\n%t = scale(%s) {scale = 0.3, bias = 0.1}\n";
    std::string outputs;
    const auto add = [&](const char* op, const char* operands) {
      ops += Str("%", op, " = ", op, "(", operands, ")\n");
      outputs += Str("output \"", op, "\" %", op, "\n");
    };
    for (const char* op : {"abs", "cos", "erf", "exp", "floor", "gelu", "gelu_erf", "increment", "log", "neg", "relu",
                           "rsqrt", "sigmoid", "silu", "sin", "sqrt", "stop_gradient", "tanh"}) {
      add(op, "%t");
    }
    for (const char* op : {"div", "equal", "fmod", "gelu_erf_grad", "gelu_grad", "less", "less_equal", "maximum",
                           "minimum", "mul", "pow", "sub"}) {
      add(op, "%t, %a");
    }
    add("and", "%less, %less_equal");
    add("or", "%and, %equal");
    add("not", "%or");
    add("select", "%not, %exp, %b");
    EXPECT_TRUE(FusesInto(kPass, Main(ops + outputs), "fused_elementwise")) << dtype;
  }
}

TEST(FuseElementwiseTest, WrapsIntegersAtEachStep) {
  EXPECT_TRUE(FusesInto(kPass, Main(R"(
      %i = cast(%x) {dtype = "i8"}
      %big = scale(%i) {scale = 100, bias = 90}
      %q = div(%big, %i)
      %y = cast(%q) {dtype = "f64"}
      output "y" %y)"),
                        "fused_elementwise"));
}

TEST(FuseElementwiseTest, KeepsWhatIsFetchedOrUsedLater) {
  const std::string text = Main(R"(
      %a = exp(%x)
      %b = neg(%a)
      %c = mul(%b, %a)
      %d = reduce_sum(%b) {axes = [0]}
      output "a" %a
      output "c" %c
      output "d" %d)");
  EXPECT_TRUE(FusesInto(kPass, text, "fused_elementwise reduce_sum"));
  const Module module = AfterPass(kPass, text);
  for (const char* name : {"a", "b", "c"}) EXPECT_TRUE(module.main().Find(name).producer().is("fused_elementwise"));
}

TEST(FuseElementwiseTest, MakesNoCycleThroughAnotherOp) {
  EXPECT_TRUE(FusesInto(kPass, Main(R"(
      %a = neg(%x)
      %e = exp(%a)
      %sum = reduce_sum(%e) {axes = [1], keep_dims = true}
      %p = div(%e, %sum)
      %y = log(%p)
      output "y" %y)"),
                        "fused_elementwise reduce_sum fused_elementwise"));
}

TEST(FuseElementwiseTest, CutsLongChainsAndWideSums) {
  const auto chain = [](int length, bool has_new_operands) {
    std::string ops = "%h0 = neg(%x)\n";
    for (int i = 1; i < length; ++i) {
      if (has_new_operands) ops += Str("%x", i, " = input \"x", i, "\" : f32[5]\n");
      ops += Str("%h", i, " = add(%h", i - 1, ", %x", has_new_operands ? Str(i) : "", ")\n");
    }
    return Main(ops + Str("output \"y\" %h", length - 1));
  };
  EXPECT_TRUE(FusesInto(kPass, chain(256, false), "fused_elementwise"));
  EXPECT_TRUE(FusesInto(kPass, chain(257, false), "fused_elementwise add"));
  EXPECT_TRUE(FusesInto(kPass, chain(40, true), "fused_elementwise fused_elementwise"));
}

TEST(FuseElementwiseTest, LeavesOpsThatDoNotBelongTogether) {
  for (const char* second : {"%y = neg(%a) {stream = 1}", "%y = neg(%a) {device = \"cpu\"}",
                             "%y = neg(%a) {role = \"backward\"}", "%o = opaque(%a)\n%y = neg(%o)", "%y = neg(%x)",
                             "barrier()\n%y = neg(%a)", "%wide = input \"wide\" : f32[2,3,5]\n%y = add(%a, %wide)"}) {
    EXPECT_TRUE(LeavesAlone(kPass, Main(Str("%a = exp(%x)\n", second, "\noutput \"a\" %a\noutput \"y\" %y")), 2))
        << second;
  }
}

// Summing them all at the end would undo what accumulating gradients saves.
TEST(FuseElementwiseTest, DoesNotKeepAddendsAlive) {
  EXPECT_TRUE(LeavesAlone(kPass, Main(R"(
      %a = softmax(%x)
      %b = softmax(%a)
      %sum = add(%a, %b)
      %c = softmax(%x) {axis = 0}
      %y = add(%sum, %c)
      output "y" %y)")));
}

TEST(FuseElementwiseTest, FollowsFuseAllReduce) {
  const Module module = Module::Parse("tandem 1\n" + Main("output \"x\" %x"));
  EXPECT_NO_THROW(Compile(module, {.passes = {"fuse_all_reduce", kPass}}));
  EXPECT_THROW(Compile(module, {.passes = {kPass, "fuse_all_reduce"}}), Error);
}

TEST(FuseElementwiseTest, TheOpRefusesABodyThatDoesNotFit) {
  const auto error = [](const char* body) -> std::string {
    try {
      Module::Parse("tandem 1\n" + Main(Str("%y = fused_elementwise(%x) {body = program { main {\n", body, "\n}}}")));
    } catch (const Error& refusal) {
      return refusal.what();
    }
    return "";
  };
  for (const auto& [body, reason] : std::vector<std::pair<const char*, const char*>>{
           {"", "needs 1 inputs"},
           {"%a = input \"a\" : f32[]", "one output"},
           {"%a = input \"a\" : f64[]\noutput \"a\" %a", "must be f32[]"},
           {"%a = input \"a\" : f32[]\n%b = opaque(%a)\noutput \"b\" %b", "not opaque"}}) {
    EXPECT_NE(error(body).find(reason), std::string::npos) << error(body);
  }
}

}  // namespace
}  // namespace tandem
