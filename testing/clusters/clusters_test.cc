// Choosing GPUs, and ranks that mpirun, Slurm or torchrun start, from the command line.
#include <map>
#include <vector>

#include "testing/cli/shell.h"

namespace tandem::cli {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class GpuTest : public ShellTest {
 protected:
  // Rank R says "seed R has GPU N". `environment` may take the four GPUs away.
  Outcome Tandem(const std::string& environment, const std::string& arguments) const {
    return Shell(Str("unset CUDA_VISIBLE_DEVICES FLAGS_selected_gpus; export FAKE_GPUS=4; env ", environment,
                     " tandem ", arguments, " --plugin $ROOT/testing/clusters/fake_gpu.so --device fake_gpu --seed 0"));
  }

  void ExpectGpus(const std::string& environment, const std::string& flags, const std::vector<int>& gpus) const {
    const Outcome outcome = Tandem(environment, "run mlp " + flags);
    for (size_t rank = 0; rank < gpus.size(); ++rank) {
      EXPECT_THAT(outcome, Exits(0, Str("seed ", rank, " has GPU ", gpus[rank]))) << environment << " " << flags;
    }
    EXPECT_THAT(outcome.output, Not(HasSubstr(Str("seed ", gpus.size(), " has"))));
  }
};

TEST_F(GpuTest, TheFlagBeatsTheVisibleListWhichBeatsTheSelectedOne) {
  ExpectGpus("", "", {0, 1, 2, 3});
  ExpectGpus("", "--ranks 2", {0, 1});
  ExpectGpus("FLAGS_selected_gpus=' 3, ,1,'", "", {3, 1});
  ExpectGpus("FLAGS_selected_gpus=0 CUDA_VISIBLE_DEVICES=', 2,,3 '", "", {2, 3});
  ExpectGpus("FLAGS_selected_gpus=0 CUDA_VISIBLE_DEVICES=1,2,3", "--gpus '2, 0,'", {3, 1});
}

TEST_F(GpuTest, RanksShareOnlyOnRequestAndTheVerdictSaysSo) {
  const std::string check = "check mlp --pass fuse_all_reduce --ranks 2 ";
  EXPECT_THAT(Tandem("FAKE_GPUS=1", check), Exits(3, "untested", "2 ranks need as many GPUs", "--share-gpus"));
  EXPECT_THAT(Tandem("FAKE_GPUS=1", check + "--share-gpus"), Exits(0, "same", "share"));
  const Outcome enough = Tandem("", check + "--share-gpus");
  EXPECT_THAT(enough, Exits(0, "same"));
  EXPECT_THAT(enough.output, Not(HasSubstr("share")));
  ExpectGpus("", "--gpus 3,1 --ranks 3 --share-gpus", {3, 1, 3});
}

TEST_F(GpuTest, WhatIsAbsentIsExit3AndWhatIsMalformedExit2) {
  EXPECT_THAT(Tandem("-u FAKE_GPUS", "run mlp"), Exits(3, "no driver"));
  EXPECT_THAT(Tandem("CUDA_VISIBLE_DEVICES=", "run mlp"), Exits(3, "no GPU is visible"));
  EXPECT_THAT(Tandem("CUDA_VISIBLE_DEVICES=2,3", "run mlp --gpus 2"), Exits(3, "no GPU 2", "count from 0"));
  EXPECT_THAT(Tandem("", "run mlp --ranks 5"), Exits(3, "5 ranks need"));
  EXPECT_THAT(Shell("CUDA_VISIBLE_DEVICES= tandem run mlp --device cuda"), Exits(3, "error"));
  EXPECT_THAT(Shell("CUDA_VISIBLE_DEVICES= tandem check mlp -O --device cuda"), Exits(3, "untested"));
  EXPECT_THAT(Tandem("", "run mlp --gpus 0,x"), Exits(2, "'x' in --gpus"));
  EXPECT_THAT(Tandem("", "run mlp --gpus 1,1"), Exits(2, "twice"));
  EXPECT_THAT(Shell("tandem run mlp --gpus 0"), Exits(2, "--device"));
}

TEST_F(GpuTest, CallsThatDoNotMatchAreRefusedBeforeARunStarts) {
  for (const int rank : {0, 1}) {
    Write(Str("r", rank, ".tdm"),
          Str("main { %x = constant {value = dense<f32[]>[1]} %y = all_reduce(%x) {reduction = ",
              rank == 0 ? "\"sum\"" : "\"max\"", "} output \"y\" %y }"));
  }
  const Outcome outcome = Tandem("", "run 'r{rank}.tdm' --communicator fake_queue");
  EXPECT_THAT(outcome, Exits(2, "all_reduce (sum)", "all_reduce (max)"));
  EXPECT_THAT(outcome.output, Not(HasSubstr("has GPU")));
  EXPECT_THAT(Tandem("", "run r0.tdm --ranks 2 --communicator fake_queue"), Exits(0, "y = 2"));
}

class EngineTest : public ShellTest {
 protected:
  // `torchrun N COMMAND...` and `srun N COMMAND...` set those engines' variables, and print each rank's exit status.
  Outcome Script(const std::string& script) const {
    return Shell(R"(
      PATH=$ROOT/testing/clusters:$PATH
      mkdir -p shared; export TANDEM_SHARED_FOLDER=shared
      start() {
        for ((rank = 0; rank < $3; ++rank)); do
          (env $1=$rank $2=$3 "${@:4}"; echo "rank $rank exits with $?") &
        done
        wait
      }
      torchrun() { start RANK WORLD_SIZE "$@"; }
      srun() { start SLURM_PROCID SLURM_NTASKS "$@"; }
      # `hosts 'VARIABLES' 'VARIABLES' ARGUMENT...` runs tandem on two fake hosts, which fake_host.cc describes.
      hosts() {
        local rank=(-np 1 env LD_PRELOAD=$ROOT/testing/clusters/libfake_host.so)
        mpirun "${rank[@]}" $1 tandem "${@:3}" : "${rank[@]}" $2 tandem "${@:3}"
      }
      unset CUDA_VISIBLE_DEVICES FLAGS_selected_gpus; export FAKE_GPUS=4
      on_gpus="--plugin $ROOT/testing/clusters/fake_gpu.so --device fake_gpu --seed 0"
      # Whether rank 1 has taken a step.
      await_step() { until compgen -G 'shared/*/run/rank-1.steps*' >/dev/null; do kill -0 $victim || exit 99; sleep 0.05; done; }
      train='run mlp --steps 3 --seed 5 --threads 1'
    )" + script);
  }

  // Runs two ranks, each with variables of its own, on fake GPUs. Rank R says "seed R has GPU N".
  Outcome OnGpus(const std::string& first, const std::string& second, const std::string& flags = "") const {
    return Script(Str("hosts '", first, "' '", second, "' run mlp $on_gpus ", flags));
  }

  static auto TakeGpus(int first, int second) {
    return Exits(0, Str("seed 0 has GPU ", first), Str("seed 1 has GPU ", second));
  }

  void ExpectNothingLeft() const {
    EXPECT_EQ(WorkerCount(), 0);
    EXPECT_TRUE(std::filesystem::is_empty(Path("shared")));
  }
};

TEST_F(EngineTest, EveryEngineTrainsAsTheLauncherDoes) {
  const Outcome outcome = Script(R"(
    set -e
    tandem $train --ranks 3 --save own.safetensors
    torchrun 3 tandem $train --save torchrun.safetensors
    srun 3 tandem $train --save srun.safetensors
    mpirun -np 3 tandem $train --save shm.safetensors
    mpirun -np 3 tandem $train --save mpi.safetensors --communicator mpi)");
  ASSERT_THAT(outcome, Exits(0));
  int clean_exits = 0;
  for (size_t at = 0; (at = outcome.output.find("exits with 0", at)) != std::string::npos; ++at) ++clean_exits;
  EXPECT_EQ(clean_exits, 6) << outcome.output;
  for (const char* name : {"torchrun", "srun", "shm", "mpi"}) {
    EXPECT_TRUE(Read(Str(name, ".safetensors")) == Read("own.safetensors")) << name;
  }
  ExpectNothingLeft();
}

TEST_F(EngineTest, ChecksGiveTheirVerdictsOverMpi) {
  const std::string check = "mpirun -np 2 tandem check mlp --communicator mpi $PLANTED --pass ";
  EXPECT_THAT(Script(check + "fuse_all_reduce"), Exits(0, "same"));
  ExpectNothingLeft();
  EXPECT_THAT(Script(check + "planted.average"), Exits(1, "different", "planted.average"));
  EXPECT_THAT(Script(check + "planted.misbehave:how=crash"), Exits(1, "failed", "rank 1", "signal 11"));
  EXPECT_EQ(WorkerCount(), 0);
}

TEST_F(EngineTest, AllRanksExitAsRank0Does) {
  EXPECT_THAT(Script("srun 2 tandem run absent.tdm"), Exits(0, "rank 0 exits with 2", "rank 1 exits with 2"));
  EXPECT_THAT(Script("srun 3 tandem run mlp --ranks 2"), Exits(0, "Slurm started 3 ranks", "rank 2 exits with 2"));
  EXPECT_THAT(Script("torchrun 2 tandem run mlp --ranks 3"), Exits(0, "torchrun started 2", "rank 1 exits with 2"));
  ExpectNothingLeft();
}

TEST_F(EngineTest, ARankThatNeverComesIsNamed) {
  EXPECT_THAT(Script("RANK=0 WORLD_SIZE=2 tandem run mlp --timeout 0.2"), Exits(1, "[1] did not come"));
  EXPECT_THAT(Script("RANK=1 WORLD_SIZE=2 tandem run mlp --timeout 0.2"), Exits(1, "rank 0 did not come"));
  ExpectNothingLeft();
}

TEST_F(EngineTest, TheStartOfMpiHasADeadline) {
  EXPECT_THAT(OnGpus("", "FAKE_GPU_HANGS=1", "--communicator mpi --timeout 3"),
              Exits(2, "rank 0 waited 3 s for MPI to start", "rank 1 did not come"));
  EXPECT_EQ(WorkerCount(), 0);
}

TEST_F(EngineTest, GpusAreToldApartByUuid) {
  // This is how `srun --gpus-per-task=1` looks under ConstrainDevices.
  EXPECT_THAT(OnGpus("FAKE_ALLOWED_GPUS=2 CUDA_VISIBLE_DEVICES=0", "FAKE_ALLOWED_GPUS=3 CUDA_VISIBLE_DEVICES=0"),
              TakeGpus(2, 3));
  EXPECT_THAT(OnGpus("CUDA_VISIBLE_DEVICES=1,2", "CUDA_VISIBLE_DEVICES=1"), TakeGpus(2, 1));
  EXPECT_THAT(OnGpus("CUDA_VISIBLE_DEVICES=2", "FAKE_ALLOWED_GPUS=2"), Exits(3, "2 ranks need as many GPUs"));
  EXPECT_THAT(OnGpus("", "CUDA_VISIBLE_DEVICES="), Exits(3, "no GPU is visible to rank 1"));
}

TEST_F(EngineTest, AReplayTellsTheGpusOfItsFolderApart) {
  EXPECT_THAT(Script(R"(
    tandem check mlp --ranks 2 $on_gpus $PLANTED --pass planted.average --shrink 0 >/dev/null 2>&1
    export CUDA_VISIBLE_DEVICES=0
    hosts FAKE_ALLOWED_GPUS=2 FAKE_ALLOWED_GPUS=3 replay $(dirname $(find tmp -name reproduction.json)))"),
              Exits(1, "different", "has GPU 2", "has GPU 3"));
}

TEST_F(EngineTest, ContainersShareTheirMachinesGpusButHostsWithOneNameDoNot) {
  EXPECT_THAT(OnGpus("FAKE_PID_NAMESPACE=a", "FAKE_PID_NAMESPACE=b"), TakeGpus(0, 1));
  EXPECT_THAT(OnGpus("FAKE_BOOT_ID=a", "FAKE_BOOT_ID=b"), TakeGpus(0, 0));
}

TEST_F(EngineTest, HostsTrainAndCheckThroughNfs) {
  const Outcome outcome = Script(R"(
    set -e
    export FAKE_NFS=$(realpath shared)
    tandem $train --ranks 2 --save own.safetensors
    hosts FAKE_BOOT_ID=a FAKE_BOOT_ID=b $train --save nfs.safetensors --timeout 20
    cmp own.safetensors nfs.safetensors
    hosts FAKE_BOOT_ID=a FAKE_BOOT_ID=b check mlp --pass fuse_all_reduce --situations given --timeout 20)");
  EXPECT_THAT(outcome, Exits(0, "same"));
  ExpectNothingLeft();
}

TEST_F(EngineTest, AProfilePutsHostsThatBootedDaysApartOnOneTimeLine) {
  ASSERT_THAT(Script("hosts FAKE_BOOT_ID=a 'FAKE_BOOT_ID=b FAKE_UPTIME_DAYS=9' $train --profile p"), Exits(0));
  std::map<int, std::vector<std::pair<double, double>>> all_reduces;
  for (const Attrs& event : Json("p/trace.json").AsDict().get<std::vector<Attrs>>("traceEvents")) {
    if (event.get<std::string>("name") != "all_reduce") continue;
    const auto start = event.get<double>("ts");
    all_reduces[event.get<int>("pid")].emplace_back(start, start + event.get<double>("dur"));
  }
  // Neither rank can end an all-reduce before the other has begun it. Reading the two clocks may be a little off.
  constexpr double kSlackMicroseconds = 1e6;
  ASSERT_FALSE(all_reduces[0].empty());
  ASSERT_EQ(all_reduces[0].size(), all_reduces[1].size());
  for (size_t i = 0; i < all_reduces[0].size(); ++i) {
    for (const int rank : {0, 1}) {
      EXPECT_LT(all_reduces[rank][i].first, all_reduces[1 - rank][i].second + kSlackMicroseconds);
    }
  }
}

TEST_F(EngineTest, FilesOfAKilledJobDoNotDisturbTheNext) {
  EXPECT_THAT(Script(R"(
    RANK=1 WORLD_SIZE=2 tandem run mlp &
    until [[ -s $(echo shared/.tandem-*.news) ]]; do kill -0 $! || exit 99; sleep 0.05; done
    kill -KILL $!; wait
    torchrun 2 tandem run mlp)"),
              Exits(0, "rank 0 exits with 0", "rank 1 exits with 0"));
  ExpectNothingLeft();
}

TEST_F(EngineTest, ARankThatIsStoppedEndsTheJob) {
  EXPECT_THAT(Script(R"(
    export WORLD_SIZE=2
    RANK=1 tandem run mlp --steps 100000000 & victim=$!
    RANK=0 tandem run mlp --steps 100000000 & leader=$!
    await_step; kill $victim; wait $leader)"),
              Exits(1, "rank 1 was lost while running step", "signal 15"));
  EXPECT_EQ(WorkerCount(), 0);
}

TEST_F(EngineTest, OddVariablesAreRefusedAndABatchScriptIsNoEngine) {
  EXPECT_THAT(Script("RANK=2 WORLD_SIZE=2 tandem run mlp"), Exits(2, "must be below WORLD_SIZE"));
  EXPECT_THAT(Script("SLURM_PROCID=x SLURM_NTASKS=2 tandem run mlp"), Exits(2, "SLURM_PROCID must be a whole number"));
  EXPECT_THAT(Script("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=2 tandem run mlp"), Exits(0, "step 0"));
  for (const char* alone :
       {"SLURM_STEP_ID=-5", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=0 TANDEM_IGNORE_LAUNCHER=1"}) {
    EXPECT_THAT(Script(Str(alone, " SLURM_PROCID=0 SLURM_NTASKS=2 tandem run mlp --timeout 20")), Exits(0, "step 0"))
        << alone;
  }
  EXPECT_THAT(Script("tandem run mlp --ranks 2 --communicator mpi"), Exits(2, "mpirun"));
  EXPECT_THAT(Script("tandem run mlp --ranks 2 --communicator smh"), Exits(2, "'shm'"));
}

}  // namespace
}  // namespace tandem::cli
