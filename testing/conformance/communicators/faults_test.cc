// Communication that goes wrong ends in an error that says how, on every rank involved.
#include <latch>

#include "testing/conformance/communicators/suite.h"
#include "testing/support/matchers.h"

namespace tandem::conformance {
namespace {

class FaultTest : public ThreadedTest {
 protected:
  void SetUp() override {
    if (std::getenv("TANDEM_TEST_SKIP_FAULTS") != nullptr) GTEST_SKIP() << "the communicator diagnoses no faults";
  }

  // Both ranks must fail with these words, in which `first` is about rank 0 and `second` about rank 1.
  static void ExpectDisagreement(const std::function<void(Rank&)>& build, const std::string& first,
                                 const std::string& second) {
    OnRanks(2, [&](Rank& rank) {
      build(rank);
      EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "rank 0 waits for rank 1 in " + first,
                                                 "rank 1 waits for rank 0 in " + second, "wait cycle"));
    });
  }
};

Value FeedZeros(Rank& rank, int64_t count, DType dtype = DType::kF32) {
  return rank.Feed(Tensor::Zeros({dtype, {count}}));
}

TEST_P(FaultTest, CountsDiffer) {
  ExpectDisagreement([](Rank& rank) { AllReduce(FeedZeros(rank, 4 + rank.index)); }, "all_reduce (sum) of 4 f32",
                     "all_reduce (sum) of 5 f32");
  ExpectDisagreement([](Rank& rank) { AllGather(FeedZeros(rank, rank.index)); }, "all_gather of 0 f32",
                     "all_gather of 1 f32");
}

TEST_P(FaultTest, TypesDiffer) {
  ExpectDisagreement([](Rank& rank) { AllReduce(FeedZeros(rank, 4, rank.index == 0 ? DType::kF32 : DType::kI32)); },
                     "all_reduce (sum) of 4 f32", "all_reduce (sum) of 4 i32");
}

TEST_P(FaultTest, KindsDiffer) {
  ExpectDisagreement(
      [](Rank& rank) { rank.index == 0 ? AllReduce(FeedZeros(rank, 4)) : AllGather(FeedZeros(rank, 4)); }, "all_reduce",
      "all_gather");
  ExpectDisagreement([](Rank& rank) { rank.index == 0 ? Barrier(rank.main) : Send(FeedZeros(rank, 4), 0); }, "barrier",
                     "send");
  ExpectDisagreement(
      [](Rank& rank) { rank.index == 0 ? Broadcast(FeedZeros(rank, 4), 0) : Recv(rank.main, {DType::kF32, {4}}, 0); },
      "broadcast", "recv");
}

TEST_P(FaultTest, ReductionsDiffer) {
  ExpectDisagreement([](Rank& rank) { AllReduce(FeedZeros(rank, 4), rank.index == 0 ? "sum" : "mean"); },
                     "all_reduce (sum)", "all_reduce (mean)");
}

TEST_P(FaultTest, RootsDiffer) {
  ExpectDisagreement([](Rank& rank) { Broadcast(FeedZeros(rank, 4), rank.index); },
                     "broadcast of 4 f32 elements with root 0", "broadcast of 4 f32 elements with root 1");
}

TEST_P(FaultTest, GroupsDiffer) {
  ExpectDisagreement([](Rank& rank) { Barrier(rank.main, rank.module.AddGroup({rank.index, 1 - rank.index})); },
                     "barrier, among ranks 0-1", "barrier, among ranks 1, 0");
}

std::function<void(Rank&)> Message(const Type& sent, bool sent_dynamic, const Type& expected, bool expected_dynamic) {
  return [=](Rank& rank) {
    if (rank.index == 0) Send(rank.Feed(Tensor::Zeros(sent)), 1, 0, sent_dynamic);
    if (rank.index == 1) Recv(rank.main, expected, 0, 0, expected_dynamic);
  };
}

TEST_P(FaultTest, SendAndRecvDiffer) {
  const Type four{DType::kF32, {4}};
  ExpectDisagreement(Message(four, false, {DType::kF32, {5}}, false), "send of 4 f32", "recv of 5 f32");
  ExpectDisagreement(Message(four, false, {DType::kI32, {4}}, false), "send of 4 f32", "recv of 4 i32");
}

TEST_P(FaultTest, OnlyOneSideHasADynamicShape) {
  const Type type{DType::kI64, {19}};
  for (const bool sent_dynamic : {false, true}) {
    OnRanks(2, [&](Rank& rank) {
      Message(type, sent_dynamic, type, !sent_dynamic)(rank);
      EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "rank 0", "rank 1", "dynamic_shape"));
    });
  }
}

TEST_P(FaultTest, TypesOfADynamicMessageDiffer) {
  OnRanks(2, [](Rank& rank) {
    Message({DType::kF32, {4}}, true, {DType::kI32, {}}, true)(rank);
    EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "rank 0 sends f32", "rank 1 expects i32"));
  });
}

TEST_P(FaultTest, BothRanksSendFirst) {
  for (const bool dynamic : {false, true}) {
    OnRanks(2, [&](Rank& rank) {
      Value x = rank.Feed(F32(rank.index + 1));
      Send(x, 1 - rank.index, 0, dynamic);
      RecvInto(x, 1 - rank.index, 0, dynamic);
      EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "wait cycle", "rank 0", "rank 1", "send"));
    });
  }
}

TEST_P(FaultTest, LaterCallsFailToo) {
  OnRanks(2, [](Rank& rank) {
    AllReduce(FeedZeros(rank, 4 + rank.index));
    EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "disagree"));
    rank.NewModule();
    AllReduce(FeedZeros(rank, 4));
    EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kInvalidArgument, "disagree"));
    rank.NewModule();
    EXPECT_EQ(rank.Get(rank.Feed(F32(1))), F32(1));
  });
}

TEST_P(FaultTest, ATimeoutSaysWhatEveryRankWasWaitingFor) {
  std::latch started(3);
  std::latch reported(3);
  const auto body = [&](Rank& rank) {
    // The deadline is short, so the ranks begin together.
    started.arrive_and_wait();
    Barrier(rank.main);
    EXPECT_NO_THROW(rank.Run());
    rank.NewModule();
    if (rank.index == 0) Recv(rank.main, {DType::kF32, {4}}, 1);
    if (rank.index == 1) Barrier(rank.main, rank.module.AddGroup({1, 2}));
    if (rank.index != 2) {
      EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kDeadlineExceeded, "rank 0 waits for rank 1 in recv of 4 f32",
                                                 "rank 1 waits for rank 2 in barrier", "rank 2 is busy"));
    }
    reported.arrive_and_wait();
  };
  OnRanks(3, body, 3);
}

TEST_P(FaultTest, APeerThatLeftIsNoticed) {
  OnRanks(2, [](Rank& rank) {
    Barrier(rank.main);
    rank.Run();
    if (rank.index == 0) return;
    EXPECT_THAT([&] { rank.Run(); }, FailsWith(Code::kAborted, "rank 0 has left"));
  });
}

TEST_P(FaultTest, JobsSideBySideDoNotMeet) {
  const Transport& transport = GetParam();
  std::latch started(6);
  std::vector<std::jthread> jobs;
  for (const double job : {1, 10, 100}) {
    jobs.emplace_back([&, job] {
      OnThreads(transport, 2, [&](Rank& rank) {
        started.arrive_and_wait();
        const Value sum = AllReduce(rank.Feed(F32(job)));
        for (int step = 0; step < 50; ++step) ASSERT_EQ(rank.Get(sum), F32(2 * job));
      });
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, FaultTest, AllTransports(), testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem::conformance
