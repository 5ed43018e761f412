#include "testing/harness/launcher.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "testing/harness/records.h"
#include "testing/harness/worker_link.h"
#include "testing/support/matchers.h"

namespace tandem::harness {
namespace {

using ::testing::HasSubstr;

// The workers are this test. A job's `model` says what its last rank is to do.
class LauncherTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    WorkerLink* link = WorkerLink::Current();
    if (link == nullptr) return;
    int status = 0;
    bool lingers = false;
    while (const std::optional<LaunchFiles> files = link->NextJob()) {
      const Job job = Job::FromAttrs(ReadRecord(files->job()).fields);
      const std::string order = link->rank() + 1 == job.world_size ? job.options.model : "";
      link->Announce("obeying");
      if (order == "crash") raise(SIGKILL);
      if (order == "hang") pause();
      if (order == "exit badly") status = 7;
      lingers = order == "fail and linger";
      Attrs outcome{{"process", getpid()}};
      if (order.starts_with("fail"))
        outcome = {{"error", "no luck"}, {"code", int{TDM_INTERNAL}}, {"bad_input", false}, {"step", 2}};
      AppendRecord(files->outcome(link->rank()), {outcome});
    }
    if (lingers) pause();
    _exit(status);
  }

  LaunchResult Launch(int ranks, const std::string& order, double timeout = 60) {
    Job job;
    job.world_size = ranks;
    job.options.model = order;
    job.options.timeout = timeout;
    return launcher->Launch(job, "job");
  }

  std::vector<int> Processes(int ranks) {
    EXPECT_EQ(Launch(ranks, "").message, "");
    std::vector<int> processes(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      processes[rank] = ReadRecord(launcher->files("job").outcome(rank)).fields.get<int>("process");
    }
    return processes;
  }

  // The grace lets a rank that is only slow keep its worker.
  std::unique_ptr<Launcher> launcher = std::make_unique<Launcher>(WorkerCommand{{OwnExecutable()}, {}, 60});
};

TEST_F(LauncherTest, WorkersServeJobsOfAnySize) {
  const std::vector<int> first = Processes(2);
  for (int job = 0; job < 500; ++job) ASSERT_EQ(Processes(2), first);
  EXPECT_EQ(Processes(1)[0], first[0]);
  EXPECT_EQ(Processes(3)[1], first[1]);
  EXPECT_TRUE(launcher->Finish().ok);
  EXPECT_NE(Processes(2)[0], first[0]);
}

TEST_F(LauncherTest, OnlyAWorkerThatDiedIsReplaced) {
  const std::vector<int> first = Processes(2);
  EXPECT_THAT(Launch(2, "fail").message, HasSubstr("rank 1, step 2: no luck"));
  EXPECT_EQ(Processes(2), first);
  const LaunchResult crash = Launch(2, "crash");
  EXPECT_EQ(crash.signal, SIGKILL);
  EXPECT_EQ(crash.phase, "obeying");
  EXPECT_THAT(Processes(2), ::testing::ElementsAre(first[0], ::testing::Ne(first[1])));
}

TEST_F(LauncherTest, AWorkerThatHangsIsKilledAndReplaced) {
  const int hanging = Processes(1)[0];
  EXPECT_EQ(Launch(1, "hang", 0.01).code, Code::kDeadlineExceeded);
  EXPECT_EQ(kill(hanging, 0), -1);
  EXPECT_NE(Processes(1)[0], hanging);
}

TEST_F(LauncherTest, ABadExitShowsAtTheEnd) {
  EXPECT_TRUE(Launch(2, "exit badly").ok);
  EXPECT_THAT(launcher->Finish().message, HasSubstr("rank 1 exited with status 7"));
}

TEST_F(LauncherTest, AnErrorIsReportedThoughItsWorkerCannotExit) {
  Job job;
  job.options.model = "fail and linger";
  job.options.timeout = 0.01;
  EXPECT_THAT(launcher->LaunchOnce(job, "job").message, HasSubstr("no luck"));
}

TEST_F(LauncherTest, AFailureKeepsTheFolderUnlessItIsDiscarded) {
  for (const bool discards : {true, false}) {
    const std::string folder = launcher->folder().path();
    EXPECT_FALSE(Launch(1, "fail").ok);
    if (discards) launcher->Discard("job");
    launcher = std::make_unique<Launcher>(WorkerCommand{{OwnExecutable()}});
    EXPECT_EQ(std::filesystem::exists(folder), !discards || EnvironmentFlag("DEBUG"));
  }
}

TEST(PlacementTest, RanksThatSeeTheSameGpusTakeThemInTurn) {
  LaunchOptions options;
  options.device = "sim";
  options.gpus = "4,6";
  const Placement by_host = Place(options, 0, {{"a", ""}, {"b", ""}, {"a", ""}, {"b", ""}});
  EXPECT_EQ(by_host.device_indices, (std::vector{4, 4, 6, 6}));
  EXPECT_EQ(by_host.shortage, "");
  options.gpus = "0";
  EXPECT_EQ(Place(options, 0, {{"a", "2"}, {"a", "3"}}).shortage, "");
  EXPECT_THAT(Place(options, 0, {{"a", ""}, {"a", ""}}).shortage, HasSubstr("2 ranks need as many GPUs on one host"));
}

TEST(PlacementTest, CpusOnSeveralHostsUseMpi) {
  LaunchOptions options;
  EXPECT_EQ(Place(options, 0, {{"a", ""}, {"a", ""}}).communicator, "");
  EXPECT_EQ(Place(options, 0, {{"a", ""}, {"b", ""}}).communicator, "mpi");
  options.communicator = "shm";
  EXPECT_THAT([&] { Place(options, 0, {{"a", ""}, {"b", ""}}); }, FailsWith(Code::kInvalidArgument, "several hosts"));
}

}  // namespace
}  // namespace tandem::harness
