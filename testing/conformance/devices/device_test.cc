// What TdmDevice and TdmThreadPool promise, checked on the device that TANDEM_TEST_DEVICE names, or else on every
// registered one.
#include "tandem/device.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <latch>
#include <numeric>
#include <thread>

#include "testing/conformance/devices/open_device.h"
#include "testing/support/matchers.h"

namespace tandem::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int kThreads = 3;

std::vector<std::string> DeviceNames() {
  if (const char* chosen = std::getenv("TANDEM_TEST_DEVICE")) return {chosen};
  std::vector<std::string> names;
  for (const EntryInfo& entry : ListEntries()) {
    if (entry.interface == TDM_INTERFACE_DEVICE) names.push_back(entry.name);
  }
  return names;
}

// GoogleTest's names cannot hold the dot of "acme.npu".
std::string CaseName(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return name;
}

// Gives a stream that wrongly ignores an event the time to run ahead.
void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  // Only the host's kernels can be written here, so on a device with kernels of its own a copy does the writing.
  void Store(void* stream, int* cell, int value) {
    if (RunsHostKernels(device_.table)) return device_.Store(stream, cell, value);
    device_.Copy(stream, TDM_HOST_TO_DEVICE, cell, &stored_.emplace_back(value));
  }
  void LaunchFailure(void* stream, const char* message) {
    device_.Launch(stream, {}, [message](const TdmLaunch&) { Fail(Code::kAborted, message); });
  }
  void ParallelFor(int64_t task_count, std::function<void(int64_t, int32_t)> body) const {
    const auto call = [](void* closure, int64_t task, int32_t thread) {
      (*static_cast<decltype(body)*>(closure))(task, thread);
    };
    device_.pool().run(device_.pool().self, task_count, call, &body);
  }

  std::deque<int> stored_;
  OpenDevice device_{GetParam(), kThreads};
  void* first_ = device_.NewStream();
  void* second_ = device_.NewStream();
  int* cell_ = device_.Allocate();
};

// These cases need a launch function to be the work itself. On other devices it only queues the work.
class HostKernelTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (!RunsHostKernels(device_.table)) GTEST_SKIP() << GetParam() << " does not run the host's kernels";
  }
};

INSTANTIATE_TEST_SUITE_P(All, DeviceTest, ::testing::ValuesIn(DeviceNames()), CaseName);
INSTANTIATE_TEST_SUITE_P(All, HostKernelTest, ::testing::ValuesIn(DeviceNames()), CaseName);

TEST(Devices, TheStandardOnesAreThereWithAllTheirThreads) {
  for (const char* name : {"cpu", "sim"}) EXPECT_EQ(OpenDevice(name, kThreads).pool().thread_count, kThreads);
}

TEST_P(DeviceTest, DescribesItself) {
  EXPECT_GE(device_.table.size, TDM_END_OF(TdmDevice, event_synchronize));
  EXPECT_STRNE(device_.table.summary, "");
  EXPECT_STRNE(device_.table.kernel_target, "");
  EXPECT_STRNE(device_.table.default_communicator, "");
  EXPECT_GE(device_.table.memory_bytes(device_.self), 1 << 20);
  EXPECT_THAT(device_.pool().thread_count, ::testing::AnyOf(1, kThreads));
}

TEST_P(DeviceTest, RefusesBadThreadCounts) {
  for (const int threads : {0, -1, 1 << 30}) {
    EXPECT_THAT([&] { OpenDevice(GetParam(), threads); }, FailsWith(Code::kInvalidArgument, "threads"));
  }
}

TEST_P(DeviceTest, BlocksAreAlignedAndHoldEveryByte) {
  for (const size_t bytes : {1, 63, 64, 4097, (2 << 20) - 1, 2 << 20, (5 << 20) + 3}) {
    std::vector<uint8_t> data(bytes);
    for (size_t i = 0; i < bytes; i += 61) data[i] = i % 251;
    data.back() = 99;
    auto* from = device_.Allocate<uint8_t>(bytes);
    auto* to = device_.Allocate<uint8_t>(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(from) % 64, 0);
    device_.Launch(first_, {from}, [](const TdmLaunch& launch) {
      Require(reinterpret_cast<uintptr_t>(launch.buffers[0]) % 64 == 0, "the kernel's view is not aligned");
    });
    device_.Copy(first_, TDM_HOST_TO_DEVICE, from, data.data(), bytes);
    device_.Copy(first_, TDM_DEVICE_TO_DEVICE, to, from, bytes);
    EXPECT_TRUE(device_.Download(first_, to, bytes) == data) << bytes;
  }
}

TEST_P(DeviceTest, RefusesMoreMemoryThanItHas) {
  for (const size_t bytes : {device_.table.memory_bytes(device_.self) + 1, SIZE_MAX - 4096, SIZE_MAX}) {
    EXPECT_THAT([&] { device_.Allocate<char>(bytes); }, FailsWith(Code::kResourceExhausted, Str(bytes)));
  }
}

TEST_P(DeviceTest, CopiesPartOfABlock) {
  const std::array<int, 4> data = {1, 2, 3, 4};
  int* block = device_.Allocate(4);
  device_.Copy(first_, TDM_HOST_TO_DEVICE, block, data.data(), 4);
  device_.Copy(first_, TDM_DEVICE_TO_DEVICE, block, block + 3);
  device_.Copy<int>(first_, TDM_HOST_TO_DEVICE, nullptr, nullptr, 0);
  EXPECT_THAT(device_.Download(first_, block, 3), ElementsAre(4, 2, 3));
}

TEST_P(HostKernelTest, KernelSeesItsLaunch) {
  int* block = device_.Allocate(4);
  Store(first_, block + 1, 20);
  const auto kernel = [&](const TdmLaunch& launch) {
    EXPECT_EQ(launch.operand_count, 2);
    EXPECT_EQ(launch.result_count, 1);
    EXPECT_EQ(launch.buffers[1], nullptr);
    EXPECT_NE(launch.stream, nullptr);
    EXPECT_EQ(launch.threads, &device_.pool());
    int& scratch = *static_cast<int*>(launch.workspace);
    scratch = *static_cast<int*>(launch.buffers[0]) + 1;
    *static_cast<int*>(launch.buffers[2]) = 2 * scratch;
  };
  device_.Launch(first_, {block + 1, nullptr, block + 3}, kernel, cell_);
  EXPECT_THAT(device_.Download(first_, block + 3), ElementsAre(42));
}

TEST_P(DeviceTest, StreamKeepsItsOrder) {
  std::vector<int> order;
  std::vector<int> copied(300);
  for (int i = 0; i < 300; ++i) {
    Store(first_, cell_, i);
    device_.Copy(first_, TDM_DEVICE_TO_HOST, &copied[i], cell_);
    device_.Launch(first_, {}, [&order, i](const TdmLaunch&) { order.push_back(i); });
  }
  device_.Synchronize(first_);
  std::vector<int> expected(300);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(order, expected);
  EXPECT_EQ(copied, expected);
}

// Nobody passes the latch until both streams and the caller are at it, and the caller has not synchronised.
TEST_P(HostKernelTest, StreamsRunApartFromTheCallerAndEachOther) {
  std::latch meeting(3);
  std::atomic<int> passed = 0;
  for (void* stream : {first_, second_}) {
    device_.Launch(stream, {}, [&](const TdmLaunch&) {
      meeting.arrive_and_wait();
      ++passed;
    });
  }
  meeting.arrive_and_wait();
  device_.Synchronize(first_);
  device_.Synchronize(second_);
  EXPECT_EQ(passed, 2);
}

TEST_P(DeviceTest, DestroyingAStreamFinishesItsWork) {
  void* stream = nullptr;
  ThrowIfError(device_.table.stream_create(device_.self, &stream));
  device_.Launch(stream, {}, [](const TdmLaunch&) { Linger(); });
  Store(stream, cell_, 7);
  device_.table.stream_destroy(stream);
  EXPECT_THAT(device_.Download(first_, cell_), ElementsAre(7));
}

TEST_P(DeviceTest, EventOrdersStreamsEachTimeItIsRecorded) {
  void* event = device_.NewEvent();
  for (int round = 0; round < 3; ++round) {
    device_.Launch(first_, {}, [](const TdmLaunch&) { Linger(); });
    Store(first_, cell_, round);
    device_.Record(event, first_);
    device_.Wait(event, second_);
    EXPECT_THAT(device_.Download(second_, cell_), ElementsAre(round));
    device_.Synchronize(first_);
  }
}

TEST_P(DeviceTest, EventsChainThroughAStreamWithNoWork) {
  void* third = device_.NewStream();
  device_.Launch(third, {}, [](const TdmLaunch&) { Linger(); });
  Store(third, cell_, 7);
  device_.Join(third, second_);
  device_.Join(second_, first_);
  EXPECT_THAT(device_.Download(first_, cell_), ElementsAre(7));
}

TEST_P(HostKernelTest, EventCoversTheWorkBeforeItAndNoMore) {
  std::latch gate(1);
  bool before = false;
  void* event = device_.NewEvent();
  device_.Launch(first_, {}, [&](const TdmLaunch&) {
    Linger();
    before = true;
  });
  device_.Record(event, first_);
  device_.Launch(first_, {}, [&](const TdmLaunch&) { gate.wait(); });
  device_.Wait(event, second_);
  device_.SynchronizeEvent(event);
  EXPECT_TRUE(before);
  device_.Synchronize(second_);
  gate.count_down();
  device_.Synchronize(first_);
}

TEST_P(DeviceTest, UnrecordedEventHoldsNothingUp) {
  void* event = device_.NewEvent();
  device_.SynchronizeEvent(event);
  device_.Wait(event, first_);
  Store(first_, cell_, 7);
  EXPECT_THAT(device_.Download(first_, cell_), ElementsAre(7));
}

TEST_P(DeviceTest, FailureSkipsLaterWorkUntilSynchronised) {
  int copied = 0;
  Store(first_, cell_, 1);
  LaunchFailure(first_, "first failure");
  Store(first_, cell_, 2);
  device_.Copy(first_, TDM_DEVICE_TO_HOST, &copied, cell_);
  LaunchFailure(first_, "second failure");
  EXPECT_THAT([&] { device_.Synchronize(first_); }, FailsWith(Code::kAborted, "first failure"));
  EXPECT_EQ(copied, 0);
  EXPECT_THAT(device_.Download(first_, cell_), ElementsAre(1));
}

TEST_P(DeviceTest, PoisonReachesWaitersAndNoOthers) {
  void* third = device_.NewStream();
  void* bystander = device_.NewStream();
  Store(first_, cell_, 1);
  device_.Join(first_, bystander);
  LaunchFailure(first_, "the cause");
  device_.Join(first_, second_);
  device_.Join(second_, third);
  Store(third, cell_, 2);
  for (void* stream : {first_, third, second_}) {
    EXPECT_THAT([&] { device_.Synchronize(stream); }, FailsWith(Code::kAborted, "the cause"));
  }
  EXPECT_THAT(device_.Download(bystander, cell_), ElementsAre(1));
}

TEST_P(DeviceTest, EventKeepsItsPoisonUntilRecordedAgain) {
  void* event = device_.NewEvent();
  LaunchFailure(first_, "the cause");
  device_.Record(event, first_);
  EXPECT_THAT([&] { device_.SynchronizeEvent(event); }, FailsWith(Code::kAborted, "the cause"));
  EXPECT_THAT([&] { device_.Synchronize(first_); }, FailsWith(Code::kAborted, "the cause"));
  EXPECT_THAT([&] { device_.SynchronizeEvent(event); }, FailsWith(Code::kAborted, "the cause"));
  device_.Record(event, first_);
  device_.Wait(event, second_);
  EXPECT_NO_THROW(device_.Synchronize(second_));
}

TEST_P(DeviceTest, RefusesAnotherDevicesEvent) {
  OpenDevice other(GetParam());
  void* event = other.NewEvent();
  EXPECT_THAT([&] { device_.Record(event, first_); }, FailsWith(Code::kInvalidArgument, "own device"));
  EXPECT_THAT([&] { device_.Wait(event, first_); }, FailsWith(Code::kInvalidArgument, "own device"));
}

TEST_P(DeviceTest, PoolRunsEachTaskOnceOnAThreadOfItsOwn) {
  std::array<std::atomic<bool>, kThreads> in_use{};
  for (int round = 0; round < 2000; ++round) {
    std::vector<int> calls(round % 17);
    ParallelFor(std::ssize(calls), [&](int64_t task, int32_t thread) {
      ASSERT_FALSE(in_use.at(thread).exchange(true));
      ++calls.at(task);
      in_use[thread] = false;
    });
    ASSERT_THAT(calls, Each(1));
  }
}

TEST_P(DeviceTest, PoolUsesAllItsThreadsAlsoAfterTheySlept) {
  const int threads = device_.pool().thread_count;
  for (int round = 0; round < 3; ++round) {
    std::latch meeting(threads);
    std::vector<int> calls(threads);
    ParallelFor(threads, [&](int64_t, int32_t thread) {
      meeting.arrive_and_wait();
      ++calls.at(thread);
    });
    EXPECT_THAT(calls, Each(1));
    Linger();
  }
}

TEST_P(DeviceTest, PoolTakesNestedJobsFromSeveralThreadsAtOnce) {
  std::array<std::array<int, 64>, 3> calls{};
  const auto job = [&](int caller) {
    for (int round = 0; round < 200; ++round) {
      ParallelFor(8, [&](int64_t outer, int32_t) {
        ParallelFor(8, [&](int64_t inner, int32_t) { ++calls[caller][outer * 8 + inner]; });
      });
    }
  };
  device_.Launch(first_, {}, [&](const TdmLaunch&) { job(0); });
  device_.Launch(second_, {}, [&](const TdmLaunch&) { job(1); });
  job(2);
  device_.Synchronize(first_);
  device_.Synchronize(second_);
  EXPECT_THAT(calls, Each(Each(200)));
}

}  // namespace
}  // namespace tandem::test
