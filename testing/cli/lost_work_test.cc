// What a run keeps when it stops early, and the files that no command may replace.
#include "io/tensor_file.h"
#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class LostWork : public ShellTest {
 protected:
  // Defines `start FLAGS`, which returns once a long run has printed some steps, and `worker`, which prints a worker's
  // id.
  Outcome WithLongRun(const std::string& script) const {
    return Shell(R"(set -m
      start() {
        rm -f printed
        tandem "$@" --steps 100000000 --seed 1 >printed 2>errors & launcher=$!
        until grep -qs 'step 3:' printed; do kill -0 $launcher || exit 99; sleep 0.05; done
      }
      worker() { cut -d' ' -f1 /proc/$launcher/task/$launcher/children; }
      )" + script);
  }

  int64_t StepsIn(const std::string& checkpoint) const {
    return std::stoll(io::ReadTensorFile(Path(checkpoint)).metadata.get<std::string>("tandem.steps"));
  }

  // Expects the checkpoint to be, byte for byte, that of a run which was asked for just that many steps.
  void ExpectWholeSteps(const std::string& checkpoint, const std::string& flags) const {
    EXPECT_THAT(Shell(Str("tandem run ", flags, " --seed 1 --steps ", StepsIn(checkpoint),
                          " --save whole.safetensors >/dev/null && cmp whole.safetensors ", checkpoint)),
                Exits(0));
  }
};

TEST_F(LostWork, ASignalSavesTheLastStepThatWasPrinted) {
  // A terminal and a scheduler signal the whole process group.
  for (const auto& [signal, status] : {std::pair("-INT -- -", 128 + SIGINT),
                                       {"-TERM ", 128 + SIGTERM},
                                       {"-TERM -- -", 128 + SIGTERM},
                                       {"-HUP ", 128 + SIGHUP}}) {
    ASSERT_THAT(WithLongRun(Str("start run mlp --ranks 2 --save w.safetensors --json r.json; kill ", signal,
                                "$launcher; wait $launcher; status=$?; cat errors; exit $status")),
                Exits(status, "--load goes on from there"));
    const int64_t steps = StepsIn("w.safetensors");
    EXPECT_THAT(Shell("tail -1 printed").output, StartsWith(Str("step ", steps - 1, ": loss"))) << signal;
    EXPECT_EQ(Json("r.json").AsDict().get<std::vector<Attrs>>("scalars").size(), steps);
    ExpectWholeSteps("w.safetensors", "mlp --ranks 2");
    EXPECT_EQ(WorkerCount(), 0);
  }
}

TEST_F(LostWork, AClosedPipeSavesToo) {
  ASSERT_THAT(Shell("tandem run mlp --seed 1 --steps 100000000 --save w.safetensors | head -3"), Exits(0, "step 0"));
  ExpectWholeSteps("w.safetensors", "mlp");
  EXPECT_TRUE(WorkFoldersAreGone());
}

TEST_F(LostWork, ABadLabelKeepsTheStepsBeforeIt) {
  Tensor labels = Tensor::Zeros({DType::kI64, {16}});
  labels.data<int64_t>()[15] = 99;
  io::WriteTensorFile(
      Path("feed.npz"),
      {{"x", Tensor::FromValues({DType::kF32, {16, 2}}, std::vector<double>(32, 0.5))}, {"labels", labels}});
  const std::string job = "mlp:features=2 --feed feed.npz --batch 2 --ranks 2";
  for (const char* more : {"", "--save-every 3"}) {
    EXPECT_THAT(Shell(Str("rm -f w.safetensors; tandem run ", job, " --seed 1 --steps 8 --save w.safetensors ", more)),
                Exits(1, "step 6: loss", "step 7", "99", "w.safetensors has the state after step 6"));
    EXPECT_EQ(StepsIn("w.safetensors"), 7);
    ExpectWholeSteps("w.safetensors", job);
  }
}

TEST_F(LostWork, AKilledWorkerLeavesTheLastPeriodicSave) {
  for (const char* every : {"2", "1ms"}) {
    EXPECT_THAT(
        WithLongRun(Str("rm -f w.safetensors; start run mlp --ranks 2 --save w.safetensors --save-every ", every,
                        "; until [[ -e w.safetensors ]]; do sleep 0.05; done; kill -KILL $(worker); wait $launcher; "
                        "status=$?; cat errors; exit $status")),
        Exits(1, "came from outside", "w.safetensors has the state after step"));
    ExpectWholeSteps("w.safetensors", "mlp --ranks 2");
  }
  EXPECT_THAT(Shell("tandem run mlp --save w.safetensors --save-every soon"), Exits(2, "--save-every", "'soon'"));
}

TEST_F(LostWork, AWorkerThatIsKilledFromOutsideIsNoVerdict) {
  const Outcome outcome = Shell(R"(
    tandem check mlp --ranks 2 --pass fuse_all_reduce --steps 100000000 --json r.json 2>&1 & launcher=$!
    children=/proc/$launcher/task/$launcher/children
    until [[ $(wc -w <$children) == 2 ]]; do kill -0 $launcher || exit 99; sleep 0.05; done
    kill -KILL $(cut -d' ' -f1 $children); wait $launcher)");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.output.substr(0, outcome.output.find('\n')),
              HasSubstr("signal 9 (Killed), which came from outside"));
  EXPECT_FALSE(Json("r.json").AsDict().has("verdict"));
}

// A limit on the size of files stands in for the disk.
TEST_F(LostWork, AFullDiskIsNoVerdict) {
  const Outcome outcome = Shell(
      "set -o pipefail; (ulimit -S -f 8; tandem check gpt --pass fuse_optimizer "
      "--save w.safetensors 2>&1) | cat");
  EXPECT_THAT(outcome, Exits(2, "File too large"));
  EXPECT_THAT(outcome.output, Not(HasSubstr("failed")));
}

TEST_F(LostWork, BadWeightsReplaceNoGoodFile) {
  ASSERT_THAT(Shell("tandem run mlp --save w.safetensors"), Exits(0));
  const std::string good = Read("w.safetensors");
  const std::string files = " --load w.safetensors --save ./w.safetensors";
  EXPECT_THAT(Shell("tandem run mlp --optimizer adamw:lr=1e30 --steps 9" + files),
              Exits(1, "not finite", "left as it was"));
  EXPECT_THAT(Shell("tandem check mlp:batch=5 --ranks 2 --shrink 0 $FAULTS --pass faults.mean_of_means" + files),
              Exits(1, "different", "left as it was"));
  EXPECT_THAT(Shell("tandem run mlp:train=false" + files), Exits(2, "would lose"));
  EXPECT_EQ(Read("w.safetensors"), good);
  EXPECT_THAT(Shell("tandem check mlp --ranks 2 --pass fuse_all_reduce" + files), Exits(0, "same"));
  EXPECT_EQ(StepsIn("w.safetensors"), 4);
}

TEST_F(LostWork, ASaveOnTheWayToInfinityKeepsTheEarlierFile) {
  const std::string run = "tandem run mlp --seed 1 --load w.safetensors --save w.safetensors --steps 60 --optimizer ";
  ASSERT_THAT(Shell("tandem run mlp --optimizer sgd --save w.safetensors && " + run + "sgd --save-every 1"), Exits(0));
  EXPECT_FALSE(std::filesystem::exists(Path("w.before.safetensors")));
  const std::string good = Read("w.safetensors");
  EXPECT_THAT(Shell(run + "sgd:lr=1e4 --save-every 1h"), Exits(1, "left as it was"));
  EXPECT_EQ(Read("w.safetensors"), good);
  EXPECT_THAT(Shell(run + "sgd:lr=1e4 --save-every 1"), Exits(1, "keeps its last save", "w.before.safetensors"));
  EXPECT_EQ(Read("w.before.safetensors"), good);
}

TEST_F(LostWork, NoOutputReplacesAnInputOrAnotherOutput) {
  Write("m.tdm", R"(main { %x = input "x" : f32[1] %y = neg(%x) output "y" %y })");
  io::WriteTensorFile(Path("x.npz"), {{"x", Tensor::Of<float>({1}, {3})}});
  const std::string feed = Read("x.npz");
  ASSERT_THAT(Shell("ln -s x.npz soft.npz; ln x.npz hard.npz; tandem run mlp --save w.safetensors"), Exits(0));
  for (const char* flags : {"--out ./x.npz", "--out tmp/../x.npz", "--out soft.npz", "--out hard.npz", "--json x.npz",
                            "--json ./m.tdm", "--out y.npz --json ./y.npz"}) {
    EXPECT_THAT(Shell(Str("tandem run m.tdm --feed x.npz ", flags)), Exits(2, "would overwrite")) << flags;
  }
  EXPECT_THAT(Shell("tandem check m.tdm --feed x.npz -O --json ./x.npz"), Exits(2, "would overwrite"));
  EXPECT_THAT(Shell("tandem run mlp --load w.safetensors --out ./w.safetensors"), Exits(2, "would overwrite"));
  Write("a,b.txt", std::string(100, 'x'));
  EXPECT_THAT(Shell("tandem run gpt:text=a,b.txt,layers=1 --json a,b.txt"), Exits(2, "would overwrite"));
  EXPECT_EQ(Read("x.npz"), feed);
}

// Each step gives 256 KiB of logits, and no file may pass 4 MiB.
TEST_F(LostWork, TheWorkFolderDoesNotGrowWithTheOutputs) {
  EXPECT_THAT(
      Shell("set -o pipefail; (ulimit -S -f 4096; tandem run gpt:train=false,layers=1 --steps 100 2>&1) | tail"),
      Exits(0, "step 99"));
}

}  // namespace
}  // namespace tandem::cli
