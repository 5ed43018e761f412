#include "check/launch/launcher.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "check/launch/placement.h"
#include "check/launch/worker_link.h"
#include "check/messages/wire.h"
#include "testing/support/matchers.h"

namespace tandem::harness {
namespace {

using ::testing::HasSubstr;

// The workers are this test. A job's `model` says what its last rank is to do, and an outcome gives the
// worker's process id as its memory.
class LauncherTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    const char* variable = std::getenv(kWorkerVariable);
    int ends[3];
    if (variable == nullptr || !(std::istringstream(variable) >> ends[0] >> ends[1] >> ends[2])) return;
    WorkerLink link(ends[0], ends[1], ends[2]);
    int status = 0;
    bool lingers = false;
    while (const std::optional<JobFiles> files = link.NextJob()) {
      const auto job = Parse<Job>(io::FileBytes(files->job()).bytes());
      const std::string order = link.rank() + 1 == job.world_size ? job.request.model : "";
      link.Announce("obeying");
      if (order == "crash") raise(SIGUSR1);
      if (order == "hang") pause();
      if (order == "exit badly") status = 7;
      lingers = order == "fail and linger";
      Outcome outcome{.peak_rss_bytes = getpid()};
      if (order.starts_with("fail")) outcome.failure = {{.ok = false, .message = "no luck", .failed_step = 2}};
      AppendRecord(files->outcome(link.rank()), {outcome});
      link.Done();
    }
    if (lingers) pause();
    _exit(status);
  }

  LaunchResult Launch(int ranks, const std::string& order, double timeout = 60) {
    Job job;
    job.world_size = ranks;
    job.request.model = order;
    job.request.timeout = timeout;
    return launcher->Launch(job, "job");
  }

  std::vector<int> Processes(int ranks) {
    EXPECT_EQ(Launch(ranks, "").message, "");
    std::vector<int> processes(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      processes[rank] = static_cast<int>(launcher->Result("job", rank).outcome.peak_rss_bytes);
    }
    return processes;
  }

  // The grace lets a rank that is only slow keep its worker.
  const Context context{{.arguments = ThisProgram().arguments, .grace_seconds = 60}};
  const LaunchOptions options{.temporary_folder = ::testing::TempDir()};
  std::unique_ptr<Launcher> launcher = std::make_unique<Launcher>(context, options);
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
  EXPECT_EQ(crash.signal, SIGUSR1);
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
  job.request.model = "fail and linger";
  job.request.timeout = 0.01;
  EXPECT_THAT(launcher->Launch(job, "job", /*is_last=*/true).message, HasSubstr("no luck"));
}

TEST_F(LauncherTest, AFailureKeepsTheFolderUnlessItIsDiscarded) {
  for (const bool discards : {true, false}) {
    const std::string folder = launcher->files("").folder;
    EXPECT_FALSE(Launch(1, "fail").ok);
    if (discards) launcher->Discard("job");
    launcher.reset();
    launcher = std::make_unique<Launcher>(context, options);
    EXPECT_EQ(std::filesystem::exists(folder), !discards);
  }
}

Job Placed(const LaunchOptions& options, const std::vector<Site>& sites) {
  Job job{{{options}}};
  Place(job, 0, sites);
  return job;
}

TEST(PlacementTest, RanksThatSeeTheSameGpusTakeThemInTurn) {
  LaunchOptions options;
  options.device = "sim";
  options.gpus = "4,6";
  const Placement by_host = Placed(options, {{"a", ""}, {"b", ""}, {"a", ""}, {"b", ""}}).placement;
  EXPECT_EQ(by_host.device_indices, (std::vector{4, 4, 6, 6}));
  EXPECT_EQ(by_host.shortage, "");
  options.gpus = "0";
  EXPECT_EQ(Placed(options, {{"a", "2"}, {"a", "3"}}).placement.shortage, "");
  EXPECT_THAT(Placed(options, {{"a", ""}, {"a", ""}}).placement.shortage,
              HasSubstr("2 ranks need as many GPUs on one host"));
}

TEST(PlacementTest, ContainersOfOneMachineTakeItsGpusInTurn) {
  LaunchOptions options;
  options.device = "sim";
  options.gpus = "0,1";
  EXPECT_EQ(Placed(options, {{"a", "", "m"}, {"b", "", "m"}}).placement.device_indices, (std::vector{0, 1}));
}

TEST(PlacementTest, OnlyRanksThatShareCoresDivideThem) {
  const int half = std::max(1, CoreCount() / 2);
  EXPECT_EQ(Placed({}, {{"a", "", "m", "0-15"}, {"a", "", "m", "16-31"}}).request.threads, CoreCount());
  EXPECT_EQ(Placed({}, {{"a", "", "m", "0-31"}, {"a", "", "m", "0-31"}}).request.threads, half);
  EXPECT_EQ(Placed({}, {{"a", "", "m", "0-31"}, {"b", "", "m", "0-31"}}).request.threads, half);
}

TEST(PlacementTest, CpusOnSeveralHostsUseMpi) {
  LaunchOptions options;
  EXPECT_EQ(Placed(options, {{"a", ""}, {"a", ""}}).request.communicator, "");
  EXPECT_EQ(Placed(options, {{"a", ""}, {"b", ""}}).request.communicator, "mpi");
  options.communicator = "shm";
  EXPECT_THAT([&] { Placed(options, {{"a", ""}, {"b", ""}}); }, FailsWith(Code::kInvalidArgument, "several hosts"));
}

}  // namespace
}  // namespace tandem::harness
