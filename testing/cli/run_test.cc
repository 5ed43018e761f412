// `tandem run`, `opt` and `plugins`, and the installed archive.
#include <set>

#include "io/tensor_file.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

class Command : public ShellTest {
 protected:
  Command() {
    Write("m.tdm", R"(tandem 1
      variable "w" : f32[2] {trainable = true}
      startup {
        %w = fill_constant() {shape = [2], dtype = "f32", value = 1.0}
        assign "w" %w
      }
      main {
        %x = input "x" : f32[batch,2]
        %w = read "w"
        %h = mul(%x, %w)
        %y = log(%h)
        %loss = reduce_sum(%h) {axes = [0, 1]}
        output "y" %y
        output "loss" %loss
      })");
    io::WriteTensorFile(Path("x.npz"), {{"x", Tensor::Of<double>({3, 2}, {1, 2, 3, 4, 5, 0})}});
  }

  std::vector<double> Saved(const std::string& file, const std::string& name) const {
    return io::ReadTensorFile(Path(file)).tensors.at(name).tensor.values();
  }
};

TEST_F(Command, BatchesWrapRoundAndShardsComeBackWhole) {
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --batch 2 --steps 2 --ranks 3 --fetch h --out h.npz --json r.json"),
              Exits(0, "warning: Converted the feed 'x' from f64 to f32", "h: f32[2,2]"));
  EXPECT_EQ(Saved("h.npz", "h"), (std::vector<double>{5, 0, 1, 2}));
  EXPECT_EQ(Json("r.json").AsDict().get<std::vector<double>>("step_seconds").size(), 2);
  EXPECT_GT(Json("r.json").AsDict().get<int64_t>("peak_rss_bytes"), 1 << 20);
}

TEST_F(Command, TrainsAFileUnderAnySharding) {
  for (const char* layout : {"", "--ranks 2", "--mesh tp=2 --shard 'w*=tp'", "--mesh pp=2 --cut h --micro-batches 2"}) {
    EXPECT_THAT(
        Shell(Str("tandem run m.tdm --feed x.npz --train loss --optimizer sgd:lr=0.5 --save w.safetensors ", layout)),
        Exits(0, "loss = 15"));
    EXPECT_EQ(Saved("w.safetensors", "w"), (std::vector<double>{1 - 4.5, 1 - 3})) << layout;
  }
}

TEST_F(Command, BadInputIsExitTwo) {
  EXPECT_THAT(Shell("tandem run absent.tdm"), Exits(2, "absent.tdm", "No such file"));
  EXPECT_THAT(Shell("tandem run m.tdm"), Exits(2, "'x'", "--feed"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --feed x.npz"), Exits(2, "'x'", "earlier file"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --fetch los"), Exits(2, "did you mean 'loss'"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --out absent/y.npz"), Exits(2, "absent/y.npz"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --ranks 2 --shard v=dp"), Exits(2, "'v'", "no tensor"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --ranks 2 --shard x=dp"), Exits(2, "'x'", "2 dimensions"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --ranks 2 --shard x=tp,_"), Exits(2, "'x'", "'tp'"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --ranks 2 --shard x=dp,dp"), Exits(2, "'x'", "twice"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --mesh dp=2 --ranks 3"), Exits(2, "2 ranks, not 3"));
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --train y"), Exits(2, "no scalar", "--loss"));
  for (const char* command : {"run", "opt", "check", "check --static"}) {
    EXPECT_THAT(Shell(Str("tandem ", command, " mlp --ranks 2 --pass recompute:checkpoints=nope")), Exits(2, "'nope'"));
  }
  Write("huge.tdm", R"(tandem 1
    main {
      %a = fill_constant() {shape = [1000000, 1000000, 100], dtype = "f32", value = 1.0}
      output "a" %a
    })");
  EXPECT_THAT(Shell("tandem run huge.tdm"), Exits(2, "bytes"));
}

TEST_F(Command, IntegersArePrintedWithEveryDigit) {
  Write("big.tdm", R"(tandem 1
    main {
      %one = constant() {value = dense<i64[]>[9007199254740993]}
      %two = constant() {value = dense<i64[2]>[-9007199254740995, 1234567890123]}
      output "one" %one
      output "two" %two
    })");
  EXPECT_THAT(Shell("tandem run big.tdm --json r.json"),
              Exits(0, "one = 9007199254740993,", "= -9007199254740995 1234567890123"));
  EXPECT_THAT(Read("r.json"), ::testing::HasSubstr("9007199254740993"));
}

TEST_F(Command, ARunTimeErrorNamesTheOpItsLineTheRankAndTheStep) {
  const auto matcher = Exits(1, "rank 0, step 2", "log %y at m.tdm:11", "-Inf");
  EXPECT_THAT(Shell("tandem run m.tdm --feed x.npz --batch 1 --steps 3 --check-nan"), matcher);
  EXPECT_THAT(Shell("FLAGS_check_nan_inf=1 tandem run m.tdm --feed x.npz --batch 1 --steps 3"), matcher);
}

TEST_F(Command, SavedPerRankProgramsRunAsTheGlobalOneDoes) {
  EXPECT_THAT(Shell("tandem opt m.tdm -o m.tdmb && tandem opt m.tdmb"), Exits(0, "f32[batch,2]"));
  EXPECT_THAT(Shell("tandem opt m.tdmb --feed x.npz --ranks 2 --rank 1"), Exits(0, "all_reduce", "f32[1,2]"));
  EXPECT_THAT(
      Shell("tandem opt m.tdmb --feed x.npz --ranks 2 -o 'r{rank}.tdm' && tandem run 'r{rank}.tdm' --feed x.npz "
            "--fetch h --out 'h{rank}.safetensors'"),
      Exits(0));
  EXPECT_EQ(Saved("h1.safetensors", "h"), (std::vector<double>{5, 0}));
  EXPECT_THAT(Shell("tandem run r1.tdm --feed x.npz"), Exits(2, "per-rank program with rank 1"));
}

TEST_F(Command, EmptyShardsAreNeitherCopiesNorNumericalFaults) {
  ASSERT_THAT(Shell("tandem run m.tdm --feed x.npz --batch 1 --ranks 2 --fetch h --out h.npz"), Exits(0));
  EXPECT_EQ(io::ReadTensorFile(Path("h.npz")).tensors.size(), 1);
  EXPECT_THAT(Shell("tandem run gpt:sequence=7,batch=3,width=12,heads=3,vocabulary=5 --mesh tp=4 --check-nan"),
              Exits(0));
}

TEST_F(Command, PerRankFilesLoseNothing) {
  io::WriteTensorFile(Path("x0.npz"), {{"x", Tensor::Of<float>({1, 2}, {1, 2})}});
  io::WriteTensorFile(Path("x1.npz"), {{"x", Tensor::Of<float>({1, 2}, {3, 4})}});
  const std::string command = "tandem run m.tdm --ranks 2 --feed 'x{rank}.npz' ";
  EXPECT_THAT(Shell(command), Exits(0, "loss = 3", "loss@rank1 = 7"));
  EXPECT_THAT(Shell(command + "--train loss"), Exits(2, "whole batch"));

  const std::string train = "tandem run m.tdm --feed x.npz --mesh tp=2 --shard w=tp --train loss --optimizer sgd:lr=1 ";
  ASSERT_THAT(
      Shell(train + "--save 'w{rank}.safetensors' && " + train + "--load 'w{rank}.safetensors' --save w.safetensors"),
      Exits(0));
  EXPECT_EQ(Saved("w.safetensors", "w"), (std::vector<double>{1 - 2 * 9, 1 - 2 * 6}));

  const Tensor twos = Tensor::Of<float>({2}, {2, 2});
  io::WriteTensorFile(Path("own.safetensors"), {{"w", Tensor::Zeros(twos.type())}, {"w@rank1", twos}});
  EXPECT_THAT(Shell(command + "--load own.safetensors"), Exits(0, "loss = 0", "loss@rank1 = 14"));
}

TEST_F(Command, AFetchNeedsToBeOnOnlyOneRankOfAPerRankModel) {
  const std::string command = "tandem run 's{rank}.tdm' --feed x.npz --fetch ";
  ASSERT_THAT(Shell("tandem opt m.tdm --feed x.npz --mesh pp=2 --cut h -o 's{rank}.tdm'"), Exits(0));
  EXPECT_THAT(Shell(command + "loss"), Exits(0, "loss = 15"));
  EXPECT_THAT(Shell(command + "lost"), Exits(2, "no rank has"));
}

TEST_F(Command, TheProfileHasATrackAStreamAndAColumnThatSumsToTheSteps) {
  ASSERT_THAT(Shell("tandem run mlp --ranks 2 --device sim --steps 4 --profile p --profile-steps 0:2 && cat p/ops.txt"),
              Exits(0, "matmul", "rank 1: peak memory"));
  std::set<std::string> tracks;
  for (const Attrs& event : Json("p/trace.json").AsDict().get<std::vector<Attrs>>("traceEvents")) {
    if (event.get<std::string>("name") != "thread_name") continue;
    tracks.insert(Str(event.get<int>("pid"), " ", event.get<Attrs>("args").get<std::string>("name")));
  }
  EXPECT_THAT(tracks, ::testing::IsSupersetOf({"0 sim stream 0", "1 sim stream 0", "1 sim copy to device"}));
  std::map<std::string, Attrs> rows;
  int64_t sum = 0;
  for (const Attrs& row : Json("p/statistics.json").As<std::vector<Attrs>>()) {
    rows[row.get<std::string>("statistical item")] = row;
    sum += row.get<int64_t>("normalization time(ns)");
  }
  for (const char* item : {"planning", "kernels", "copies", "communication", "allocation"}) {
    EXPECT_GT(rows.at(item).get<int64_t>("total number of times"), 0) << item;
  }
  EXPECT_EQ(rows.at("steps").get<int>("total number of times"), 2 * 2);
  EXPECT_EQ(sum, rows.at("steps").get<int64_t>("total time(ns)"));
  EXPECT_THAT(Shell("FLAGS_static_executor_perfstat_filepath=s.json tandem run mlp && cat s.json"),
              Exits(0, "kernels"));
}

TEST_F(Command, PluginsListsPassesWithTheirOptions) {
  EXPECT_THAT(Shell("tandem plugins"), Exits(0, "fuse_all_reduce.so", "max_bytes="));
  ASSERT_THAT(Shell("tandem plugins $PLANTED --json p.json && cat p.json"), Exits(0, "planted.scale", "\"onnx_ops\""));
  EXPECT_FALSE(Json("p.json").AsDict().get<std::vector<Attrs>>("ops").at(0).get<std::string>("name").empty());
}

TEST_F(Command, VersionAndHelpNeedNoPlugin) {
  EXPECT_THAT(Shell("TANDEM_PLUGIN_PATH=absent tandem --version"), Exits(0, "ABI version 1"));
  EXPECT_THAT(Shell("TANDEM_PLUGIN_PATH=absent tandem check --help"), Exits(0, "--against"));
  EXPECT_THAT(Shell("TANDEM_PLUGIN_PATH=absent tandem run mlp"), Exits(2, "absent"));
}

TEST_F(Command, AnExpectedProgramMayNameItsValuesAndGiveItsReasonsOtherwise) {
  const auto write = [&](const char* file, const char* name, const char* forward) {
    Write(file, Str("tandem 1 main { %x = input \"x\" : f32[2] %", name, " = neg(%x) %y = neg(%", name,
                    ") {role = \"backward\", forward = \"", forward, "\", reason = \"", name, "\"} output \"y\" %y }"));
  };
  write("m.tdm", "a", "a");
  write("renamed.tdm", "b", "b");
  write("other.tdm", "a", "x");
  EXPECT_THAT(Shell("tandem opt m.tdm --expect renamed.tdm"), Exits(0));
  EXPECT_THAT(Shell("tandem opt m.tdm --expect other.tdm"), Exits(1, "forward"));
}

TEST_F(Command, TheArchiveRunsAnywhereAndLosesAPluginsOpsWithItsFile) {
  const std::string check =
      "env -i SEED=1 TMPDIR=$TMPDIR 'other place/bin/tandem' check mlp --ranks 2 --pass fuse_all_reduce";
  ASSERT_THAT(Shell("tar -xzf $ROOT/tandem.tar.gz && mv tandem 'other place' && ls 'other place'/include/*"),
              Exits(0, "pass.h", "dlpack.h"));
  EXPECT_THAT(Shell(check), Exits(0, "same"));
  EXPECT_THAT(Shell("mkdir extra; mv 'other place'/lib/tandem/plugins/*reduce.so extra; mv extra/fuse* "
                    "'other place'/lib/tandem/plugins; " +
                    check),
              Exits(2, "no op is called 'reduce_"));
  EXPECT_THAT(Shell("TANDEM_PLUGIN_PATH=extra 'other place/bin/tandem' run mlp"), Exits(0, "loss"));
}

}  // namespace
}  // namespace tandem::cli
