#include "tandem/rewrite.h"

#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;

class Rewriting : public ::testing::Test {
 protected:
  Value V(const char* name) const { return main.Find(name); }
  Op Of(const char* name) const { return V(name).producer(); }

  Module module = Module::Parse(R"(tandem 1 main {
    %x = input "x" : f32[4]
    %z = input "z" : f32[2]
    %a = test.copy(%x)
    %b = test.copy(%a)
    test.talk(%a)
    %dead = test.copy(%z)
    %p, %q = test.pair(%b, %z)
    test.talk(%z)
    output "p" %p
  })");
  Program main = module.main();
};

TEST_F(Rewriting, PatternsMatchAndCapture) {
  Value leaf;
  Op inner;
  EXPECT_TRUE(Matches(V("b"), Pattern("test.copy", {Pattern("test.copy", {&leaf}).Capture(&inner)})));
  EXPECT_EQ(leaf, V("x"));
  EXPECT_EQ(inner, Of("a"));
  EXPECT_FALSE(Matches(V("b"), Pattern("test.copy", {Pattern("test.copy").UsedOnce()})));
  EXPECT_FALSE(Matches(V("b"), Pattern("test.copy", {{}, {}})));
  EXPECT_FALSE(Matches(Of("b").next(), Pattern()));
  EXPECT_TRUE(Matches(V("x"), Pattern::OneOf({Pattern("test.copy"), Pattern("input")})));
}

TEST_F(Rewriting, OperandsSwapOnlyIfCommutative) {
  const auto pair = [] { return Pattern("test.pair", {Pattern("input"), Pattern("test.copy")}); };
  EXPECT_FALSE(Matches(Of("p"), pair()));
  EXPECT_TRUE(Matches(Of("p"), pair().Commutative()));
  Value first;
  const Pattern twice("test.pair", {&first, Pattern::SameAs(&first)});
  EXPECT_FALSE(Matches(Of("p"), twice));
  Of("p").set_operand(1, V("b"));
  EXPECT_TRUE(Matches(Of("p"), twice));
}

TEST_F(Rewriting, RunsToAFixedPointAndErasesOnlyWhatItLeavesUnused) {
  const auto skip_one_copy = [](Op op) {
    if (op.operand_count() == 0 || !op.operand(0).producer().is("test.copy") || op.is("test.copy")) return false;
    op.set_operand(0, op.operand(0).producer().operand(0));
    return true;
  };
  EXPECT_TRUE(Rewrite(module, {skip_one_copy}));
  EXPECT_EQ(Of("p").operand(0), V("x"));
  EXPECT_FALSE(V("a"));
  EXPECT_TRUE(V("dead"));
  EXPECT_FALSE(Rewrite(module, {skip_one_copy}));
}

TEST_F(Rewriting, RulesThatNeverSettleAreAnError) {
  EXPECT_THAT([&] { Rewrite(main, {[](Op op) { return op.is("test.pair"); }}, 3); },
              FailsWith(Code::kFailedPrecondition, "test.pair %p", "3 rounds"));
}

TEST_F(Rewriting, DependenciesFollowData) {
  const Dependencies dependencies(main);
  EXPECT_TRUE(dependencies.DependsOn(Of("p"), Of("x")));
  EXPECT_FALSE(dependencies.DependsOn(Of("p"), Of("dead")));
  EXPECT_FALSE(dependencies.DependsOn(Of("x"), Of("p")));
  EXPECT_THAT(dependencies.Ancestors({Of("b")}), ElementsAre(Of("x"), Of("a"), Of("b")));
  EXPECT_THAT(dependencies.Descendants({Of("b")}), ElementsAre(Of("b"), Of("p"), main.ops().back()));
}

TEST_F(Rewriting, AMoveKeepsDataAndEffectsInOrder) {
  const Dependencies dependencies(main);
  const Op talk = Of("p").next();
  EXPECT_TRUE(dependencies.CanMoveBefore(Of("b"), Of("p")));
  EXPECT_FALSE(dependencies.CanMoveBefore(Of("b"), talk));
  EXPECT_FALSE(dependencies.CanMoveBefore(Of("b"), Of("a")));
  EXPECT_TRUE(dependencies.CanMoveBefore(Of("dead"), Op()));
  EXPECT_TRUE(dependencies.CanMoveBefore(talk, Of("dead")));
  EXPECT_FALSE(dependencies.CanMoveBefore(talk, Of("b")));
}

TEST_F(Rewriting, ValuesLiveFromProducerToLastUser) {
  const Liveness liveness(main);
  EXPECT_EQ(liveness.LastUse(V("x")), Of("a"));
  EXPECT_TRUE(liveness.IsLiveAt(V("b"), Of("dead")));
  EXPECT_FALSE(liveness.IsLiveAt(V("a"), Of("dead")));
  EXPECT_EQ(liveness.BytesLiveAt(Of("a")), 16 + 8 + 16);
  EXPECT_EQ(liveness.PeakBytes(), 8 + 16 + 16 + 16);
}

}  // namespace
}  // namespace tandem
