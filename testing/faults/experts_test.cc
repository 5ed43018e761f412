// Verdicts on mixtures of experts, whose routing jumps where two scores tie.
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

class ExpertsTest : public ShellTest {
 protected:
  // Each token's scores are its `level` plus `spread` times another number, so that they are that near to each other.
  // `sum` computes them from %level, %a and %b.
  void WriteLayer(const std::string& name, const std::string& spread, const std::string& sum) const {
    Write(name, Str(R"(tandem 2
      main {
        %x = input "x" : f32[2,64,8]
        %w = input "w" : f32[4,8,8]
        %level = input "level" : f32[2,64,1]
        %u = input "u" : f32[2,64,4]
        %v = input "v" : f32[2,64,4]
        %a = scale(%u) {scale = )",
                    spread, "}\n%b = scale(%v) {scale = ", spread, "}\n", sum, R"(
        %best, %choices = top_k(%scores) {k = 2}
        %slots, %counts = route(%choices) {experts = 4}
        %rows = dispatch(%x, %slots)
        %products = grouped_matmul(%rows, %w, %counts)
        %y = combine(%products, %slots, %best)
        output "y" %y
      })"));
  }
};

TEST_F(ExpertsTest, SplitExpertsAgreeWithTheUnshardedModel) {
  EXPECT_THAT(Shell("tandem check llama:experts=4,top_k=2 --mesh dp=2,ep=2 --seed 1"), Exits(0, "same: "));
}

TEST_F(ExpertsTest, RoundingMayBreakNearTiesEitherWay) {
  WriteLayer("left.tdm", "1e-6", "%t = add(%level, %a)\n%scores = add(%t, %b)");
  WriteLayer("right.tdm", "1e-6", "%t = add(%a, %b)\n%scores = add(%level, %t)");
  const std::string check = "tandem check left.tdm --against right.tdm --seed 1";
  EXPECT_THAT(Shell(check + " --rtol 0.01 --atol 0.01"), Exits(1, "different: 'y'")) << "no tie was broken";
  EXPECT_THAT(Shell(check), Exits(0, "same: "));
}

TEST_F(ExpertsTest, NearTiesHideNoOtherFault) {
  WriteLayer("left.tdm", "1e-6", "%t = add(%level, %a)\n%scores = add(%t, %b)");
  WriteLayer("wrong.tdm", "1e-6", "%t = add(%a, %b)\n%s = add(%level, %t)\n%scores = scale(%s) {scale = 1.001}");
  EXPECT_THAT(Shell("tandem check left.tdm --against wrong.tdm --seed 1 --situations given"),
              Exits(1, "different: 'y'"));
}

TEST_F(ExpertsTest, MixedPrecisionMayChooseOtherExpertsButHidesNoWrongChoice) {
  const std::string check =
      "tandem check llama:experts=4,layers=1,width=16,vocabulary=32 --seed 1 --shrink 0 --pass amp $FAULTS";
  EXPECT_THAT(Shell(check + " --pass faults.router_kernel:sound=true"), Exits(0, "same: "));
  EXPECT_THAT(Shell(check + " --pass faults.router_kernel"), Exits(1, "different: ", "pass: faults.router_kernel"));
}

}  // namespace
}  // namespace tandem::cli
