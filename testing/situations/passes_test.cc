// Each kind of fault that needs a situation or a close bound is caught with default settings, and its sound twin is
// not.
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kCheck = "tandem check --plugin $ROOT/testing/situations/hidden_faults.so --seed 1 --shrink 0 ";
constexpr const char* kSmallGpt = "gpt:layers=1,width=16,heads=2,sequence=8,batch=2";

struct Hidden {
  std::string pass;
  std::string flags;
  // A part of the verdict on the wrong pass, which says what caught it.
  std::string caught_by;
};

void PrintTo(const Hidden& hidden, std::ostream* out) { *out << hidden.pass; }

class HiddenFault : public ShellTest, public ::testing::WithParamInterface<Hidden> {};

TEST_P(HiddenFault, IsCaughtAndItsSoundTwinIsNot) {
  const auto& [pass, flags, caught_by] = GetParam();
  const std::string command = Str(kCheck, flags, " --pass hidden.", pass);
  EXPECT_THAT(Shell(command + " --expect different"), Exits(0, "pass: hidden." + pass, caught_by));
  EXPECT_THAT(Shell(command + ":sound=true"), Exits(0, "same: ", "situations: given, aged, large, edges"));
}

INSTANTIATE_TEST_SUITE_P(Kinds, HiddenFault,
                         ::testing::ValuesIn(std::vector<Hidden>{
                             {"drop_bias", Str(kSmallGpt, ",train=false"), "situation: aged"},
                             {"cap_step", "mlp", "situation: aged"},
                             {"rest_at_one_step", "mlp --ranks 2", "situation: thresholds: steps"},
                             {"spell_softmax", Str(kSmallGpt, ",plain_ops=true"), "situation: large"},
                             {"spell_variance", kSmallGpt, "situation: large"},
                             {"ids_in_8_bits", kSmallGpt, "situation: sizes: odd sizes"},
                             {"ids_in_16_bits", kSmallGpt, "situation: sizes: a vocabulary"},
                             {"tile_gelu", "mlp", "situation: sizes: odd sizes"},
                             {"sum_as_mean", "mlp --ranks 2", "on 3 ranks"},
                             {"chunk_rotary", "llama:layers=1,width=32,sequence=8,batch=2",
                              "situation: sizes: a sequence"},
                             {"freeze_gain", Str(kSmallGpt, " --optimizer sgd"), "the bound 'optimizer'"},
                             {"scale_by_third", "mlp --ranks 2", "the bound 'meaning'"},
                             {"sum_in_float16", "mlp --ranks 2", "large: weights"},
                             {"overflow_later", "mlp --ranks 2 --pass amp:dtype=float16", "at step 1"},
                             {"quantise", "mlp --ranks 2", "the bound 'approximation'"},
                             {"round_adams_input", "mlp", "the bound 'optimizer'"},
                             {"kernel_gain", "mlp --ranks 2", "the kernel of hidden.round"},
                             {"kernel_bias", "mlp --ranks 2", "the bound 'kernel slope'"}}),
                         [](const auto& info) { return info.param.pass; });

using Situations = ShellTest;

TEST_F(Situations, CanBeChosen) {
  const std::string command = Str(kCheck, "mlp --pass hidden.cap_step --situations ");
  EXPECT_THAT(Shell(command + "given"), Exits(0, "same: "));
  EXPECT_THAT(Shell(command + "aged"), Exits(1, "situation: aged"));
  EXPECT_THAT(Shell(command + "old"), Exits(2, "'old'", "aged"));
  EXPECT_THAT(Shell(command + "aged --rtol 1e-3"), Exits(2, "--situations is for the measured rule"));
}

TEST_F(Situations, AreLeftOutByTheFixedRule) {
  const Outcome outcome = Shell(Str(kCheck, "mlp --pass hidden.cap_step --rtol 1e-5"));
  EXPECT_THAT(outcome, Exits(0, "same: "));
  EXPECT_THAT(outcome.output, Not(HasSubstr("situations:")));
}

TEST_F(Situations, ReplayFromTheFolderOfTheirFault) {
  for (const char* flags : {"--pass hidden.cap_step", "--ranks 2 --pass hidden.sum_as_mean"}) {
    ASSERT_THAT(Shell(Str(kCheck, "mlp --json result.json ", flags)), Exits(1, "situation: "));
    const Attrs result = Json("result.json").AsDict();
    EXPECT_NE(result.get<std::string>("situation"), "");
    const auto folder = result.get<Attrs>("reproduction").get<std::string>("folder");
    EXPECT_THAT(Shell("tandem replay " + folder), Exits(1, "different: ", "pass: hidden."));
  }
}

TEST_F(Situations, BlameTheOpThatThePassChanged) {
  EXPECT_THAT(Shell(Str(kCheck, "mlp --pass hidden.cap_step")), Exits(1, "from minimum"));
}

TEST_F(Situations, TakeTheClaimFromTheCommandLine) {
  const std::string command =
      Str(kCheck, "mlp --ranks 2 --situations given --pass hidden.quantise:sound=true --numerics ");
  EXPECT_THAT(Shell(command + "reassociates"), Exits(1, "different: "));
  EXPECT_THAT(Shell(command + "approximates=1e-5"), Exits(1, "the bound 'approximation'"));
  EXPECT_THAT(Shell(command + "approximates=0.01"), Exits(0, "same: "));
  EXPECT_THAT(Shell(command + "approximates"), Exits(2, "approximates=E"));
}

TEST_F(Situations, AreThoseOfFuzzingToo) {
  const std::string command =
      "tandem fuzz mlp --plugin $ROOT/testing/situations/hidden_faults.so --seed 1 --cases 3 --shrink 0 --pass "
      "hidden.cap_step";
  EXPECT_THAT(Shell(command), Exits(1, "situation: aged"));
  EXPECT_THAT(Shell(command + ":sound=true"), Exits(0, "same: "));
}

// The partial sum over tp reaches the weight's gradient through several linear ops.
TEST_F(Situations, ShardOptimizerDoesNotClaimToBeExactIfItSplitsASumOverTwoAxes) {
  Write("model.tdm", R"(tandem 1
mesh @grid = [0, 1, 2, 3] as dp=2, tp=2
variable "gain" : f32[32] {trainable = true}
startup {
  %gain = fill_constant() {shape = [32], dtype = "f32", value = 0.7}
  assign "gain" %gain
}
main {
  %x = input "x" {shard = @grid[dp, tp, _, _]} : f32[2,2,4,32]
  %phase = input "phase" {shard = @grid[_, _]} : f32[4,32]
  %gain = read "gain"
  %angle = mul(%phase, %gain)
  %wave = sin(%angle)
  %y = mul(%x, %wave)
  %square = mul(%y, %y)
  %loss = reduce_sum(%square) {axes = [0, 1, 2, 3]}
  output "loss" %loss
})");
  EXPECT_THAT(Shell(Str(kCheck, "model.tdm --train loss --pass shard_optimizer:stage=2")),
              Exits(0, "same: ", "measured rule"));
}

}  // namespace
}  // namespace tandem::cli
