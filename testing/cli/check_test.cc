// `tandem check`: verdicts, seeds, work folders and the workers' lives.
#include <unistd.h>

#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using Check = ShellTest;

TEST_F(Check, ASoundPassIsTheSameAndLeavesNothing) {
  EXPECT_THAT(Shell("cp $ROOT/README.md .; here=$PWD; cd /; BUILD_WORKING_DIRECTORY=$here tandem check "
                    "gpt:size=tiny,text=README.md --ranks 2 --pass fuse_all_reduce --json v.json"),
              Exits(0, "same", "bit for bit", "seed "));
  EXPECT_EQ(Json("v.json").AsDict().get<std::string>("verdict"), "same");
  EXPECT_TRUE(WorkFoldersAreGone());
}

TEST_F(Check, AWrongPassIsBlamedAndItsLogsAreKept) {
  EXPECT_THAT(Shell("tandem check gpt --ranks 2 $PLANTED --pass planted.average --json v.json"),
              Exits(1, "different", "'loss' on rank 0 at step 0", "without the passes"));
  const auto blame = Json("v.json").AsDict().get<Attrs>("blame");
  EXPECT_THAT(blame.get<std::string>("ir_after"), ::testing::HasSubstr(Str("> %", blame.get<std::string>("tensor"))));
  for (const auto& [name, value] : Attrs{{"pass", "planted.average"}, {"op", "all_reduce"}, {"rank", 0}, {"step", 0}}) {
    EXPECT_TRUE(blame.attr(name) == value) << name;
  }
  EXPECT_THAT(Shell("cat tmp/*/on/rank-0.log"), Exits(0, "Step 0", "Step 2", "loss = "));
}

TEST_F(Check, SaysWhatThePassesBoughtAndAssertsOnIt) {
  const std::string command = "tandem check mlp --ranks 2 --pass fuse_all_reduce --json v.json --assert ";
  EXPECT_THAT(Shell(command + "'all_reduce<=2'"), Exits(0, "bytes sent", "peak memory", "step time"));
  EXPECT_EQ(Json("v.json").AsDict().get<Attrs>("off").get<int>("collectives"), 7);
  EXPECT_THAT(Shell(command + "'bytes_sent<off'"), Exits(1, "same", "does not hold"));
  EXPECT_THAT(Shell(command + "'allreduce<=2'"), Exits(2, "did you mean 'all_reduce'"));
}

TEST_F(Check, TakesThePassManagersFlags) {
  EXPECT_THAT(Shell("tandem check mlp --ranks 2 -O"), Exits(0, "same"));
  EXPECT_THAT(Shell("tandem check mlp --ranks 2 -O $PLANTED --pass planted.average"),
              Exits(1, "pass: planted.average"));
  const std::string conflict = "tandem check mlp --ranks 2 --pass fuse_elementwise --pass fuse_all_reduce";
  EXPECT_THAT(Shell(conflict), Exits(2, "fuse_all_reduce"));
  EXPECT_THAT(Shell(conflict + " --auto-solve-conflict"), Exits(0, "same", "note: "));
  EXPECT_THAT(Shell("tandem check mlp $PLANTED --pass planted.reroute --pass planted.jealous --auto-solve-conflict"),
              Exits(3, "untested", "dropped"));
  EXPECT_THAT(Shell("tandem fuzz $PLANTED --pass planted.reroute --pass planted.jealous --auto-solve-conflict "
                    "--ranks 1 --seed 1 --cases 2"),
              Exits(3, "untested", "dropped"));
  for (const char* command : {"run", "check"}) {
    EXPECT_THAT(
        Shell(Str("tandem ", command, " mlp $PLANTED --pass planted.reroute --print-ir-before --print-ir-after ",
                  "--print-ir-diff --time-passes")),
        Exits(0, "# Before the pass planted.reroute", "# After the pass", "\n-  output", " ms\n"));
  }
}

TEST_F(Check, AgainstComparesTwoModels) {
  EXPECT_THAT(Shell("tandem opt mlp --seed 1 --pass fuse_elementwise -o b.tdm && "
                    "tandem check mlp --against b.tdm --seed 1"),
              Exits(0, "same", "6 gradients"));
  EXPECT_THAT(Shell("sed 's/= gelu(/= silu(/' <(tandem opt mlp --seed 1) > c.tdm; tandem check mlp --against c.tdm"),
              Exits(1, "different", "first to differ: 'block0', from silu in block0 at "));
  EXPECT_THAT(Shell("tandem check mlp --against mlp:width=32"),
              Exits(1, "different", "can be matched with no variable", "'loss'"));
  EXPECT_THAT(Shell("tandem check mlp --against absent.tdm"), Exits(2, "absent.tdm"));
}

TEST_F(Check, ACrashEndsTheJobWithoutWaitingForATimeout) {
  EXPECT_THAT(Shell("tandem check mlp --ranks 3 $PLANTED --pass planted.misbehave:how=crash --timeout 100000"),
              Exits(1, "failed", "side with the passes", "rank 1 died of signal 11", "while compiling", "logs are in"));
  EXPECT_EQ(WorkerCount(), 0);
}

TEST_F(Check, APassThatThrowsBreaksOrHangsFails) {
  const std::string command = "tandem check mlp $PLANTED --pass planted.misbehave:rank=0,how=";
  EXPECT_THAT(Shell(command + "throw"), Exits(1, "failed", "'planted.misbehave'", "gives up"));
  EXPECT_THAT(Shell(command + "invalid"), Exits(1, "failed", "left an invalid program"));
  EXPECT_THAT(Shell(command + "hang --timeout 3"), Exits(1, "failed", "no rank made progress", "rank 0 was compiling"));
  EXPECT_EQ(WorkerCount(), 0);
}

TEST_F(Check, APassThatHangsOnOneRankFails) {
  EXPECT_THAT(Shell("tandem check mlp --ranks 2 $PLANTED --pass planted.misbehave:how=hang --timeout 8 --shrink 0"),
              Exits(1, "failed", "pass: planted.misbehave"));
}

TEST_F(Check, ARankThatStopsCommunicatingIsNoticedWithoutATimeout) {
  for (const char* rank : {"0", "1"}) {
    EXPECT_THAT(Shell(Str("tandem check mlp --ranks 2 $PLANTED --timeout 100000 --pass planted.go_quiet:rank=", rank)),
                Exits(1, "failed", Str("waits for rank ", rank, ", which ends")));
  }
}

TEST_F(Check, WhereAShardLiesIsComparedAndSurvivesARewrite) {
  const std::string command = "tandem check mlp:train=false --fetch logits --ranks 2 $PLANTED --pass planted.";
  EXPECT_THAT(Shell(command + "misplace"), Exits(1, "different", "rank 1", "at [0,0]"));
  EXPECT_THAT(Shell(command + "reroute"), Exits(0, "same"));
}

TEST_F(Check, AStartupPassThatACheckpointOverridesIsUntested) {
  EXPECT_THAT(Shell("tandem run mlp --save w.safetensors && tandem check mlp --load w.safetensors $PLANTED --pass "
                    "planted.startup"),
              Exits(3, "untested", "checkpoint"));
  EXPECT_THAT(Shell("tandem check mlp --load w.safetensors --ranks 2 --pass fuse_all_reduce"), Exits(0, "same"));
}

TEST_F(Check, APassWithNothingToDoIsUntested) {
  EXPECT_THAT(Shell("tandem check mlp --pass fuse_all_reduce"), Exits(3, "untested", "changed nothing"));
  EXPECT_THAT(Shell("tandem check mlp --pass fuse_all_reduce --expect same"), Exits(1, "expected verdict"));
}

TEST_F(Check, BadUsageAndABrokenBaselineAreNotThePassesFault) {
  EXPECT_THAT(Shell("tandem chekc"), Exits(2, "did you mean 'check'"));
  EXPECT_THAT(Shell("tandem check mlp --pass dce --rnaks 2"), Exits(2, "did you mean '--ranks'"));
  EXPECT_THAT(Shell("tandem check mlp"), Exits(2, "--pass"));
  EXPECT_THAT(Shell("tandem check gtp --pass dce"), Exits(2, "did you mean 'gpt'"));
  EXPECT_THAT(Shell("tandem check mlp --pass fuse_allreduce"), Exits(2, "did you mean 'fuse_all_reduce'"));
  EXPECT_THAT(Shell("tandem check mlp --pass fuse_all_reduce:max_bytes=big"), Exits(2, "takes an integer"));
  EXPECT_THAT(Shell("tandem check mlp --pass dce --plugin absent.so"), Exits(2, "absent.so"));
  EXPECT_THAT(Shell("tandem check mlp --pass dce --ranks 257"), Exits(2, "at most 256"));
  EXPECT_TRUE(WorkFoldersAreGone());
  EXPECT_THAT(Shell("tandem check mlp --ranks 2 $PLANTED --base-pass planted.misbehave:how=crash --pass dce"),
              Exits(2, "side without the passes", "/verdict"));
}

TEST_F(Check, AFlagBeatsTheEnvironmentWhichBeatsTheTarget) {
  const std::string command = "tandem check mlp --ranks 2 --pass fuse_all_reduce ";
  EXPECT_THAT(Shell("SEED=5 " + command + "--seed 6 --target-seed 7"), Exits(0, "seed 6\n"));
  EXPECT_THAT(Shell("SEED=5 " + command + "--target-seed 7"), Exits(0, "seed 5\n"));
  EXPECT_THAT(Shell("SEED=0 " + command + "--target-seed 7"), Exits(0, "seed 7\n"));
  const auto drawn = [&] {
    EXPECT_THAT(Shell("env -u TEST_TARGET " + command + "--json v.json"), Exits(0));
    return Json("v.json").AsDict().get<int64_t>("seed");
  };
  EXPECT_NE(drawn(), drawn());
}

TEST_F(Check, DebugKeepsTheFolderAndVerbosityReachesPluginsInWorkers) {
  EXPECT_THAT(Shell("DEBUG=1 GLOG_v=1 tandem check mlp --ranks 2 $PLANTED --pass planted.misbehave"),
              Exits(3, "[rank 1]", "The planted pass is at work", "work folder is kept"));
  EXPECT_FALSE(WorkFoldersAreGone());
}

// Afterwards both ranks are inside collectives.
const std::string kLongRun =
    "set -m; tandem run mlp --ranks 2 --steps 100000000 & launcher=$!\n"
    "until grep -qs 'Step 1' tmp/*/run/rank-0.log; do kill -0 $launcher || exit 99; sleep 0.05; done\n";

std::string Signalled(const std::string& signal) { return kLongRun + "kill -" + signal + " $launcher; wait $launcher"; }

TEST_F(Check, CtrlCLeavesNoWorkerAndNoFile) {
  EXPECT_THAT(Shell(Signalled("INT")), Exits(128 + SIGINT));
  EXPECT_EQ(WorkerCount(), 0);
  EXPECT_TRUE(WorkFoldersAreGone());
}

// Segments of shared memory have no names, and go with the workers.
TEST_F(Check, AKilledLauncherLeavesNoWorker) {
  ASSERT_THAT(Shell(kLongRun + "echo $launcher >launcher"), Exits(0));
  EXPECT_EQ(WorkerCount(), 2);
  ASSERT_EQ(kill(std::stoi(Read("launcher")), SIGKILL), 0);
  for (int tries = 0; tries < 600 && WorkerCount() > 0; ++tries) usleep(50000);
  EXPECT_EQ(WorkerCount(), 0);
}

}  // namespace
}  // namespace tandem::cli
