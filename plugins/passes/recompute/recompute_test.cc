#include <gmock/gmock.h>

#include "tandem/compile.h"
#include "testing/support/ir_test.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::Contains;

constexpr const char* kChain = R"(main {
  %x = input "x" : f32[4]
  %a = exp(%x)
  %b = neg(%a)
  %c = sin(%b)
  %d = sin(%c)
  %dd = mul(%d, %c) {role = "backward"}
  %db = mul(%dd, %b) {role = "backward"}
  %da = mul(%db, %a) {role = "backward"}
  output "da" %da
})";

TEST(Recompute, RepeatsWhatDoesNotCrossACutOnceAndOnlyWhenItIsNeeded) {
  EXPECT_TRUE(Rewrites("recompute:checkpoints=c", kChain, R"(main {
    %x = input "x" : f32[4]
    %a = exp(%x)
    %b = neg(%a)
    %c = sin(%b)
    %d = sin(%c)
    %dd = mul(%d, %c) {role = "backward"}
    %x2 = opaque(%x) {role = "backward", forward = "a"}
    %a2 = exp(%x2) {role = "backward", forward = "a"}
    %b2 = neg(%a2) {role = "backward", forward = "b"}
    %db = mul(%dd, %b2) {role = "backward"}
    %da = mul(%db, %a2) {role = "backward"}
    output "da" %da
  })"));
}

TEST(Recompute, ChoosesItsOwnCuts) {
  EXPECT_TRUE(KeepsResults("recompute", kChain, {{"x", Tensor::Of<float>({4}, {-1, 0, 0.5, 2})}}));
}

TEST(Recompute, SurvivesCse) {
  const Module module = Module::Parse(Str("tandem 1\n", kChain));
  EXPECT_THAT(OpNames(Compile(module, {.passes = {"recompute:checkpoints=c", "cse"}}).module.main()),
              Contains("exp").Times(2));
}

TEST(Recompute, LeavesCheckpointsTheLastSegmentCommunicationAndInference) {
  EXPECT_TRUE(LeavesAlone("recompute:checkpoints=a+b", kChain));
  EXPECT_TRUE(LeavesAlone("recompute:segments=1", kChain));
  EXPECT_TRUE(LeavesAlone("recompute:checkpoints=b", R"(main {
    %x = input "x" : f32[4]
    %a = all_reduce(%x)
    %b = neg(%a)
    %c = neg(%b)
    %da = mul(%c, %a) {role = "backward"}
  })",
                          2));
  EXPECT_TRUE(LeavesAlone("recompute", R"(main {
    %x = input "x" : f32[4]
    %a = exp(%x)
    %b = exp(%a)
    output "b" %b
  })"));
}

TEST(Recompute, RefusesBadOptions) {
  const auto with = [](const char* options) { return [=] { AfterPass(Str("recompute:", options), kChain); }; };
  EXPECT_THAT(with("checkpoints=a+nothing"), FailsWith(Code::kInvalidArgument, "unknown checkpoint 'nothing'"));
  EXPECT_THAT(with("checkpoints=db"), FailsWith(Code::kInvalidArgument, "forward program"));
  EXPECT_THAT(with("segments=-1"), FailsWith(Code::kInvalidArgument, "negative"));
  EXPECT_THAT(with("segments=2,checkpoints=a"), FailsWith(Code::kInvalidArgument, "not both"));
}

}  // namespace
}  // namespace tandem
