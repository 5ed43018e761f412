// What is NCCL's own, beyond the communicator suite: deadlines, aborts, and the ways round what NCCL lacks.
#include <cmath>

#include "tandem/guards.h"
#include "tandem/ops/elementwise.h"
#include "tandem/variables.h"
#include "testing/conformance/communicators/suite.h"
#include "testing/support/matchers.h"

namespace tandem::conformance {
namespace {

using ::testing::AnyOf;

// A user's environment may ask for this, and every deadline must hold all the same.
const int kAsksForBlockingCalls = setenv("NCCL_COMM_BLOCKING", "1", /*replace=*/1);

class NcclTest : public ThreadedTest {};
INSTANTIATE_TEST_SUITE_P(On, NcclTest, AllTransports(), testing::PrintToStringParamName());

// It also limits the start of NCCL, which on a busy GPU takes seconds.
double Timeout() {
  const char* seconds = std::getenv("TANDEM_TEST_TIMEOUT");
  return seconds == nullptr ? 20 : std::stod(seconds);
}

// With sockets, a rank may learn of the other's abort before its own deadline.
auto EndsTheWait(const std::string& call) {
  return AnyOf(FailsWith(Code::kDeadlineExceeded, call), FailsWith(Code::kAborted, call));
}

// Both ranks wait for a message, on a stream of its own, that the update of a variable needs.
TEST_P(NcclTest, ADeadlockEndsAtTheDeadlineAndUpdatesNoVariable) {
  const auto body = [](Rank& rank) {
    const Value x = rank.Feed(F32(1));
    Exchange(rank.main, {{x, 1 - rank.index}}, {{x.type(), 1 - rank.index}});
    rank.Run();

    rank.NewModule();
    const Value w = Variable(rank.module, "w", {DType::kF32, {}}, ConstantInit(5));
    Value received;
    {
      const StreamGuard guard(rank.main, 1);
      received = Recv(rank.main, w.type(), 1 - rank.index);
    }
    rank.main.Assign("w", w * received);
    rank.executor.Run(rank.module.startup());
    // Each of the matcher's two halves would run the step anew.
    const auto error = EndsTheWait(Str("recv of 1 f32 element from rank ", 1 - rank.index));
    for (int attempt = 0; attempt < 2; ++attempt) {
      try {
        rank.Run();
        ADD_FAILURE() << "the step ended well";
      } catch (const Error& thrown) {
        EXPECT_THAT([&] { throw thrown; }, error);
      }
      EXPECT_EQ(rank.executor.scope().Get("w"), F32(5));
    }

    rank.NewModule();
    EXPECT_EQ(rank.Get(rank.Feed(F32(1)) + 1.0), F32(2));
  };
  OnRanks(2, body, Timeout());
}

TEST_P(NcclTest, AWaitForAPeerThatLeftEnds) {
  const auto body = [](Rank& rank) {
    Barrier(rank.main);
    rank.Run();
    if (rank.index == 0) return;
    EXPECT_THAT([&] { rank.Run(); }, EndsTheWait("barrier"));
  };
  OnRanks(2, body, Timeout());
}

TEST(MeetingTest, ARankThatNeverJoinsIsNamed) {
  std::string folder = testing::TempDir() + "alone_XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  EXPECT_THAT([&] { Executor({.device = "cuda", .world_size = 2, .rendezvous = folder, .timeout = 0.1}); },
              FailsWith(Code::kDeadlineExceeded, "for rank 1 to join"));
  std::filesystem::remove_all(folder);
}

TEST_P(NcclTest, FoldsAndAllToAllsAreWholeBeyondTheScratchMemory) {
  constexpr int64_t kHalf = (2 << 20) + 3;
  OnRanks(2, [](Rank& rank) {
    const auto ramp = [](int64_t count, float start, float step) {
      const Tensor tensor({DType::kF32, {count}});
      for (int64_t i = 0; i < count; ++i) static_cast<float*>(tensor.raw())[i] = start + step * static_cast<float>(i);
      return tensor;
    };
    const auto half_of = [&](int member, int half) {
      return ramp(2 * kHalf, 7.0F * member, 1).Block({half * kHalf}, {kHalf});
    };
    const Value x = rank.Feed(ramp(2 * kHalf, 7.0F * rank.index, 1)) * 1.0;
    const std::vector<Tensor> results = rank.Run({ReduceScatter(x, 0, "min"), AllReduce(x, "max"), AllToAll(x, 0, 0)});
    EXPECT_TRUE(results[0] == half_of(0, rank.index));
    EXPECT_TRUE(results[1] == ramp(2 * kHalf, 7, 1));
    for (const int member : {0, 1})
      EXPECT_TRUE(results[2].Block({member * kHalf}, {kHalf}) == half_of(member, rank.index));
  });
}

TEST_P(NcclTest, CarriesOpsThatArePlacedOnTheHost) {
  OnRanks(2, [](Rank& rank) {
    const DeviceGuard guard(rank.main, "cpu");
    const Value x = rank.Feed(F32({2}, {1.0 + rank.index, 5}));
    const int reversed = rank.module.AddGroup({1, 0});
    EXPECT_THAT(rank.Run({AllReduce(x, "mean"), AllGather(x, 0, reversed), Reduce(x, 0), Broadcast(x, 1)}),
                testing::ElementsAre(F32({2}, {1.5, 5}), F32({4}, {2, 5, 1, 5}),
                                     rank.index == 0 ? F32({2}, {3, 10}) : F32({2}, {0, 0}), F32({2}, {2, 5})));
    EXPECT_EQ(rank.executor.statistics().get<int>("host_to_device_copies"), 0);
  });
}

TEST_P(NcclTest, KernelsBetweenCollectivesAreReplayed) {
  OnRanks(2, [](Rank& rank) {
    const Value y = -(AllReduce(rank.main.Input("x", {DType::kF32, {}}) * 2.0 + 1.0) * 3.0);
    for (int step = 0; step < 4; ++step) {
      rank.feeds.set("x", F32(step + rank.index));
      EXPECT_EQ(rank.Get(y), F32(-3 * (4 * step + 4)));
    }
    EXPECT_EQ(rank.executor.statistics().get<int>("replayed_kernels"), 4);
  });
}

TEST(OtherCommunicatorTest, IsNotHandedTheMemoryOfAGpu) {
  OnThreads({"shm", "cuda"}, 1, [](Rank& rank) {
    EXPECT_THAT([&] { rank.Get(AllReduce(rank.Feed(F32(1)))); }, FailsWith(Code::kInvalidArgument, "use nccl"));
  });
}

}  // namespace
}  // namespace tandem::conformance
