// The cases that need ranks to be processes.
#include <csignal>

#include "tandem/ops/elementwise.h"
#include "testing/conformance/communicators/suite.h"
#include "testing/harness/fixture.h"
#include "testing/support/matchers.h"

namespace tandem::conformance {
namespace {

class ProcessTest : public harness::PassTest, public testing::WithParamInterface<Transport> {
 protected:
  static harness::LaunchResult OnProcesses(int ranks, const std::function<void(Rank&)>& body) {
    harness::LaunchOptions options;
    options.ranks = ranks;
    options.device = GetParam().device;
    options.timeout = 60;
    return RunOnRanks(options, [&](ExecutorOptions executor) {
      executor.communicator = GetParam().communicator;
      Rank rank(executor);
      body(rank);
    });
  }
};

TEST_P(ProcessTest, EveryTypeArrivesBitForBitUnderTheNameOfAFeed) {
  const harness::LaunchResult result = OnProcesses(2, [](Rank& rank) {
    for (const DType dtype : kAllTypes) {
      for (const bool dynamic : {false, true}) {
        rank.NewModule();
        const Type type{dtype, {10, 1000}};
        Value x = rank.main.Input("x", type);
        if (rank.index == 0) Send(x, 1, 0, dynamic);
        if (rank.index == 1) RecvInto(x, 0, 0, dynamic);
        const Tensor fetched = rank.executor.Run(rank.main, {{"x", Pattern(type, rank.index)}}, {"x"})[0];
        EXPECT_TRUE(fetched == Pattern(type, 0)) << ToString(dtype);
      }
    }
  });
  EXPECT_TRUE(result.ok) << result.message;
}

TEST_P(ProcessTest, SixteenRanksMakeProgress) {
  const harness::LaunchResult result = OnProcesses(16, [](Rank& rank) {
    const Value x = rank.Feed(F32({20000}, std::vector<double>(20000, rank.index)));
    const Value passed = Exchange(rank.main, {{x, (rank.index + 1) % 16}}, {{x.type(), (rank.index + 15) % 16}})[0];
    const Value result = AllReduce(x) + passed;
    const Tensor expected = F32({20000}, std::vector<double>(20000, 120 + (rank.index + 15) % 16));
    for (int step = 0; step < 50; ++step) ASSERT_TRUE(rank.Get(result) == expected);
  });
  EXPECT_TRUE(result.ok) << result.message;
}

TEST_P(ProcessTest, CountsThatDifferEndTheJob) {
  const harness::LaunchResult result = OnProcesses(
      2, [](Rank& rank) { rank.Get(AllReduce(rank.Feed(Tensor::Zeros({DType::kF32, {4 + rank.index}})))); });
  EXPECT_FALSE(result.ok);
  EXPECT_EQ(result.code, Code::kInvalidArgument);
  EXPECT_THAT(result.message, testing::ContainsRegex("rank 0 .* 4 f32 .*rank 1 .* 5 f32 "));
}

// Nothing but the kill can end this job: the ranks go on for ever, so no wait times out.
TEST_P(ProcessTest, ARankKilledInACollectiveEndsTheJob) {
  const harness::LaunchResult result = OnProcesses(3, [](Rank& rank) {
    AllReduce(rank.Feed(Tensor::Zeros({DType::kF32, {1 << 20}})));
    rank.Run();
    if (rank.index == 1) {
      std::thread([] {
        std::this_thread::sleep_for(std::chrono::milliseconds(30));
        raise(SIGKILL);
      }).detach();
    }
    while (true) rank.Run();
  });
  EXPECT_FALSE(result.ok);
  EXPECT_EQ(result.failed_rank, 1) << result.message;
}

INSTANTIATE_TEST_SUITE_P(All, ProcessTest, AllTransports(), testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem::conformance
