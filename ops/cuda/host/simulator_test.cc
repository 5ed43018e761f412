// The simulator must run right kernels rightly, and let wrong ones show.
#include <gtest/gtest.h>

#include <vector>

#include "ops/cuda/device.h"
#include "testing/support/matchers.h"

namespace tandem::cuda {
namespace {

template <class Body>
auto Starting(const Grid& grid, const Body& body) {
  return [=] { Start(StreamContext(), grid, body); };
}

TEST(SimulatorHostTest, FewBlocksStrideOverAllTheWork) {
  std::vector<int> visits(5000);
  Starting(GridOver(5000), [&] {
    for (int64_t item = FirstItem(); item < 5000; item += ItemStride()) ++visits[item];
    EXPECT_LT(ItemStride(), 5000);
  })();
  EXPECT_EQ(visits, std::vector<int>(5000, 1));
}

TEST(SimulatorHostTest, EveryThreadGetsTheSumOverItsBlock) {
  std::vector<int64_t> sums(192);
  Starting({2, 96, kAcrossBlockBytes}, [&] { sums[FirstItem()] = SumOverBlock(FirstItem()); })();
  std::vector<int64_t> expected(96, 95 * 96 / 2);
  expected.resize(192, expected[0] + 96 * 96);
  EXPECT_EQ(sums, expected);
}

TEST(SimulatorHostTest, AMissingBarrierGivesAWrongResultWhicheverWarpWrites) {
  for (const int writer : {0, 63}) {
    for (const bool waits : {false, true}) {
      int wrong = 0;
      Starting({2, 64, sizeof(int)}, [&] {
        if (ThreadIndex() == writer) *SharedMemory<int>() = 7;
        if (waits) SyncBlock();
        wrong += *SharedMemory<int>() != 7;
      })();
      EXPECT_EQ(wrong, waits ? 0 : 63);
    }
  }
}

TEST(SimulatorHostTest, WhatAGpuWouldRefuseOrHangOnIsAnError) {
  const auto some_wait = [] { ThreadIndex() < kWarp ? SyncBlock() : void(); };
  EXPECT_THAT(Starting({1}, some_wait), FailsWith(Code::kInternal, "threads 0 and 32"));
  const auto some_shuffle = [] { return ThreadIndex() == 5 ? 0 : ShuffleXor(1, 1); };
  EXPECT_THAT(Starting({1}, some_shuffle), FailsWith(Code::kInternal, "threads 0 and 5"));
  alignas(16) uint32_t words[9] = {};
  EXPECT_THAT(Starting({1}, [&] { LoadWords<4>(words + 5, words); }), FailsWith(Code::kInternal, "misaligned"));
  EXPECT_THAT(Starting({1, 2 * kBlockThreads}, [] {}), FailsWith(Code::kInternal, "512 threads"));
  EXPECT_THAT(Starting({1, kWarp, kMaxSharedBytes + 1}, [] {}), FailsWith(Code::kInternal, "49153 bytes"));
}

}  // namespace
}  // namespace tandem::cuda
