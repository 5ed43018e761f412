#include "tandem/compile.h"

#include "tandem/executor.h"
#include "testing/support/matchers.h"

namespace tandem {
namespace {

class Compiling : public ::testing::Test {
 protected:
  Compiled With(std::vector<std::string> passes) const {
    options.passes = std::move(passes);
    return Compile(module, options);
  }
  auto Using(const std::string& pass) const {
    return [this, pass] { With({pass}); };
  }

  Module module = Module::Parse(R"(tandem 1 main {
    %x = input "x" : f32[batch,2]
    %z = input "z" : f32[batch]
    %y = test.copy(%x)
    output "y" %y
    output "z" %z
  })");
  mutable CompileOptions options{.feed_shapes = {{"x", Shape{3, 2}}, {"z", Shape{3}}}};
};

TEST_F(Compiling, PassesRunByStageAndThenAsListed) {
  const Module compiled = With({"test.late", "test.b", "test.a", "test.early"}).module;
  EXPECT_EQ(compiled.get<std::string>("trail"), "early always b a late ");
  EXPECT_FALSE(module.has("trail"));
}

TEST_F(Compiling, AStoredModuleGoesOnFromItsStage) {
  options.stop_after = "global";
  module = Module::Parse(With({}).module.ToText());
  options.stop_after = "";
  EXPECT_EQ(With({"test.a"}).module.get<std::string>("trail"), "always a ");
  EXPECT_THAT(Using("test.early"), FailsWith(Code::kInvalidArgument, "already been through 'global'"));
}

TEST_F(Compiling, OptionsAreTyped) {
  const Compiled compiled = With({"test.options:rate=2,on"});
  EXPECT_EQ(compiled.module.get<std::string>("seen"), "221");
  EXPECT_EQ(compiled.passes.at(0).numerics, Numerics::kReassociates);
  EXPECT_THAT(Using("test.options:cuont=1"), FailsWith(Code::kInvalidArgument, "did you mean 'count'"));
  EXPECT_THAT(Using("test.options:count=1.5"), FailsWith(Code::kInvalidArgument, "takes an integer"));
  EXPECT_THAT(Using("test.options:count=1,count=2"), FailsWith(Code::kInvalidArgument, "twice"));
  EXPECT_THAT(Using("test.optoins"), FailsWith(Code::kNotFound, "did you mean 'test.options'"));
}

TEST_F(Compiling, EditsThatCancelOutAreNoChange) {
  const std::vector<PassReport> reports = With({"test.undo", "test.a"}).passes;
  EXPECT_FALSE(reports.at(1).changed);
  EXPECT_TRUE(reports.at(2).changed);
}

TEST_F(Compiling, APassThatBreaksTheProgramIsNamed) {
  const std::string before = module.ToText();
  EXPECT_THAT(Using("test.break"), FailsWith(Code::kInvalidArgument, "'test.break' left an invalid program", "%x"));
  EXPECT_EQ(module.ToText(), before);
}

TEST_F(Compiling, EveryKindOfEditIsVerifiedAgain) {
  module = With({}).module;
  module.set("stage", "per-rank");
  for (const char* how : {"operand", "operand_type", "result_type", "op_attribute", "result_attribute", "new_op"}) {
    EXPECT_THAT(Using(Str("test.spoil:how=", how)), FailsWith(Code::kInvalidArgument, "left an invalid program"))
        << how;
  }
}

TEST_F(Compiling, FeedsSettleUnknownDimensions) {
  EXPECT_EQ(With({}).module.main().Find("y").shape(), (Shape{3, 2}));
  options.feed_shapes.set("z", Shape{4});
  EXPECT_THAT(Using("test.a"), FailsWith(Code::kInvalidArgument, "'batch' is 3", "4 in the feed 'z'"));
  options.feed_shapes.set("z", {});
  EXPECT_THAT(Using("test.a"), FailsWith(Code::kInvalidArgument, "'z'", "not fed"));
  options.fetches = {"y"};
  EXPECT_FALSE(With({}).module.main().Find("z"));
}

TEST_F(Compiling, ACompiledModuleRuns) {
  const Tensor x = Tensor::Of<float>({3, 2}, {1, 2, 3, 4, 5, 6});
  const Module compiled = With({}).module;
  for (const char* device : {"cpu", "sim"}) {
    EXPECT_EQ(Executor({.device = device}).Run(compiled.main(), {{"x", x}}, {"y"}).at(0), x);
  }
}

}  // namespace
}  // namespace tandem
