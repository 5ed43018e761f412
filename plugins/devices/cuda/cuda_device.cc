// The device "cuda". Launch functions run at once on the caller's thread, and queue their work on a CUDA stream.
#include <cublasLt.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdlib>
#include <list>
#include <optional>
#include <span>

#include "plugins/devices/common/thread_pool.h"
#include "plugins/devices/cuda/fault_slot.h"
#include "plugins/devices/cuda/memory_pool.h"
#include "plugins/devices/cuda/staging.h"
#include "tandem/plugin.h"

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

// Makes the GPU current.
DeviceContext Select(const Attrs& options) {
  DeviceContext context;
  context.ordinal = options.get("index", 0);
  context.tf32 = options.get("tf32", false);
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

class Gpu;

// Work that fails while it is being queued poisons the stream. Work that fails on the GPU goes through the FaultSlot.
struct Stream {
  Gpu* gpu;
  OwnedStream handle = NewStream();
  std::optional<Error> poison = {};
  Stamps stamps = {};
};

struct Event {
  Gpu* gpu;
  OwnedEvent handle = NewEvent();
  std::optional<Error> poison = {};
};

struct Graph {
  Gpu* gpu;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> handle;
};

class Gpu : public DeviceContext {
 public:
  explicit Gpu(const Attrs& options) : DeviceContext(Select(options)) {
    blas = blas_.get();
    fault = faults_.on_device();
    raise = [](DeviceContext* self, int32_t code, const char* message) {
      LogIfFailed(cudaSetDevice(self->ordinal));
      static_cast<Gpu*>(self)->faults_.Raise(Error(static_cast<Code>(code), message));
    };
  }

  size_t memory_bytes() const { return memory_bytes_; }
  const TdmThreadPool* thread_pool() const { return threads_.c(); }
  MemoryPool& memory() { return memory_; }

  Stream* CreateStream() {
    const std::lock_guard lock(streams_mutex_);
    return &streams_.emplace_back(Stream{this});
  }

  void DestroyStream(Stream& stream) {
    if (TdmError* ignored = CatchErrors([&] { Synchronize(stream); })) Api().error_destroy(ignored);
    const std::lock_guard lock(streams_mutex_);
    streams_.remove_if([&](const Stream& other) { return &other == &stream; });
  }

  void Launch(Stream& stream, const TdmGraphNode& node) {
    UnlessPoisoned(stream, [&] { Call(node, stream.handle.get()); });
  }

  void Copy(Stream& stream, int32_t direction, char* destination, const char* source, size_t bytes) {
    Require(direction >= TDM_HOST_TO_DEVICE && direction <= TDM_DEVICE_TO_DEVICE, "unknown direction of copy ",
            direction);
    if (bytes == 0) return;
    UnlessPoisoned(stream, [&] {
      const TraceRange range("copy");
      if (direction == TDM_HOST_TO_DEVICE) return staging_.Upload(stream.handle.get(), destination, source, bytes);
      if (direction == TDM_DEVICE_TO_HOST) return staging_.Download(stream.handle.get(), destination, source, bytes);
      TANDEM_CUDA(cudaMemcpyAsync, destination, source, bytes, cudaMemcpyDeviceToDevice, stream.handle.get());
    });
  }

  void Stamp(Stream& stream, int64_t* time) { stream.stamps.Add(stream.handle.get(), idle_stream_.get(), time); }

  void Record(Event& event, Stream& stream) const {
    RequireOwn(event);
    TANDEM_CUDA(cudaEventRecord, event.handle.get(), stream.handle.get());
    event.poison = stream.poison;
  }

  void Wait(Event& event, Stream& stream) const {
    RequireOwn(event);
    TANDEM_CUDA(cudaStreamWaitEvent, stream.handle.get(), event.handle.get(), cudaEventWaitDefault);
    if (!stream.poison) stream.poison = event.poison;
  }

  // The GPU's error comes first, as its work was queued before any that failed on the host.
  void Synchronize(Stream& stream) {
    std::optional<Error> poison = std::exchange(stream.poison, std::nullopt);
    try {
      if (auto found = Await([&] { TANDEM_CUDA(cudaStreamSynchronize, stream.handle.get()); })) poison = found;
      stream.stamps.Resolve();
    } catch (const Error&) {
      stream.stamps.Forget();
      throw;
    }
    if (poison) throw Error(*poison);
  }

  void Synchronize(Event& event) {
    if (auto found = Await([&] { TANDEM_CUDA(cudaEventSynchronize, event.handle.get()); })) event.poison = found;
    if (event.poison) throw Error(*event.poison);
  }

  // Records on a stream that nothing else uses, so a failure disturbs no work, and other threads may go on.
  Graph* CreateGraph(std::span<const TdmGraphNode> nodes) {
    const OwnedStream recorder = NewStream();
    TANDEM_CUDA(cudaStreamBeginCapture, recorder.get(), cudaStreamCaptureModeThreadLocal);
    TdmError* error = CatchErrors([&] {
      for (const TdmGraphNode& node : nodes) Call(node, recorder.get());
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
    return new Graph{this, decltype(Graph::handle)(executable)};
  }

  static void Launch(Stream& stream, const Graph& graph) {
    UnlessPoisoned(stream, [&] {
      const TraceRange range("graph");
      TANDEM_CUDA(cudaGraphLaunch, graph.handle.get(), stream.handle.get());
    });
  }

 private:
  template <class Work>
  static void UnlessPoisoned(Stream& stream, const Work& work) {
    try {
      if (!stream.poison) work();
    } catch (const Error& error) {
      stream.poison = error;
    }
  }

  void RequireOwn(const Event& event) const {
    Require(event.gpu == this, "an event works only with the streams of its own device");
  }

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
      for (const Stream& stream : streams_) TANDEM_CUDA(cudaStreamSynchronize, stream.handle.get());
      return faults_.Take();
    } catch (const Error& error) {
      staging_.Abandon();
      Fail(error.code(), "GPU ", ordinal, ": ", error.what(), "; FLAGS_benchmark=1 stops at the op that caused it");
    }
  }

  size_t memory_bytes_ = TotalMemory();
  // Kernels do their work on the GPU.
  devices::ThreadPool threads_{1};
  MemoryPool memory_{memory_bytes_};
  Staging staging_;
  FaultSlot faults_;
  OwnedBlas blas_ = NewBlas();
  OwnedStream idle_stream_ = NewStream();
  std::mutex streams_mutex_;
  std::list<Stream> streams_;
};

Gpu& AsGpu(void* self) { return *static_cast<Gpu*>(static_cast<DeviceContext*>(self)); }
Stream& AsStream(void* stream) { return *static_cast<Stream*>(stream); }
Event& AsEvent(void* event) { return *static_cast<Event*>(event); }

// The current GPU belongs to the thread, which may serve several.
template <class Body>
TdmError* On(Gpu& gpu, const Body& body) {
  return CatchErrors([&] {
    TANDEM_CUDA(cudaSetDevice, gpu.ordinal);
    body(gpu);
  });
}

template <class Body>
TdmError* OnStream(void* stream, const Body& body) {
  return On(*AsStream(stream).gpu, [&](Gpu& gpu) { body(gpu, AsStream(stream)); });
}

template <class Object>
void Delete(void* raw) {
  auto* object = static_cast<Object*>(raw);
  LogIfFailed(cudaSetDevice(object->gpu->ordinal));
  delete object;
}

void AddDeviceFunctions(TdmDevice& entry) {
  entry.count = [](int32_t* count) { return CatchErrors([&] { *count = CountGpus(); }); };
  entry.open = [](TdmAttr options, void** self) {
    return CatchErrors([&] { *self = static_cast<DeviceContext*>(new Gpu(Attr::FromC(options).AsDict())); });
  };
  entry.close = [](void* self) {
    LogIfFailed(cudaSetDevice(AsGpu(self).ordinal));
    delete &AsGpu(self);
  };
  entry.memory_bytes = [](void* self) { return AsGpu(self).memory_bytes(); };
  entry.thread_pool = [](void* self) { return AsGpu(self).thread_pool(); };
  entry.allocate = [](void* self, size_t bytes, void** memory) {
    return On(AsGpu(self), [&](Gpu& gpu) { *memory = gpu.memory().Allocate(bytes); });
  };
  entry.free = [](void* self, void* memory, size_t bytes) { AsGpu(self).memory().Free(memory, bytes); };
}

void AddStreamFunctions(TdmDevice& entry) {
  entry.stream_create = [](void* self, void** stream) {
    return On(AsGpu(self), [&](Gpu& gpu) { *stream = gpu.CreateStream(); });
  };
  entry.stream_destroy = [](void* stream) {
    LogIfFailed(cudaSetDevice(AsStream(stream).gpu->ordinal));
    AsStream(stream).gpu->DestroyStream(AsStream(stream));
  };
  entry.stream_synchronize = [](void* raw) {
    return OnStream(raw, [](Gpu& gpu, Stream& stream) { gpu.Synchronize(stream); });
  };
  entry.launch = [](void* raw, TdmLaunchFunction function, void* state, const TdmLaunch* launch) {
    return OnStream(raw, [&](Gpu& gpu, Stream& stream) { gpu.Launch(stream, TdmGraphNode{function, state, launch}); });
  };
  entry.copy = [](void* raw, int32_t direction, void* destination, const void* source, size_t bytes) {
    return OnStream(raw, [&](Gpu& gpu, Stream& stream) {
      gpu.Copy(stream, direction, static_cast<char*>(destination), static_cast<const char*>(source), bytes);
    });
  };
  entry.stamp = [](void* raw, int64_t* time) {
    return OnStream(raw, [&](Gpu& gpu, Stream& stream) { gpu.Stamp(stream, time); });
  };
}

void AddEventFunctions(TdmDevice& entry) {
  entry.event_create = [](void* self, void** event) {
    return On(AsGpu(self), [&](Gpu& gpu) { *event = new Event{&gpu}; });
  };
  entry.event_destroy = Delete<Event>;
  entry.event_record = [](void* event, void* raw) {
    return OnStream(raw, [&](Gpu& gpu, Stream& stream) { gpu.Record(AsEvent(event), stream); });
  };
  entry.event_wait = [](void* event, void* raw) {
    return OnStream(raw, [&](Gpu& gpu, Stream& stream) { gpu.Wait(AsEvent(event), stream); });
  };
  entry.event_synchronize = [](void* event) {
    return On(*AsEvent(event).gpu, [&](Gpu& gpu) { gpu.Synchronize(AsEvent(event)); });
  };
}

void AddGraphFunctions(TdmDevice& entry) {
  entry.graph_create = [](void* self, const TdmGraphNode* nodes, int32_t node_count, void** graph) {
    return On(AsGpu(self), [&](Gpu& gpu) { *graph = gpu.CreateGraph({nodes, nodes + node_count}); });
  };
  entry.graph_destroy = Delete<Graph>;
  entry.graph_launch = [](void* graph, void* raw) {
    return OnStream(raw, [&](Gpu&, Stream& stream) { Gpu::Launch(stream, *static_cast<Graph*>(graph)); });
  };
}

}  // namespace
}  // namespace tandem::cuda

TANDEM_PLUGIN(registrar) {
  // With the default of 8 hardware queues, the stream that raises a fault could share one with work that is stuck.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  TdmDevice entry{};
  entry.size = TDM_END_OF(TdmDevice, graph_launch);
  entry.summary = "An NVIDIA GPU, from Ampere on.";
  entry.flags = TDM_DEVICE_HAS_16_BIT_ATTENTION;
  entry.kernel_target = "cuda";
  entry.default_communicator = "nccl";
  tandem::cuda::AddDeviceFunctions(entry);
  tandem::cuda::AddStreamFunctions(entry);
  tandem::cuda::AddEventFunctions(entry);
  tandem::cuda::AddGraphFunctions(entry);
  registrar.Add(TDM_INTERFACE_DEVICE, "cuda", entry);
}
