// What TdmDevice promises, for the device whose launch functions only queue their work. The runtime's own copies and
// fills stand for kernels, so the cases run on a GPU and on the fake one.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"
#include "testing/conformance/devices/open_device.h"
#include "testing/support/matchers.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;

const cuda::StreamContext& ContextOf(const TdmLaunch& launch) {
  return *static_cast<cuda::StreamContext*>(launch.stream);
}

void QueueFill(const TdmLaunch& launch, int value) {
  TANDEM_CUDA(cudaMemsetAsync, launch.buffers[0], value, 1, ContextOf(launch).stream);
}

int64_t Now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class CudaDeviceTest : public ::testing::Test {
 protected:
  void Store(void* stream, int value) {
    device_.Launch(stream, {cell_}, [value](const TdmLaunch& launch) { QueueFill(launch, value); });
  }
  int Read(void* stream) const { return device_.Download(stream, cell_)[0]; }

  // Gives a stream that wrongly ignores an event the time to run ahead.
  void Linger(void* stream) {
    device_.Launch(stream, {}, [](const TdmLaunch& launch) {
      const auto sleep = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
      TANDEM_CUDA(cudaLaunchHostFunc, ContextOf(launch).stream, sleep, nullptr);
    });
  }

  // As a kernel that finds a bad id does.
  void QueueFault(void* stream) {
    device_.Launch(stream, {}, [this](const TdmLaunch& launch) {
      const cuda::StreamContext& context = ContextOf(launch);
      auto* fault =
          new (pinned_.get()) cuda::DeviceFault{1, TDM_INVALID_ARGUMENT, context.label, "id {} of {}", {-7, 3}};
      TANDEM_CUDA(cudaMemcpyAsync, context.device->fault, fault, sizeof *fault, cudaMemcpyHostToDevice, context.stream);
    });
  }

  void* NewGraph(const OpenDevice::Body& body) {
    void* buffers[] = {cell_};
    const TdmLaunch launch{TDM_END_OF(TdmLaunch, label), buffers, 0, 1, nullptr, nullptr, nullptr, nullptr, "node"};
    const auto call = [](void* state, const TdmLaunch* given) {
      return CatchErrors([&] { (*static_cast<const OpenDevice::Body*>(state))(*given); });
    };
    const TdmGraphNode node{call, const_cast<OpenDevice::Body*>(&body), &launch};
    void* graph = nullptr;
    ThrowIfError(device_.table.graph_create(device_.self, &node, 1, &graph));
    return graphs_.emplace_back(graph, device_.table.graph_destroy).get();
  }

  OpenDevice device_{"cuda"};
  cuda::PinnedBlock pinned_ = cuda::NewPinnedBlock(sizeof(cuda::DeviceFault));
  std::vector<std::shared_ptr<void>> graphs_;
  void* first_ = device_.NewStream();
  void* second_ = device_.NewStream();
  uint8_t* cell_ = device_.Allocate<uint8_t>();
};

TEST_F(CudaDeviceTest, AGpuPastTheLastIsUnavailable) {
  int32_t count = 0;
  ThrowIfError(device_.table.count(&count));
  void* self = nullptr;
  EXPECT_THAT([&] { ThrowIfError(device_.table.open(Attr(Attrs{{"index", count}}).c(), &self)); },
              FailsWith(Code::kUnavailable, Str("no GPU ", count)));
}

TEST_F(CudaDeviceTest, RefusesMoreMemoryThanItHasAndReusesWhatIsFreed) {
  for (const size_t bytes : {device_.table.memory_bytes(device_.self), SIZE_MAX - 4096, SIZE_MAX}) {
    EXPECT_THAT([&] { device_.Allocate<char>(bytes); }, FailsWith(Code::kResourceExhausted, Str(bytes)));
  }
  void* freed = nullptr;
  ThrowIfError(device_.table.allocate(device_.self, 5000, &freed));
  device_.table.free(device_.self, freed, 5000);
  EXPECT_NE(device_.Allocate<char>(9000), freed);
  EXPECT_EQ(device_.Allocate<char>(5000), freed);
}

// The sizes make the staging ring wrap round and fill up, with copies of both directions in it.
TEST_F(CudaDeviceTest, CopiesOfAnySizeArriveWhole) {
  std::deque<std::vector<uint8_t>> sent;
  std::deque<std::vector<uint8_t>> returned;
  Linger(first_);
  for (const size_t bytes : {1, 63, 3 << 20, 4097, (4 << 20) + 1, 1 << 20, (17 << 20) + 3, 3 << 20, 5, 7 << 20}) {
    std::vector<uint8_t>& data = sent.emplace_back(bytes);
    for (size_t i = 0; i < bytes; i += 61) data[i] = (i + bytes) % 251;
    data.back() = 99;
    auto* from = device_.Allocate<uint8_t>(bytes);
    auto* to = device_.Allocate<uint8_t>(bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(from) % 64, 0);
    device_.Copy(first_, TDM_HOST_TO_DEVICE, from, data.data(), bytes);
    device_.Copy(first_, TDM_DEVICE_TO_DEVICE, to, from, bytes);
    device_.Join(first_, second_);
    device_.Copy(second_, TDM_DEVICE_TO_HOST, returned.emplace_back(bytes).data(), to, bytes);
  }
  device_.Synchronize(second_);
  EXPECT_TRUE(returned == sent);
}

TEST_F(CudaDeviceTest, AnUploadSeesTheDownloadBeforeIt) {
  uint8_t on_host = 0;
  Linger(first_);
  Store(first_, 7);
  device_.Copy(first_, TDM_DEVICE_TO_HOST, &on_host, cell_);
  Store(first_, 8);
  device_.Copy(first_, TDM_HOST_TO_DEVICE, cell_, &on_host);
  EXPECT_EQ(Read(first_), 7);
}

TEST_F(CudaDeviceTest, AWaitForOneStreamCompletesTheDownloadsThatItWaitedFor) {
  uint8_t on_host = 0;
  void* event = device_.NewEvent();
  Linger(first_);
  Store(first_, 7);
  device_.Copy(first_, TDM_DEVICE_TO_HOST, &on_host, cell_);
  device_.Join(first_, second_);
  device_.Record(event, second_);
  device_.SynchronizeEvent(event);
  EXPECT_EQ(on_host, 7);
}

TEST_F(CudaDeviceTest, EventOrdersStreamsEachTimeItIsRecorded) {
  void* event = device_.NewEvent();
  device_.SynchronizeEvent(event);
  device_.Wait(event, second_);
  for (int round = 0; round < 3; ++round) {
    Linger(first_);
    Store(first_, round);
    device_.Record(event, first_);
    device_.Wait(event, second_);
    EXPECT_EQ(Read(second_), round);
  }
}

TEST_F(CudaDeviceTest, AFailedLaunchPoisonsItsStreamAndItsWaitersOnly) {
  void* bystander = device_.NewStream();
  Store(first_, 1);
  device_.Join(first_, bystander);
  device_.Launch(first_, {}, [](const TdmLaunch&) { Fail(Code::kAborted, "the cause"); });
  Store(first_, 2);
  device_.Join(first_, second_);
  Store(second_, 3);
  for (void* stream : {second_, first_}) {
    EXPECT_THAT([&] { device_.Synchronize(stream); }, FailsWith(Code::kAborted, "the cause"));
  }
  EXPECT_EQ(Read(bystander), 1);
  EXPECT_EQ(Read(first_), 1);
}

TEST_F(CudaDeviceTest, AKernelsFaultIsReportedOnceWithItsOp) {
  Linger(first_);
  QueueFault(first_);
  EXPECT_THAT([&] { device_.Synchronize(first_); }, FailsWith(Code::kInvalidArgument, "test: id -7 of 3"));
  EXPECT_NO_THROW(device_.Synchronize(first_));

  void* event = device_.NewEvent();
  QueueFault(first_);
  device_.Record(event, first_);
  EXPECT_THAT([&] { device_.SynchronizeEvent(event); }, FailsWith(Code::kInvalidArgument, "id -7"));
}

TEST_F(CudaDeviceTest, AnotherThreadCanFailTheQueuedWork) {
  auto* context = static_cast<cuda::DeviceContext*>(device_.self);
  std::thread([&] { context->raise(context, TDM_DEADLINE_EXCEEDED, "too late"); }).join();
  auto* claimed = device_.Allocate<unsigned int>();
  device_.Copy(first_, TDM_DEVICE_TO_DEVICE, claimed, &context->fault->claimed);
  EXPECT_THAT([&] { device_.Synchronize(first_); }, FailsWith(Code::kDeadlineExceeded, "too late"));
  EXPECT_THAT(device_.Download(first_, claimed), ElementsAre(1));
  EXPECT_THAT(device_.Download(first_, &context->fault->claimed), ElementsAre(0));
}

TEST_F(CudaDeviceTest, StampsAreOnTheHostsClockAndFollowTheStream) {
  for (int round = 0; round < 2; ++round) {
    int64_t stamps[2] = {};
    int64_t woke = 0;
    const int64_t before = Now();
    ThrowIfError(device_.table.stamp(first_, &stamps[0]));
    Linger(first_);
    device_.Launch(first_, {}, [&](const TdmLaunch& launch) {
      const auto note = [](void* time) { *static_cast<int64_t*>(time) = Now(); };
      TANDEM_CUDA(cudaLaunchHostFunc, ContextOf(launch).stream, note, &woke);
    });
    Linger(first_);
    ThrowIfError(device_.table.stamp(first_, &stamps[1]));
    device_.Synchronize(first_);
    EXPECT_LT(before, stamps[0]);
    EXPECT_LT(stamps[0], stamps[1]);
    EXPECT_LT(woke, stamps[1]);
  }
}

TEST_F(CudaDeviceTest, AGraphRunsWhenItIsLaunchedAndNotWhenItIsRecorded) {
  int calls = 0;
  Store(first_, 1);
  void* graph = NewGraph([&](const TdmLaunch& launch) { QueueFill(launch, 40 + ++calls); });
  for (void* stream : {first_, second_}) {
    Store(stream, 1);
    EXPECT_EQ(Read(stream), 1);
    ThrowIfError(device_.table.graph_launch(graph, stream));
    EXPECT_EQ(Read(stream), 41);
  }
}

TEST_F(CudaDeviceTest, AKernelThatCannotBeRecordedLeavesTheDeviceWorking) {
  const auto waits = [](const TdmLaunch& launch) { TANDEM_CUDA(cudaStreamSynchronize, ContextOf(launch).stream); };
  EXPECT_THAT([&] { NewGraph(waits); }, FailsWith(Code::kInternal, "cudaStreamSynchronize"));
  ThrowIfError(device_.table.graph_launch(NewGraph([](const TdmLaunch& launch) { QueueFill(launch, 5); }), first_));
  EXPECT_EQ(Read(first_), 5);
}

}  // namespace
}  // namespace tandem::test
