// Reproductions, shrinking and `tandem fuzz`.
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

class ReplayTest : public ShellTest {
 protected:
  Attrs Results() const { return Json("result.json").AsDict(); }
  Attrs Reproduction() const { return Results().get<Attrs>("reproduction"); }
};

TEST_F(ReplayTest, AFolderReplaysElsewhereWithoutTheOriginals) {
  ASSERT_THAT(Shell("cp ${FAULTS#--plugin=} mine.so; tandem run mlp --steps 2 --save start.safetensors\n"
                    "tandem check mlp --mesh dp=2,tp=2 --load start.safetensors --plugin mine.so --pass dce "
                    "--pass faults.averaged_bucket --shrink 300 --json result.json"),
              Exits(1, "tandem replay "));
  const Attrs found = Results();
  const Attrs reproduction = Reproduction();
  EXPECT_LE(reproduction.get<int>("smallest_ops"), 10);
  EXPECT_EQ(reproduction.get<int>("smallest_ranks"), 2);

  ASSERT_THAT(Shell(Str("mv ", reproduction.get<std::string>("folder"), " 'moved here'; rm mine.so start.safetensors\n",
                        "SEED=5 tandem replay 'moved here' --json result.json")),
              Exits(1, "different: "));
  EXPECT_EQ(Results().attr("message").AsString(), found.attr("message").AsString());
  EXPECT_EQ(Shell("ls 'moved here/plugins'").output, "mine.so\n");
  EXPECT_THAT(Shell("mv 'moved here/smallest' small; rm -r 'moved here'; tandem replay small"),
              Exits(1, "faults.averaged_bucket"));
  EXPECT_EQ(Json("small/reproduction.json").AsDict().attr("passes").AsList().size(), 1);
  // A plugin that is given stands in for the folder's.
  EXPECT_THAT(Shell("rm small/plugins/*; tandem replay small $FAULTS"), Exits(1, "different: "));
}

TEST_F(ReplayTest, ProgramsWrittenPerRankShrinkToo) {
  ASSERT_THAT(Shell("tandem opt mlp:optimizer=sgd --ranks 2 -o 'r{rank}.tdm'\n"
                    "tandem check 'r{rank}.tdm' $FAULTS --pass faults.counts_differ --shrink 300 --json result.json"),
              Exits(1, "disagree on the count"));
  EXPECT_LE(Reproduction().get<int>("smallest_ops"), 10);
  EXPECT_THAT(Shell("tandem replay " + Reproduction().get<std::string>("smallest")), Exits(1, "disagree on the count"));
}

TEST_F(ReplayTest, UnderBazelTheFolderIsAnUndeclaredOutput) {
  EXPECT_THAT(Shell("mkdir outputs; TEST_UNDECLARED_OUTPUTS_DIR=$PWD/outputs tandem check mlp --ranks 2 $FAULTS "
                    "--pass faults.bucket_order --static >/dev/null; tandem replay outputs/*/"),
              Exits(1, "which tensor"));
}

TEST_F(ReplayTest, AFaultAgainstAnotherModelReplays) {
  ASSERT_THAT(Shell("tandem opt mlp:train=false -o a.tdm; sed 's/= gelu(/= relu(/' a.tdm >b.tdm; mkdir outputs\n"
                    "TEST_UNDECLARED_OUTPUTS_DIR=$PWD/outputs tandem check a.tdm --against b.tdm --json result.json"),
              Exits(1, "different: ", "tandem replay " + Path("outputs/")));
  const Attrs found = Results();
  ASSERT_THAT(Shell("rm a.tdm b.tdm; tandem replay --json result.json " + Reproduction().get<std::string>("folder")),
              Exits(1, "different: ", "from relu"));
  EXPECT_EQ(Results().attr("message").AsString(), found.attr("message").AsString());
}

// The first version of the format, written out, so that it cannot drift.
TEST_F(ReplayTest, ReadsFormat1AndRefusesWhatItCannotRead) {
  Write("model.tdm", R"(tandem 1
    main {
      %x = input "x" : f32[1]
      %dead = neg(%x)
      output "x" %x
    })");
  const std::string header = R"({"0/x": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}})";
  Write("feeds.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + "abc?");
  const auto replay = [&](const std::string& format, const std::string& model) {
    Write("reproduction.json", Str(R"({"format": )", format, R"(, "models": [")", model, R"("],
        "feeds": ["feeds.safetensors"], "passes": ["dce"], "ranks": 1, "seed": 7, "steps": 1, "measured": true})"));
    return Shell("tandem replay .");
  };
  EXPECT_THAT(Shell("tandem replay ."), Exits(2, "has no reproduction.json"));
  EXPECT_THAT(replay("1", "model.tdm"), Exits(0, "same: ", "seed 7"));
  EXPECT_THAT(replay("2", "model.tdm"), Exits(2, "format 2", "upgrade"));
  EXPECT_THAT(replay("1", "../model.tdm"), Exits(2, "not inside the folder"));
  EXPECT_THAT(replay("", "model.tdm"), Exits(2, "reproduction.json"));
}

TEST_F(ReplayTest, FuzzingFindsAFaultOfUnevenShardsAndShrinksIt) {
  ASSERT_THAT(
      Shell("tandem fuzz $FAULTS --pass faults.mean_of_means --seed 1 --cases 300 --shrink 300 --json result.json"),
      Exits(1, "different: ", "tandem replay "));
  EXPECT_LE(Reproduction().get<int>("smallest_ops"), 10);
  EXPECT_THAT(Shell("tandem replay " + Reproduction().get<std::string>("smallest")), Exits(1, "faults.mean_of_means"));
}

TEST_F(ReplayTest, MutatingAModelFindsWhatItsOwnBatchHides) {
  const std::string rest = " mlp --mesh dp=2 $FAULTS --pass faults.mean_of_means --seed 1 --shrink 0";
  EXPECT_THAT(Shell("tandem check --situations given" + rest), Exits(0));
  EXPECT_THAT(Shell("tandem fuzz --cases 50 --situations given" + rest), Exits(1, "different: "));
}

// Even dice give it fewer than 20 cases.
TEST_F(ReplayTest, FuzzingComesToFavourWhatAPassFiresOn) {
  ASSERT_THAT(Shell("tandem fuzz --pass fuse_gelu --ranks 1 --seed 1 --cases 150 --json result.json"), Exits(0));
  EXPECT_GE(Results().get<Attrs>("fired").get<int>("fuse_gelu"), 30);
}

TEST_F(ReplayTest, FuzzingCountsHowOftenEachPassFired) {
  const std::string fuzz = "tandem fuzz --pass dce --pass fuse_all_reduce --seed 1 --cases 30 --json result.json";
  ASSERT_THAT(Shell(fuzz), Exits(0, "30 cases", "fuse_all_reduce fired in "));
  const Attr fired = Results().attr("fired");
  for (const auto& [pass, count] : fired.AsDict())
    EXPECT_THAT(count.AsInt(), ::testing::AllOf(::testing::Gt(0), ::testing::Lt(30)));
  EXPECT_EQ(Results().get<int>("skipped"), 0);
  ASSERT_THAT(Shell(fuzz), Exits(0));
  EXPECT_TRUE(Results().attr("fired") == fired);
  EXPECT_TRUE(WorkFoldersAreGone());

  EXPECT_THAT(Shell("tandem fuzz --pass fuse_all_reduce --ranks 1 --cases 3"), Exits(3, "changed nothing in any case"));
  EXPECT_THAT(Shell("tandem fuzz --pass dcee"), Exits(2, "'dce'"));
  EXPECT_THAT(Shell("tandem fuzz"), Exits(2, "--pass"));
}

}  // namespace
}  // namespace tandem::cli
