// Another tool's rewrites, under --against: edges and thresholds, claims, and variables that are held differently.
#include "absl/strings/str_replace.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

class Rewrites : public ShellTest {
 protected:
  // A semicolon ends a line.
  void WriteModule(const std::string& name, const std::string& text) const {
    Write(name, "tandem 1\n" + absl::StrReplaceAll(text, {{";", "\n"}}) + "\n");
  }

  // Each body computes %y from `inputs`.
  Outcome Check(const std::string& inputs, const std::string& before, const std::string& after,
                const std::string& flags = "") const {
    WriteModule("before.tdm", Str("main {;", inputs, ";", before, "; output \"y\" %y;}"));
    WriteModule("after.tdm", Str("main {;", inputs, ";", after, "; output \"y\" %y;}"));
    return CheckFiles(flags);
  }

  Outcome CheckFiles(const std::string& flags = "") const {
    return Shell("tandem check before.tdm --against after.tdm --seed 1 " + flags);
  }

  static std::string Constant(const char* name, const char* dtype, double value) {
    return Str("%", name, " = fill_constant() {shape = [], dtype = \"", dtype, "\", value = ", value, "}");
  }

  // Momentum on a weight of 6 elements, whose velocity has `rows` elements on each rank.
  static std::string Momentum(const std::string& velocity, int rows, const std::string& reduce,
                              const std::string& gather) {
    return absl::StrReplaceAll(R"(variable "w" : f32[6]; variable "VELOCITY" : f32[ROWS]
startup {
  %w = fill_constant() {shape = [6], dtype = "f32", value = 1.5}; assign "w" %w
  %v = fill_constant() {shape = [ROWS], dtype = "f32", value = 0.0}; assign "VELOCITY" %v
}
main {
  %x = input "x" : f32[6]; %w = read "w"; %v = read "VELOCITY"; %y = mul(%x, %w); output "y" %y
  %g = REDUCE; %kept = scale(%v) {scale = 0.9}; %v.next = add(%kept, %g); assign "VELOCITY" %v.next
  %whole = GATHER; %step = scale(%whole) {scale = 0.01}; %w.next = sub(%w, %step); assign "w" %w.next
})",
                               {{"VELOCITY", velocity}, {"ROWS", Str(rows)}, {"REDUCE", reduce}, {"GATHER", gather}});
  }
};

constexpr const char* kX = R"(%x = input "x" : f32[?,16])";

TEST_F(Rewrites, MeetTheConstantsThatTheyClampTo) {
  const std::string inputs = Str(kX, ";", Constant("top", "f32", 5000), "; %r = relu(%x)");
  EXPECT_THAT(Check(inputs, "%y = minimum(%r, %top)", "%y = opaque(%r)"), Exits(1, "situation: thresholds"));
  EXPECT_THAT(Check(inputs, "%y = minimum(%r, %top)", "%m = minimum(%x, %top); %y = relu(%m)"), Exits(0, "thresholds"));
}

TEST_F(Rewrites, MustKeepWhichSideOfAThresholdHasItsOwnNumber) {
  for (const double threshold : {0.5, 0.3, 0.7}) {
    const std::string inputs = Str(kX, ";", Constant("c", "f32", threshold), "; %n = neg(%x); %e = exp(%n)");
    const std::string before = "%keep = less_equal(%c, %x); %y = select(%keep, %e, %n)";
    EXPECT_THAT(Check(inputs, before, "%keep = less(%c, %x); %y = select(%keep, %e, %n)"),
                Exits(1, "situation: thresholds"))
        << threshold;
    EXPECT_THAT(Check(inputs, before,
                      Constant("one", "f32", 1) +
                          "; %drop = less(%x, %c); %p = exp(%x); %q = div(%one, %p); %y = select(%drop, %n, %q)"),
                Exits(0, "same: "))
        << threshold;
    EXPECT_THAT(
        Check(inputs, before,
              Constant("zero", "f32", 0) + "; %d = sub(%x, %c); %drop = less(%d, %zero); %y = select(%drop, %n, %e)"),
        Exits(0, "same: "))
        << threshold;
  }
}

TEST_F(Rewrites, MeetRowsOfZeros) {
  const std::string inputs =
      Str(kX, "; %a = abs(%x); %n = reduce_sum(%a) {axes = [1], keep_dims = true}; %d = scale(%n) {bias = 1e-12}");
  EXPECT_THAT(Check(inputs, "%y = div(%x, %d)", "%y = div(%x, %n)"), Exits(1, "situation: edges"));
  EXPECT_THAT(Check(inputs, "%y = div(%x, %d)", Constant("one", "f32", 1) + "; %i = div(%one, %d); %y = mul(%x, %i)"),
              Exits(0, "same: "));
}

TEST_F(Rewrites, MeetNegativeBasesOfASquare) {
  const std::string inputs = Str(kX, ";", Constant("two", "f32", 2), "; %p = pow(%x, %two); %r = relu(%x)");
  EXPECT_THAT(Check(inputs, "%y = mul(%p, %r)", "%y = mul(%p, %x)", "--situations large"), Exits(1, "different: "));
  EXPECT_THAT(Check(inputs, "%y = mul(%p, %r)", "%y = mul(%r, %p)"), Exits(0, "same: "));
}

TEST_F(Rewrites, MeetHolesInAMaskThatWasFedWithoutAny) {
  WriteModule("ones.tdm",
              R"(main {; %m = fill_constant() {shape = [2, 16], dtype = "i64", value = 1}; output "mask" %m; })");
  ASSERT_THAT(Shell("tandem run ones.tdm --out ones.npz"), Exits(0));
  const std::string inputs = R"(%mask = input "mask" : i64[2,16]; %m = cast(%mask) {dtype = "f32"}; %x = exp(%m))";
  EXPECT_THAT(Check(inputs, "%y = mul(%x, %m)", "%y = opaque(%x)", "--feed ones.npz"), Exits(1, "masks with holes"));
  EXPECT_THAT(Check(inputs, "%y = mul(%x, %m)", "%y = mul(%m, %x)", "--feed ones.npz"), Exits(0, "same: "));
}

TEST_F(Rewrites, MeetLateValuesOfTheirOwnCounters) {
  const std::string plain = Momentum("v", 6, "opaque(%x)", "opaque(%v.next)");
  const auto counting = [&](const char* late) {
    return absl::StrReplaceAll(
        plain,
        {{"startup {", Str("variable \"k\" : i64[]; startup {;", Constant("k", "i64", 0), "; assign \"k\" %k")},
         {"%whole = opaque(%v.next)",
          Str(R"(%k = read "k"; %k.next = increment(%k) {value = 1.0}; assign "k" %k.next;)",
              Constant("end", "i64", 50), "; %early = less(%k, %end); %whole = select(%early, %v.next, ", late, ")")}});
  };
  WriteModule("before.tdm", plain);
  WriteModule("after.tdm", counting("%v"));
  EXPECT_THAT(CheckFiles(), Exits(1, "situation: thresholds: 'k'"));
  WriteModule("after.tdm", counting("%v.next"));
  EXPECT_THAT(CheckFiles(), Exits(0, "same: "));
}

TEST_F(Rewrites, AThresholdOfZeroGivesAnEmbeddingNoNegativeId) {
  const std::string inputs =
      Str(R"(%ids = input "ids" : i64[64]; %table = input "table" : f32[4]; )",
          R"(%x = input "x" : f32[64]; %rows = embedding(%table, %ids);)", Constant("zero", "i64", 0), ";",
          Constant("top", "f32", 1e6), "; %valid = less_equal(%zero, %ids); %low = minimum(%x, %top)");
  EXPECT_THAT(Check(inputs, "%y = select(%valid, %low, %rows)", "%y = select(%valid, %x, %rows)"),
              Exits(1, "situation: thresholds"));
}

TEST_F(Rewrites, MeetNaNIfTheyAgreeToTheBit) {
  const std::string inputs = Str(kX, R"(; %z = input "z" : f32[?,16])");
  EXPECT_THAT(Check(inputs, "%y = maximum(%x, %z)", "%c = less(%z, %x); %y = select(%c, %x, %z)"),
              Exits(1, "NaN and infinities"));
  EXPECT_THAT(Check(inputs, "%y = maximum(%x, %z)", "%o = opaque(%x); %y = maximum(%o, %z)"), Exits(0, "bit for bit"));
}

TEST_F(Rewrites, MeetTheRangesOfIntegers) {
  const auto through = [](const char* dtype) {
    return Str("%n = cast(%k) {dtype = \"", dtype, R"("}; %y = cast(%n) {dtype = "i32"})");
  };
  const std::string inputs = R"(%k = input "k" : i32[64])";
  EXPECT_THAT(Check(inputs, "%y = opaque(%k)", through("i16")), Exits(1, "situation: edges: integers"));
  EXPECT_THAT(Check(inputs, "%y = opaque(%k)", through("i64")), Exits(0, "same: "));
}

TEST_F(Rewrites, MeetOtherSizesOfFreeDimensions) {
  const std::string inputs = R"(%x = input "x" : f32[?,?])";
  const std::string cut = "%c = slice(%x) {axis = 1, start = 0, stop = 8}; ";
  const std::string sum = "%y = reduce_sum(%c) {axes = [1]}";
  EXPECT_THAT(Check(inputs, cut + sum, "%c = opaque(%x); " + sum), Exits(1, "situation: sizes"));
  EXPECT_THAT(Check(inputs, cut + sum, cut + "%o = opaque(%c); %y = reduce_sum(%o) {axes = [1]}"), Exits(0, "above 8"));
}

TEST_F(Rewrites, MayFlipNearTiesAlone) {
  const std::string inputs = R"(%x = input "x" : f16[4096]; %z = input "z" : f16[4096])";
  const std::string before = "%a = scale(%x) {scale = 0.3}; %b = scale(%a) {scale = 3.3}; %y = less(%b, %z)";
  EXPECT_THAT(Check(inputs, before, "%b = scale(%x) {scale = 0.99}; %y = less(%b, %z)"), Exits(0, "within rounding"));
  EXPECT_THAT(Check(inputs, before, "%b = scale(%x) {scale = 0.9}; %y = less(%b, %z)"), Exits(1, "different: "));
}

TEST_F(Rewrites, MustDeclareALowerPrecision) {
  const std::string narrow = R"(%h = cast(%x) {dtype = "bf16"}; %t = tanh(%h); %y = cast(%t) {dtype = "f32"})";
  EXPECT_THAT(Check(kX, "%y = tanh(%x)", narrow), Exits(1, "--numerics lowers-precision"));
  EXPECT_THAT(CheckFiles("--numerics lowers-precision"), Exits(0, "same: "));
}

TEST_F(Rewrites, NameABranchThatNeverWentBothWays) {
  const std::string clamp = Constant("low", "f32", -3) + "; %t = tanh(%x); %y = maximum(%t, %low)";
  EXPECT_THAT(Check(kX, clamp, "%y = tanh(%x)", "--json result.json"), Exits(0, "not covered: ", "maximum"));
  const Attrs result = Json("result.json").AsDict();
  EXPECT_EQ(result.get<std::vector<std::string>>("one_sided").size(), 1);
  EXPECT_THAT(result.get<std::vector<std::string>>("covered"), ::testing::IsSupersetOf({"given", "large", "edges"}));
}

TEST_F(Rewrites, AreUntestedIfIdenticalAndFailIfInvalid) {
  EXPECT_THAT(Check(kX, "%y = tanh(%x)", "%y = tanh(%x)"), Exits(3, "untested: ", "identical"));
  EXPECT_THAT(Check(kX, "%y = tanh(%x)", "%y = matmul(%x, %x) : f32[3]"), Exits(1, "failed: "));
}

TEST_F(Rewrites, HaveTheirShardsRebuilt) {
  const auto split = [](const char* reduction) {
    return Momentum("v", 3, Str("reduce_scatter(%x) {axis = 0, reduction = \"", reduction, "\"}"),
                    "all_gather(%v.next) {axis = 0}");
  };
  WriteModule("before.tdm", Momentum("v", 6, "all_reduce(%x)", "opaque(%v.next)"));
  WriteModule("after.tdm", split("sum"));
  EXPECT_THAT(CheckFiles("--ranks 2"), Exits(0, "same: ", "2 variables"));
  WriteModule("after.tdm", split("mean"));
  EXPECT_THAT(CheckFiles("--ranks 2"), Exits(1, "different: the variable"));
}

TEST_F(Rewrites, AreNeverTheSameWhileAVariableHasNoPartner) {
  WriteModule("before.tdm", Momentum("v", 6, "all_reduce(%x)", "opaque(%v.next)"));
  WriteModule("after.tdm", Momentum("renamed", 6, "all_reduce(%x)", "opaque(%v.next)"));
  EXPECT_THAT(CheckFiles("--ranks 2"), Exits(3, "untested: the model's 'v' can be matched with no variable"));
}

TEST_F(Rewrites, GiveTheNumberOfRanksByTheirFiles) {
  WriteModule("before.tdm", Momentum("v", 6, "all_reduce(%x)", "opaque(%v.next)"));
  for (const char* name : {"after.0.tdm", "after.1.tdm", "after.2.tdm"}) {
    WriteModule(name, Momentum("v", 2, "reduce_scatter(%x) {axis = 0}", "all_gather(%v.next) {axis = 0}"));
  }
  EXPECT_THAT(Shell("tandem check before.tdm --against 'after.{rank}.tdm'"), Exits(0, "same: ", "on 3 ranks"));
}

// Kernels are judged by themselves only where a program has such a value.
constexpr const char* kNarrowOutput = R"(; %n = cast(%x) {dtype = "bf16"}; output "n" %n)";

TEST_F(Rewrites, AKernelIsJudgedThoughTheOtherSideHasItWithAnotherWordForAnAttribute) {
  const auto rounding = [](const char* towards) {
    return Str("%y = hidden.round(%x) {gain = 1.0, towards = \"", towards, "\"}");
  };
  EXPECT_THAT(Check(Str("%x = input \"x\" : f32[4096]", kNarrowOutput), rounding("nearest"), rounding("zero"),
                    "--situations given --shrink 0 --plugin $ROOT/testing/situations/hidden_faults.so"),
              Exits(1, "the kernel of hidden.round"));
}

TEST_F(Rewrites, AKernelOfSeveralResultsIsJudgedWhateverItsOperandsAreCalled) {
  EXPECT_THAT(
      Check(Str("%x = input \"x\" : f32[1,4,2,8]; %1 = tanh(%x)", kNarrowOutput), "%y, %l = attention(%1, %1, %x)",
            "%q = scale(%1) {scale = 0.3}; %y, %l = attention(%q, %1, %x) {scale = 1.1785113019775793}",
            "--situations given"),
      Exits(0, "same: "));
}

}  // namespace
}  // namespace tandem::cli
