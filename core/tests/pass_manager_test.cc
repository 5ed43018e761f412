#include "absl/strings/str_split.h"
#include "tandem/compile.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Names = std::vector<std::string>;

// "a b" is {"test.a", "test.b"}.
Names List(const std::string& words) {
  Names names = absl::StrSplit(words, ' ', absl::SkipEmpty());
  for (std::string& name : names) name = "test." + name;
  return names;
}

PassManager Solved(const std::string& passes, const std::string& base = "") {
  return PassManager({.passes = List(passes), .base_passes = List(base), .auto_solve_conflict = true});
}

auto Strictly(const std::string& passes, const std::string& base = "") {
  return [=] { return PassManager({.passes = List(passes), .base_passes = List(base)}); };
}

Names Messages(const PassManager& manager) {
  Names messages;
  for (const PassNotice& notice : manager.notices()) messages.push_back(notice.message);
  return messages;
}

TEST(PassManager, PassesThatCommuteStayAsGiven) {
  for (const char* passes : {"a b", "b a", "b a b fuse fuse", ""}) {
    EXPECT_EQ(Solved(passes).names(), List(passes));
    EXPECT_EQ(Strictly(passes)().names(), List(passes));
    EXPECT_THAT(Solved(passes).notices(), IsEmpty());
  }
}

TEST(PassManager, KeepsOptions) {
  EXPECT_EQ(Solved("picky:k=2").passes(), List("picky:k=2"));
  EXPECT_EQ(Solved("picky:k=2").names(), List("picky"));
}

TEST(PassManager, MovesOnlyWhatMustMove) {
  const PassManager manager = Solved("fuse after_b a b");
  EXPECT_EQ(manager.names(), List("a b after_b fuse"));
  EXPECT_THAT(Messages(manager),
              ElementsAre("moved 'test.after_b' after 'test.b': 'test.after_b' must follow 'test.b'",
                          "moved 'test.fuse' after 'test.after_b': 'test.fuse' is a fusion pass, so it must follow "
                          "'test.after_b'"));
}

TEST(PassManager, StagesReorderWithANoticeAndNoError) {
  const PassManager manager = Strictly("fuse early")();
  EXPECT_EQ(manager.names(), List("early fuse"));
  EXPECT_THAT(Messages(manager), ElementsAre(::testing::HasSubstr("runs in the stage 'forward'")));
}

TEST(PassManager, KeepsTheLargestSetAndThenTheEarliest) {
  EXPECT_EQ(Solved("loner a b").names(), List("a b"));
  EXPECT_EQ(Solved("loner a").names(), List("loner"));
  EXPECT_EQ(Solved("a loner").names(), List("a"));
  EXPECT_EQ(Solved("a before_a circle").names(), List("before_a a"));
  EXPECT_EQ(Solved("early too_late").names(), List("early"));
  const PassNotice notice = Solved("a loner b").notices().at(0);
  EXPECT_TRUE(notice.dropped);
  EXPECT_EQ(notice.index, 1);
  EXPECT_EQ(notice.message, "dropped 'test.loner': 'test.loner' excludes 'test.a'");
}

TEST(PassManager, WithoutSolvingAConflictIsAnError) {
  EXPECT_THAT(Strictly("fuse a"), FailsWith(Code::kInvalidArgument, "is a fusion pass", "--auto-solve-conflict"));
  EXPECT_THAT(Strictly("a before_a"), FailsWith(Code::kInvalidArgument, "'test.before_a' must precede 'test.a'"));
  EXPECT_THAT(Strictly("b loner"), FailsWith(Code::kInvalidArgument, "excludes 'test.b'"));
  EXPECT_THAT(Strictly("early too_late"), FailsWith(Code::kInvalidArgument, "must precede", ", but ", "stage"));
}

TEST(PassManager, AFailedSelfCheckIsAnErrorOrADrop) {
  EXPECT_THAT(Strictly("picky:k=0"), FailsWith(Code::kInvalidArgument, "cannot run: k must be positive on cpu"));
  EXPECT_EQ(Solved("picky:k=0 a").names(), List("a"));
  EXPECT_TRUE(Solved("picky:k=0 a").notices().at(0).dropped);
}

TEST(PassManager, SolvingDoesNotHideATypo) {
  EXPECT_THAT([] { Solved("picky:j=0"); }, FailsWith(Code::kInvalidArgument, "'j'"));
  EXPECT_THAT([] { Solved("pikcy"); }, FailsWith(Code::kNotFound, "did you mean"));
}

TEST(PassManager, MergesIntoTheBaseAndLeavesThatAsItIs) {
  EXPECT_EQ(Strictly("b", "a fuse")().names(), List("a b fuse"));
  EXPECT_EQ(Strictly("before_a", "a b")().names(), List("before_a a b"));
  EXPECT_EQ(Strictly("between", "b a")().names(), List("b between a"));
  EXPECT_THAT(Strictly("between", "a b"), FailsWith(Code::kInvalidArgument, "the base pass 'test.a' precedes"));
  EXPECT_EQ(Solved("a b", "loner").names(), List("loner"));
}

TEST(PassManager, RecommendsByDeviceAndMakesRoom) {
  EXPECT_EQ(RecommendedPasses(), List("loner fuse"));
  EXPECT_EQ(RecommendedPasses({.device = "sim"}), List("after_b loner fuse"));
  EXPECT_EQ(RecommendedPasses({.passes = List("a")}), List("fuse"));
  EXPECT_EQ(RecommendedPasses({.passes = List("fuse")}), List("loner"));
}

TEST(PassManager, AppliesToEachModuleWithAContextOfItsOwn) {
  const std::vector<Compiled> compiled = Solved("fuse count a count").Apply({Module(), Module()});
  ASSERT_EQ(compiled.size(), 2);
  for (const Compiled& each : compiled) {
    EXPECT_EQ(each.module.get<std::string>("trail"), "always a fuse ");
    EXPECT_EQ(each.context.get<int>("test.count"), 2);
    EXPECT_EQ(each.context.get<Names>("test.count.applied"), List("always count a"));
    EXPECT_EQ(each.notices.size(), 1);
  }
}

TEST(PassManager, ShowsTheModuleRoundEachPassAndNamesTheOneThatFails) {
  const Module module = Module::Parse(R"(tandem 1 main { %x = input "x" : f32[] output "y" %x })");
  Names seen;
  const auto note = [&](const PassReport& pass, const Module& at) {
    seen.push_back(pass.name + ": " + at.get<std::string>("trail", ""));
  };
  try {
    Compile(module, {.passes = List("a break"), .before_pass = note, .after_pass = note});
    FAIL() << "the broken program was accepted";
  } catch (const PassError& error) {
    EXPECT_EQ(error.pass().name, "test.break");
    EXPECT_EQ(error.pass().index, 1);
  }
  EXPECT_THAT(seen, ElementsAre("test.always: ", "test.always: always ", "test.a: always ", "test.a: always a ",
                                "test.break: always a "));
}

}  // namespace
}  // namespace tandem
