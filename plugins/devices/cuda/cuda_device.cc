// The device "cuda". Launch functions run at once on the caller's thread, and queue their work on a CUDA stream.
#include <cublasLt.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdlib>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "plugins/devices/common/device_uuid.h"
#include "plugins/devices/cuda/fault_slot.h"
#include "plugins/devices/cuda/memory_pool.h"
#include "plugins/devices/cuda/staging.h"
#include "tandem/device.h"

namespace tandem::cuda {
namespace {

constexpr int kOldestComputeCapability = 80;

int CountGpus() {
  int driver = 0;
  TANDEM_CUDA(cudaDriverGetVersion, &driver);
  if (driver == 0) Fail(Code::kUnavailable, "this machine has no NVIDIA driver; install one, or use --device cpu");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaGetLastError();
  if (status == cudaErrorInsufficientDriver) {
    Fail(Code::kUnavailable, "the NVIDIA driver supports CUDA ", driver / 1000, ".", driver % 1000 / 10,
         ", but Tandem needs CUDA ", CUDART_VERSION / 1000, "; update the driver");
  }
  if (status != cudaSuccess && status != cudaErrorNoDevice) {
    Fail(Code::kUnavailable, "CUDA does not start: ", cudaGetErrorString(status));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  Fail(Code::kUnavailable, "no GPU is visible", visible ? Str(" with CUDA_VISIBLE_DEVICES='", visible, "'") : "");
}

TdmError* GetUuid(int32_t index, char* uuid) {
  return CatchErrors([&] {
    cudaDeviceProp properties{};
    TANDEM_CUDA(cudaGetDeviceProperties, &properties, index);
    static_assert(sizeof properties.uuid.bytes == devices::kUuidBytes);
    std::memcpy(uuid, properties.uuid.bytes, devices::kUuidBytes);
  });
}

// Makes the GPU current.
DeviceContext Select(const DeviceOptions& options) {
  DeviceContext context;
  context.ordinal = options.index;
  context.tf32 = options.tf32;
  const int count = CountGpus();
  if (context.ordinal < 0 || context.ordinal >= count) {
    Fail(Code::kUnavailable, "there is no GPU ", context.ordinal, " among the ", count, " visible, which count from 0");
  }
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    TANDEM_CUDA(cudaDeviceGetAttribute, &value, which, context.ordinal);
    return value;
  };
  context.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  context.compute_capability =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  if (context.compute_capability < kOldestComputeCapability) {
    Fail(Code::kUnavailable, "GPU ", context.ordinal, " is sm_", context.compute_capability, ", but Tandem needs sm_",
         kOldestComputeCapability, " or later");
  }
  if (const cudaError_t status = cudaSetDevice(context.ordinal); status != cudaSuccess) {
    cudaGetLastError();
    Fail(Code::kUnavailable, "GPU ", context.ordinal, " cannot be used: ", cudaGetErrorString(status));
  }
  return context;
}

size_t TotalMemory() {
  size_t free = 0;
  size_t total = 0;
  TANDEM_CUDA(cudaMemGetInfo, &free, &total);
  return total;
}

using OwnedBlas = std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)>;

OwnedBlas NewBlas() {
  cublasLtHandle_t handle = nullptr;
  const cublasStatus_t status = cublasLtCreate(&handle);
  if (status != CUBLAS_STATUS_SUCCESS)
    Fail(Code::kInternal, "cublasLtCreate failed: ", cublasLtGetStatusString(status));
  return {handle, cublasLtDestroy};
}

// Shows in NVIDIA's profilers, and costs next to nothing without one.
class TraceRange {
 public:
  explicit TraceRange(const char* name) { nvtxRangePushA(name == nullptr ? "launch" : name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { nvtxRangePop(); }
};

// Tells when a stream got to certain points, on the host's clock.
class Stamps {
 public:
  void Add(cudaStream_t stream, cudaStream_t idle_stream, int64_t* time) {
    // The GPU gives intervals as floats, which stay exact enough only if the origin is near.
    if (times_.empty()) {
      TANDEM_CUDA(cudaEventRecord, EventAt(0), idle_stream);
      TANDEM_CUDA(cudaEventSynchronize, EventAt(0));
      origin_ = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
    }
    TANDEM_CUDA(cudaEventRecord, EventAt(times_.size() + 1), stream);
    times_.push_back(time);
  }

  // The stream has been synchronised.
  void Resolve() {
    for (size_t i = 0; i < times_.size(); ++i) {
      float milliseconds = 0;
      TANDEM_CUDA(cudaEventElapsedTime, &milliseconds, EventAt(0), EventAt(i + 1));
      *times_[i] = origin_ + static_cast<int64_t>(1e6 * milliseconds);
    }
    Forget();
  }
  void Forget() { times_.clear(); }

 private:
  cudaEvent_t EventAt(size_t index) {
    if (index == events_.size()) events_.push_back(NewEvent(cudaEventDefault));
    return events_[index].get();
  }

  // The origin's, then one for each time.
  std::vector<OwnedEvent> events_;
  std::vector<int64_t*> times_;
  int64_t origin_ = 0;
};

// The current GPU belongs to the thread, which may serve several. So each call from the core starts with MakeCurrent.
class Gpu : public DeviceContext {
 public:
  class Event;
  class Graph;
  class Stream;

  explicit Gpu(const DeviceOptions& options) : DeviceContext(Select(options)) {
    blas = blas_.get();
    fault = faults_.on_device();
    raise = [](DeviceContext* self, int32_t code, const char* message) {
      LogIfFailed(cudaSetDevice(self->ordinal));
      static_cast<Gpu*>(self)->faults_.Raise(Error(static_cast<Code>(code), message));
    };
  }
  ~Gpu() { MakeCurrentForCleanUp(); }

  static int Count() { return CountGpus(); }
  size_t memory_bytes() const { return memory_bytes_; }
  void* Allocate(size_t bytes) { return MakeCurrent().memory_.Allocate(bytes); }
  void Free(void* memory, size_t bytes) { memory_.Free(memory, bytes); }

 private:
  Gpu& MakeCurrent() {
    TANDEM_CUDA(cudaSetDevice, ordinal);
    return *this;
  }
  void MakeCurrentForCleanUp() const { LogIfFailed(cudaSetDevice(ordinal)); }

  void Call(const TdmGraphNode& node, cudaStream_t stream) {
    TdmLaunch launch{};
    std::memcpy(&launch, node.launch, std::min(node.launch->size, sizeof launch));
    launch.size = std::min(launch.size, sizeof launch);
    StreamContext context{.stream = stream, .device = this, .label = launch.label};
    launch.stream = &context;
    const TraceRange range(launch.label);
    ThrowIfError(node.function(node.state, &launch));
  }

  // Every wait of the host goes through this. Returns the error that a kernel or a communicator has found.
  template <class Waiter>
  std::optional<Error> Await(const Waiter& wait) {
    try {
      wait();
      staging_.Deliver();
      if (!faults_.IsSet()) return std::nullopt;
      const std::lock_guard lock(streams_mutex_);
      for (cudaStream_t stream : streams_) TANDEM_CUDA(cudaStreamSynchronize, stream);
      return faults_.Take();
    } catch (const Error& error) {
      staging_.Abandon();
      Fail(error.code(), "GPU ", ordinal, ": ", error.what(), "; FLAGS_benchmark=1 stops at the op that caused it");
    }
  }

  size_t memory_bytes_ = TotalMemory();
  MemoryPool memory_{memory_bytes_};
  Staging staging_;
  FaultSlot faults_;
  OwnedBlas blas_ = NewBlas();
  OwnedStream idle_stream_ = NewStream();
  std::mutex streams_mutex_;
  std::vector<cudaStream_t> streams_;
};

static_assert(!std::is_polymorphic_v<Gpu>, "kernels read a pointer to the Gpu as one to its DeviceContext");

class Gpu::Event {
 public:
  explicit Event(Gpu& gpu) : gpu_(gpu.MakeCurrent()) {}
  ~Event() { gpu_.MakeCurrentForCleanUp(); }

  void Synchronize() {
    gpu_.MakeCurrent();
    if (auto found = gpu_.Await([&] { TANDEM_CUDA(cudaEventSynchronize, handle_.get()); })) poison_ = found;
    if (poison_) throw Error(*poison_);
  }

 private:
  friend Stream;

  Gpu& gpu_;
  OwnedEvent handle_ = NewEvent();
  std::optional<Error> poison_;
};

class Gpu::Graph {
 public:
  // Records on a stream that nothing else uses, so a failure disturbs no work, and other threads may go on.
  Graph(Gpu& gpu, const TdmGraphNode* nodes, int node_count) : gpu_(gpu.MakeCurrent()) {
    const OwnedStream recorder = NewStream();
    TANDEM_CUDA(cudaStreamBeginCapture, recorder.get(), cudaStreamCaptureModeThreadLocal);
    TdmError* error = CatchErrors([&] {
      for (const TdmGraphNode& node : std::span(nodes, node_count)) gpu.Call(node, recorder.get());
    });
    cudaGraph_t raw = nullptr;
    const cudaError_t status = cudaStreamEndCapture(recorder.get(), &raw);
    const Owned<cudaGraph_t, cudaGraphDestroy> recorded(raw);
    if (error != nullptr) {
      LogIfFailed(status);
      ThrowIfError(error);
    }
    Check(status, "cudaStreamEndCapture");
    cudaGraphExec_t executable = nullptr;
    TANDEM_CUDA(cudaGraphInstantiate, &executable, recorded.get(), 0);
    handle_.reset(executable);
  }
  ~Graph() { gpu_.MakeCurrentForCleanUp(); }

  cudaGraphExec_t handle() const { return handle_.get(); }

 private:
  Gpu& gpu_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> handle_;
};

// Work that fails while it is being queued poisons the stream. Work that fails on the GPU goes through the FaultSlot.
class Gpu::Stream {
 public:
  explicit Stream(Gpu& gpu) : gpu_(gpu.MakeCurrent()) {
    const std::lock_guard lock(gpu_.streams_mutex_);
    gpu_.streams_.push_back(handle_.get());
  }
  ~Stream() {
    if (TdmError* ignored = CatchErrors([&] { Synchronize(); })) Api().error_destroy(ignored);
    const std::lock_guard lock(gpu_.streams_mutex_);
    std::erase(gpu_.streams_, handle_.get());
  }

  void Launch(TdmLaunchFunction function, void* state, const TdmLaunch& launch) {
    UnlessPoisoned([&] { gpu_.Call({function, state, &launch}, handle_.get()); });
  }

  void LaunchGraph(const Graph& graph) {
    UnlessPoisoned([&] {
      const TraceRange range("graph");
      TANDEM_CUDA(cudaGraphLaunch, graph.handle(), handle_.get());
    });
  }

  void Copy(int32_t direction, void* destination, const void* source, size_t bytes) {
    auto* to = static_cast<char*>(destination);
    const auto* from = static_cast<const char*>(source);
    UnlessPoisoned([&] {
      const TraceRange range("copy");
      if (direction == TDM_HOST_TO_DEVICE) return gpu_.staging_.Upload(handle_.get(), to, from, bytes);
      if (direction == TDM_DEVICE_TO_HOST) return gpu_.staging_.Download(handle_.get(), to, from, bytes);
      TANDEM_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, handle_.get());
    });
  }

  void Stamp(int64_t* time) {
    gpu_.MakeCurrent();
    stamps_.Add(handle_.get(), gpu_.idle_stream_.get(), time);
  }

  void Record(Event& event) {
    gpu_.MakeCurrent();
    TANDEM_CUDA(cudaEventRecord, event.handle_.get(), handle_.get());
    event.poison_ = poison_;
  }

  void Wait(const Event& event) {
    gpu_.MakeCurrent();
    TANDEM_CUDA(cudaStreamWaitEvent, handle_.get(), event.handle_.get(), cudaEventWaitDefault);
    if (!poison_) poison_ = event.poison_;
  }

  // The GPU's error comes first, as its work was queued before any that failed on the host.
  void Synchronize() {
    gpu_.MakeCurrent();
    std::optional<Error> poison = std::exchange(poison_, std::nullopt);
    try {
      if (auto found = gpu_.Await([&] { TANDEM_CUDA(cudaStreamSynchronize, handle_.get()); })) poison = found;
      stamps_.Resolve();
    } catch (const Error&) {
      stamps_.Forget();
      throw;
    }
    if (poison) throw Error(*poison);
  }

 private:
  template <class Work>
  void UnlessPoisoned(const Work& work) {
    gpu_.MakeCurrent();
    try {
      if (!poison_) work();
    } catch (const Error& error) {
      poison_ = error;
    }
  }

  Gpu& gpu_;
  OwnedStream handle_ = NewStream();
  std::optional<Error> poison_;
  Stamps stamps_;
};

}  // namespace
}  // namespace tandem::cuda

TANDEM_PLUGIN(registrar) {
  // With the default of 8 hardware queues, the stream that raises a fault could share one with work that is stuck.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  tandem::AddDevice<tandem::cuda::Gpu>(registrar, {.name = "cuda",
                                                   .summary = "An NVIDIA GPU, from Ampere on.",
                                                   .kernel_target = "cuda",
                                                   .default_communicator = "nccl",
                                                   .flags = TDM_DEVICE_HAS_16_BIT_ATTENTION});
  using tandem::devices::DeviceUuid;
  registrar.Add(tandem::devices::kDeviceUuidInterface, "cuda",
                DeviceUuid{TDM_END_OF(DeviceUuid, get), tandem::cuda::GetUuid});
}
