#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>

#include "testing/conformance/devices/open_device.h"
#include "testing/support/matchers.h"

namespace tandem::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::Gt;
using ::testing::IsNan;
using ::testing::Lt;

constexpr int kSeeds = 64;

class SimTest : public ::testing::Test {
 protected:
  OpenDevice sim_{"sim"};
  void* stream_ = sim_.NewStream();
  int* block_ = sim_.Allocate(4);
  int host_[4] = {};
};
using SimDeathTest = SimTest;

TEST_F(SimDeathTest, HostCannotTouchItsMemory) {
  volatile int* memory = block_;
  EXPECT_DEATH(host_[0] = memory[3], "");
  EXPECT_DEATH(memory[0] = 1, "");
}

TEST_F(SimTest, SaysThatItIsSimulated) {
  EXPECT_THAT(sim_.table.summary, AllOf(::testing::HasSubstr("simulated"), Not(::testing::ContainsRegex("GPU|gpu"))));
  EXPECT_EQ(sim_.table.flags & TDM_DEVICE_IS_HOST, 0);
}

TEST_F(SimTest, FreshMemoryIsPoisoned) {
  EXPECT_THAT(sim_.Download(stream_, sim_.Allocate<float>(100), 100), Each(IsNan()));
  EXPECT_THAT(sim_.Download(stream_, sim_.Allocate<double>(1 << 20) + (1 << 20) - 8, 8), Each(IsNan()));
}

TEST_F(SimTest, LaunchRefusesMemoryThatIsNotItsOwn) {
  const auto launch = [&](const std::vector<void*>& buffers, void* workspace = nullptr) {
    sim_.Launch(stream_, buffers, [](const TdmLaunch&) { ADD_FAILURE() << "the kernel ran"; }, workspace);
    sim_.Synchronize(stream_);
  };
  EXPECT_THAT([&] { launch({block_, host_, block_}); }, FailsWith(Code::kInvalidArgument, "host memory", "operand 1"));
  EXPECT_THAT([&] { launch({block_, host_}); }, FailsWith(Code::kInvalidArgument, "result 0"));
  EXPECT_THAT([&] { launch({block_}, host_); }, FailsWith(Code::kInvalidArgument, "workspace"));

  void* freed = nullptr;
  ThrowIfError(sim_.table.allocate(sim_.self, 8, &freed));
  sim_.table.free(sim_.self, freed, 8);
  EXPECT_THAT([&] { launch({freed}); }, FailsWith(Code::kInvalidArgument, "freed memory"));
}

TEST_F(SimTest, CopyChecksItsDirectionAndBounds) {
  const auto copy = [&](int32_t direction, int* destination, const int* source, size_t count) {
    return [=, this] {
      sim_.Copy(stream_, direction, destination, source, count);
      sim_.Synchronize(stream_);
    };
  };
  EXPECT_THAT(copy(TDM_HOST_TO_DEVICE, host_, host_ + 1, 1), FailsWith(Code::kInvalidArgument, "destination"));
  EXPECT_THAT(copy(TDM_HOST_TO_DEVICE, block_, block_ + 1, 1), FailsWith(Code::kInvalidArgument, "source"));
  EXPECT_THAT(copy(TDM_DEVICE_TO_HOST, block_, block_ + 1, 1), FailsWith(Code::kInvalidArgument, "destination"));
  EXPECT_THAT(copy(TDM_DEVICE_TO_DEVICE, block_, host_, 1), FailsWith(Code::kInvalidArgument, "source"));
  EXPECT_THAT(copy(TDM_HOST_TO_DEVICE, block_ + 1, host_, 4), FailsWith(Code::kInvalidArgument, "16 bytes"));
  EXPECT_THAT(copy(7, block_, host_, 1), FailsWith(Code::kInvalidArgument, "direction"));
  EXPECT_NO_THROW(copy(TDM_HOST_TO_DEVICE, block_ + 1, host_, 3)());
}

// The number of seeds on which work that is queued last runs before `lead` launches on another stream have ended.
// The order is noted in an atomic, so the test has no race of its own.
int Overtakings(int lead, int lag, bool joined, int first_seed = 0) {
  int count = 0;
  for (int seed = first_seed; seed < first_seed + kSeeds; ++seed) {
    OpenDevice sim("sim", 1, seed);
    void* early = sim.NewStream();
    void* late = sim.NewStream();
    std::atomic<int> finished = 0;
    for (int i = 0; i < lead; ++i) sim.Launch(early, {}, [&](const TdmLaunch&) { ++finished; });
    if (joined) sim.Join(early, late);
    for (int i = 0; i < lag; ++i) sim.Launch(late, {}, [](const TdmLaunch&) {});
    sim.Launch(late, {}, [&](const TdmLaunch&) { count += finished < lead ? 1 : 0; });
    sim.Synchronize(early);
    sim.Synchronize(late);
  }
  return count;
}

TEST(SimScheduleTest, SeedsGiveBothOrdersOfUnjoinedStreams) {
  EXPECT_THAT(Overtakings(1, 0, false), AllOf(Gt(0), Lt(kSeeds)));
}

// The delays are real ones, so a busy machine may need more seeds.
TEST(SimScheduleTest, AStreamCanOvertakeFromFarBehind) {
  int count = 0;
  for (int round = 0; round < 20 && count == 0; ++round) count = Overtakings(1, 20, false, round * kSeeds);
  EXPECT_GT(count, 0);
}

TEST(SimScheduleTest, NothingOvertakesAnEvent) { EXPECT_EQ(Overtakings(3, 0, true), 0); }

}  // namespace
}  // namespace tandem::test
