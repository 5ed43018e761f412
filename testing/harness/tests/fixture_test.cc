#include "testing/harness/fixture.h"

#include <gtest/gtest-spi.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>

#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/sharding.h"
#include "tandem/variables.h"
#include "testing/support/matchers.h"

namespace tandem::harness {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

const Type kPair{DType::kF32, {2}};

// Written per rank: y = all_reduce(x * w * gain), where rank r is fed r + step.
class SumModel : public PassTest {
 protected:
  SumModel() {
    options.ranks = 2;
    options.plugins = {"testing/harness/tests/planted.so"};
    options.arguments = {{"gain", 10.0}};
  }

  Model GetModel() override {
    return {[](const Module& module, const Attrs& arguments) {
              const Value product = module.main().Input("x", kPair) * Parameter(module, "w", kPair, ConstantInit(1));
              module.main().Output("y", AllReduce(product * arguments.get<double>("gain")));
              module.main().Output("z", AllReduce(product));
            },
            [](const Module& module, const Attrs&, int64_t step) {
              return std::vector{Tensor::FromValues(kPair, {1, static_cast<double>(module.rank() + step)})};
            }};
  }

  CheckResult Expecting(Verdict verdict, const std::string& pass) {
    options.passes = {pass};
    options.expect = verdict;
    return Check(options);
  }

  CheckOptions options;
};

TEST_F(SumModel, ArgumentsAndBatchesReachEveryRank) {
  options.steps = 2;
  const RunResult result = RunModel(options);
  ASSERT_TRUE(result.ok) << result.message;
  EXPECT_EQ(result.rank_outputs.at(1).at(1).get<Tensor>("y"), Tensor::FromValues(kPair, {20, 30}));
  EXPECT_EQ(result.outputs.at(0).get<Tensor>("z"), Tensor::FromValues(kPair, {2, 1}));
  EXPECT_EQ(result.variables.get<Tensor>("w"), Tensor::FromValues(kPair, {1, 1}));
}

TEST_F(SumModel, ASoundPassIsTheSame) { EXPECT_TRUE(Expecting(Verdict::kSame, "fuse_all_reduce").bit_exact); }

TEST_F(SumModel, AWrongValueIsBlamedOnItsRankAndStep) {
  const CheckResult result = Expecting(Verdict::kDifferent, "planted.scale:by=2,rank=1");
  EXPECT_THAT(result.message, AllOf(HasSubstr("'y' on rank 1 at step 0"), HasSubstr("[0]: 20 without the passes, 40")));
  EXPECT_EQ(result.blame.value().pass, "planted.scale");
}

TEST_F(SumModel, TheToleranceIsTheTests) {
  options.measured = false;
  EXPECT_FALSE(Expecting(Verdict::kSame, "planted.scale:by=1.000001").bit_exact);
  options.tolerance = {0, 0};
  Expecting(Verdict::kDifferent, "planted.scale:by=1.000001");
}

TEST_F(SumModel, TheMeasuredRuleIsTheDefault) {
  EXPECT_EQ(Expecting(Verdict::kDifferent, "planted.scale:by=1.000001").rule, "exact");
}

TEST_F(SumModel, CostsCanBeAssertedOn) {
  options.asserts = {"all_reduce<=1", "collectives<off"};
  const CheckResult result = Expecting(Verdict::kSame, "fuse_all_reduce");
  EXPECT_EQ(result.off.count("all_reduce"), 2);
  EXPECT_EQ(result.on.bytes_sent, 16);
  options.asserts = {"all_reduce==0"};
  if (InWorker()) Expecting(Verdict::kSame, "fuse_all_reduce");
  EXPECT_NONFATAL_FAILURE(Expecting(Verdict::kSame, "fuse_all_reduce"), "all_reduce is 1 with the passes, and 2");
}

TEST_F(SumModel, SidesMayTakeDifferentArgumentsAndBeAligned) {
  options.on_arguments = {{"gain", 5.0}};
  Expecting(Verdict::kDifferent, "fuse_all_reduce");
  options.on_steps = 4;
  options.align = [](bool with_passes, std::vector<Attrs> steps) {
    steps.resize(3);
    for (Attrs& step : steps) {
      const Tensor y = step.get<Tensor>("y");
      if (with_passes) step.set("y", Tensor::FromValues(y.type(), {2 * y.at(0), 2 * y.at(1)}));
    }
    return steps;
  };
  Expecting(Verdict::kSame, "fuse_all_reduce");
  options.measured = true;
  EXPECT_FALSE(Expecting(Verdict::kSame, "planted.scale:by=1.0000002").bit_exact);
  Expecting(Verdict::kDifferent, "planted.scale:by=1.001");
}

TEST_F(SumModel, PassesReachTheStartupProgram) { Expecting(Verdict::kDifferent, "planted.startup"); }

TEST_F(SumModel, ShapesAndCountsComeFirst) {
  EXPECT_THAT(Expecting(Verdict::kDifferent, "planted.reshape").message,
              HasSubstr("f32[2] without the passes, f32[1,2]"));
  EXPECT_THAT(Expecting(Verdict::kDifferent, "planted.drop_output").message,
              HasSubstr("2 outputs without the passes, 1"));
}

TEST_F(SumModel, BasePassesRunOnBothSides) {
  options.base_passes = {"planted.average"};
  Expecting(Verdict::kSame, "fuse_all_reduce");
  options.base_passes = {"fuse_all_reduce"};
  const CheckResult result = Expecting(Verdict::kSame, "planted.reroute");
  EXPECT_EQ(result.off.count("all_reduce"), 1);
  EXPECT_EQ(result.on.count("all_reduce"), 1);
}

TEST_F(SumModel, APassThatChangesNothingIsUntestedAndFailsTheTest) {
  Expecting(Verdict::kUntested, "dce");
  // A worker would leave from inside the macro, which would then miss its failure.
  if (InWorker()) Expecting(Verdict::kSame, "dce");
  EXPECT_NONFATAL_FAILURE(Expecting(Verdict::kSame, "dce"), "changed nothing");
}

TEST_F(SumModel, AnUnexpectedFaultIsWrittenToTheUndeclaredOutputsAndShrunk) {
  options.shrink_seconds = 300;
  CheckResult result;
  if (InWorker()) Expecting(Verdict::kSame, "planted.average");
  EXPECT_NONFATAL_FAILURE(result = Expecting(Verdict::kSame, "planted.average"), "to repeat it: tandem replay ");
  const Reproduction& reproduction = result.reproduction.value();
  EXPECT_TRUE(reproduction.folder.starts_with(std::getenv("TEST_UNDECLARED_OUTPUTS_DIR"))) << reproduction.folder;
  EXPECT_LT(reproduction.smallest_ops, reproduction.ops);
  for (const std::string& folder : {reproduction.folder, reproduction.smallest}) {
    const int status = std::system(Str("tools/cli/tandem_without_plugins replay '", folder, "'").c_str());
    EXPECT_EQ(WEXITSTATUS(status), 1) << folder;
  }
}

TEST_F(SumModel, EachRankBuildsItsModelOnceForAWholeCheck) {
  const std::string journal = ::testing::TempDir() + "builds";
  Model model = GetModel();
  model.build = [&, build = model.build](const Module& module, const Attrs& arguments) {
    std::ofstream(journal, std::ios::app) << module.rank();
    build(module, arguments);
  };
  options.measured = true;
  options.passes = {"planted.reroute", "planted.average"};
  options.expect = Verdict::kDifferent;
  EXPECT_EQ(Check(model, options).blame.value().pass, "planted.average");
  std::string ranks;
  std::ifstream(journal) >> ranks;
  EXPECT_THAT(ranks, ::testing::UnorderedElementsAre('0', '1'));
}

TEST_F(SumModel, ItsCommunicationCanBeMatchedWithoutARun) {
  options.static_only = true;
  EXPECT_EQ(Expecting(Verdict::kSame, "fuse_all_reduce").rule, "static");
  EXPECT_EQ(Expecting(Verdict::kFailed, "planted.go_quiet").blame.value().rank, 1);
}

TEST_F(SumModel, TooFewDevicesAreUntested) {
  options.device = "sim";
  options.gpus = "0";
  EXPECT_THAT(Expecting(Verdict::kUntested, "fuse_all_reduce").message, HasSubstr("2 ranks need as many"));
  options.gpus = "1, 0,";
  Expecting(Verdict::kSame, "fuse_all_reduce");
}

TEST_F(SumModel, AMissingResultFileNamesTheSideAndItsLogs) {
  const std::string message = Expecting(Verdict::kFailed, "planted.misbehave:how=exit").message;
  EXPECT_THAT(message, AllOf(HasSubstr("side with the passes"), HasSubstr("rank 1"), HasSubstr("no result file")));
  EXPECT_TRUE(std::filesystem::exists(message.substr(message.rfind(' ') + 1) + "/rank-1.log"));
}

TEST_F(SumModel, ABatchWithTooManyTensorsGivesBothCounts) {
  Model model = GetModel();
  model.read_batch = [](const Module&, const Attrs&, int64_t) { return std::vector(3, Tensor::Zeros(kPair)); };
  options.passes = {"dce"};
  EXPECT_THAT([&] { Check(model, options); }, FailsWith(Code::kInvalidArgument, "3 tensors", "1 inputs"));
}

using GlobalModel = PassTest;

TEST_F(GlobalModel, IsSplitByDefaultAndComesBackWhole) {
  const Tensor x = Tensor::Of<float>({5}, {1, 2, 3, 4, 5});
  const Model model{[](const Module& module, const Attrs&) {
                      module.main().Output("y", module.main().Input("x", {DType::kF32, {kUnknownDim}}) * 2);
                    },
                    [&](const Module&, const Attrs&, int64_t) { return std::vector{x}; }};
  RunOptions options;
  options.ranks = 4;
  const RunResult result = RunModel(model, options);
  ASSERT_TRUE(result.ok) << result.message;
  EXPECT_EQ(result.rank_outputs.at(3).at(0).get<Tensor>("y").shape(), Shape{0});
  EXPECT_EQ(result.outputs.at(0).get<Tensor>("y"), Tensor::Of<float>({5}, {2, 4, 6, 8, 10}));
}

class Hooks : public PassTest {
 protected:
  static std::string Journal() { return ::testing::TempDir() + "hooks"; }
  static void Note(const char* event) {
    if (InWorker()) std::ofstream(Journal(), std::ios::app) << Str(event, "\n");
  }
  static void SetUpTestSuite() { Note("suite-up"); }
  static void TearDownTestSuite() { Note("suite-down"); }
  void SetUp() override { Note("up"); }
  void TearDown() override { Note("down"); }
};

TEST_F(Hooks, RunInTheWorkersAfterAFailureToo) {
  const LaunchResult result = RunOnRanks({}, [](const ExecutorOptions&) {
    Note("body");
    Fail(Code::kUnimplemented, "no such luck");
  });
  EXPECT_EQ(result.code, Code::kUnimplemented);
  EXPECT_THAT(result.message, HasSubstr("no such luck"));
  std::ifstream journal(Journal());
  EXPECT_THAT(std::vector<std::string>(std::istream_iterator<std::string>(journal), {}),
              ::testing::ElementsAre("suite-up", "up", "body", "down", "suite-down"));
}

using Ranks = PassTest;

TEST_F(Ranks, AFailedExpectationInAWorkerFailsTheLaunch) {
  LaunchOptions options;
  options.ranks = 2;
  const LaunchResult result = RunOnRanks(options, [](const ExecutorOptions& rank) { EXPECT_EQ(rank.rank, 0); });
  EXPECT_EQ(result.failed_rank, 1);
  EXPECT_THAT(result.message, HasSubstr("rank.rank"));
}

TEST_F(Ranks, OneRunsUnderTheWrapperAndNoneHasADeadline) {
  LaunchOptions options;
  options.ranks = 2;
  options.wrapper = {"env", "WRAPPED=1"};
  options.wrapper_rank = 1;
  const LaunchResult result = RunOnRanks(options, [](const ExecutorOptions& rank) {
    EXPECT_EQ(std::getenv("WRAPPED") != nullptr, rank.rank == 1);
    EXPECT_EQ(rank.timeout, 0);
  });
  EXPECT_TRUE(result.ok) << result.message;
}

}  // namespace
}  // namespace tandem::harness
