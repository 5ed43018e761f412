// The part of the CUDA runtime that Tandem's device and communicator use, on the host. A stream is a thread that lags
// behind its caller. What CUDA's documentation forbids is an error here, also where a real GPU might let it pass.
#include "testing/fake_gpu/fake_runtime.h"

#include <cublasLt.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;
using Work = std::function<void()>;

constexpr size_t kMemoryBytes = size_t{2} << 30;
constexpr size_t kAlignment = 256;
constexpr auto kLag = std::chrono::microseconds(200);

struct Block {
  size_t bytes;
  bool is_pinned;
};

// One lock serves everything.
struct World {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<const char*, Block> blocks;
  size_t device_bytes = 0;
};

World& TheWorld() {
  static auto* world = new World;
  return *world;
}

thread_local int current_gpu = 0;
thread_local bool is_capturing = false;
thread_local bool capture_failed = false;

int GpuCount() {
  const char* count = std::getenv("TANDEM_FAKE_GPUS");
  return count == nullptr ? 4 : std::atoi(count);
}

// For the calls that a thread may not make while it records a graph.
bool BreaksCapture() { return is_capturing && (capture_failed = true); }

const Block* BlockOf(const void* memory, size_t bytes) {
  const Lock lock(TheWorld().mutex);
  const auto* start = static_cast<const char*>(memory);
  auto block = TheWorld().blocks.upper_bound(start);
  if (block == TheWorld().blocks.begin()) return nullptr;
  --block;
  return start + bytes <= block->first + block->second.bytes ? &block->second : nullptr;
}

cudaError_t Allocate(void** memory, size_t bytes, bool is_pinned) {
  if (BreaksCapture()) return cudaErrorStreamCaptureUnsupported;
  const Lock lock(TheWorld().mutex);
  if (!is_pinned && bytes > kMemoryBytes - TheWorld().device_bytes) return cudaErrorMemoryAllocation;
  if (posix_memalign(memory, kAlignment, bytes) != 0) return cudaErrorMemoryAllocation;
  // A float that nothing has written is NaN. Touching all of a large block would only cost time.
  std::memset(*memory, 0xff, std::min<size_t>(bytes, 1 << 16));
  TheWorld().blocks[static_cast<char*>(*memory)] = {bytes, is_pinned};
  TheWorld().device_bytes += is_pinned ? 0 : bytes;
  return cudaSuccess;
}

cudaError_t Free(void* memory, bool is_pinned) {
  if (BreaksCapture()) return cudaErrorStreamCaptureUnsupported;
  const Lock lock(TheWorld().mutex);
  const auto block = TheWorld().blocks.find(static_cast<char*>(memory));
  if (block == TheWorld().blocks.end() || block->second.is_pinned != is_pinned) std::abort();
  TheWorld().device_bytes -= is_pinned ? 0 : block->second.bytes;
  TheWorld().blocks.erase(block);
  std::free(memory);
  return cudaSuccess;
}

// When a stream got to one cudaEventRecord.
using Moment = std::shared_ptr<std::optional<Clock::time_point>>;

void Await(const Moment& moment) {
  Lock lock(TheWorld().mutex);
  TheWorld().changed.wait(lock, [&] { return !moment || moment->has_value(); });
}

}  // namespace

struct CUgraph_st {
  std::vector<Work> nodes;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUevent_st {
  int gpu;
  bool is_timed;
  Moment last = {};
};

struct CUstream_st {
  void Serve() {
    Lock lock(TheWorld().mutex);
    while (true) {
      const bool was_idle = queue.empty();
      has_work.wait(lock, [&] { return closing || !queue.empty(); });
      if (queue.empty()) return;
      const Work work = std::move(queue.front());
      lock.unlock();
      if (was_idle) std::this_thread::sleep_for(kLag);
      work();
      lock.lock();
      queue.pop_front();
      if (queue.empty()) TheWorld().changed.notify_all();
    }
  }

  int gpu = current_gpu;
  bool closing = false;
  std::condition_variable has_work;
  // The front one may be running.
  std::deque<Work> queue;
  std::unique_ptr<CUgraph_st> recording;
  std::thread thread{&CUstream_st::Serve, this};
};

namespace tandem::fake {

cudaError_t Queue(cudaStream_t stream, Work work) {
  if (stream == nullptr || stream->gpu != current_gpu) return cudaErrorInvalidResourceHandle;
  if (stream->recording) {
    stream->recording->nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  const Lock lock(TheWorld().mutex);
  stream->queue.push_back(std::move(work));
  stream->has_work.notify_one();
  return cudaSuccess;
}

bool IsOnDevice(const void* memory, size_t bytes) {
  const Block* block = BlockOf(memory, bytes);
  return block != nullptr && !block->is_pinned;
}

std::string BootId() {
  std::string id = "unknown";
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace tandem::fake

using tandem::fake::IsOnDevice;
using tandem::fake::Queue;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// ---- Devices ----

const char* cudaGetErrorName(cudaError_t) { return "fake"; }
const char* cudaGetErrorString(cudaError_t error) {
  thread_local char text[32];
  std::snprintf(text, sizeof text, "CUDA error %d", error);
  return text;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) { return (*count = GpuCount()) > 0 ? cudaSuccess : cudaErrorNoDevice; }

cudaError_t cudaSetDevice(int gpu) {
  if (gpu < 0 || gpu >= GpuCount()) return cudaErrorInvalidDevice;
  current_gpu = gpu;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = current_gpu;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute == cudaDevAttrComputeCapabilityMinor ? 0 : 9;
  return cudaSuccess;
}

// Like machines have the same bus ids, but no two GPUs have the same UUID.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  if (gpu < 0 || gpu >= GpuCount()) return cudaErrorInvalidDevice;
  *properties = {};
  (std::to_string(gpu) + "-" + tandem::fake::BootId()).copy(properties->uuid.bytes, sizeof properties->uuid.bytes);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int gpu) {
  std::snprintf(id, length, "0000:%02x:00.0", gpu);
  return cudaSuccess;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasLtGetStatusString(cublasStatus_t) { return "fake"; }

// ---- Memory ----

cudaError_t cudaMalloc(void** memory, size_t bytes) { return Allocate(memory, bytes, false); }
cudaError_t cudaMallocHost(void** memory, size_t bytes) { return Allocate(memory, bytes, true); }
cudaError_t cudaFree(void* memory) { return Free(memory, false); }
cudaError_t cudaFreeHost(void* memory) { return Free(memory, true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const Lock lock(TheWorld().mutex);
  *free = kMemoryBytes - TheWorld().device_bytes;
  *total = kMemoryBytes;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (IsOnDevice(to, bytes) != (kind != cudaMemcpyDeviceToHost) ||
      IsOnDevice(from, bytes) != (kind != cudaMemcpyHostToDevice)) {
    return cudaErrorInvalidValue;
  }
  const cudaError_t status = Queue(stream, [=] { std::memcpy(to, from, bytes); });
  const bool is_pageable = BlockOf(to, bytes) == nullptr || BlockOf(from, bytes) == nullptr;
  return status == cudaSuccess && is_pageable ? cudaStreamSynchronize(stream) : status;
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  cudaError_t status = width > to_pitch || width > from_pitch ? cudaErrorInvalidPitchValue : cudaSuccess;
  for (size_t row = 0; row < height && status == cudaSuccess; ++row) {
    status = cudaMemcpyAsync(static_cast<char*>(to) + row * to_pitch, static_cast<const char*>(from) + row * from_pitch,
                             width, kind, stream);
  }
  return status;
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return IsOnDevice(to, bytes) ? Queue(stream, [=] { std::memset(to, value, bytes); }) : cudaErrorInvalidValue;
}

// ---- Streams ----

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int) {
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Lock lock(TheWorld().mutex);
  stream->closing = true;
  stream->has_work.notify_one();
  lock.unlock();
  stream->thread.join();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Lock lock(TheWorld().mutex);
  return stream->queue.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (BreaksCapture()) return cudaErrorStreamCaptureUnsupported;
  Lock lock(TheWorld().mutex);
  TheWorld().changed.wait(lock, [&] { return stream->queue.empty(); });
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return Queue(stream, [=] { function(data); });
}

// ---- Events ----

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int flags) {
  *event = new CUevent_st{current_gpu, (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->gpu != stream->gpu) return cudaErrorInvalidResourceHandle;
  event->last = std::make_shared<Moment::element_type>();
  return Queue(stream, [moment = event->last] {
    const Lock lock(TheWorld().mutex);
    *moment = Clock::now();
    TheWorld().changed.notify_all();
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int) {
  return Queue(stream, [moment = event->last] { Await(moment); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  if (BreaksCapture()) return cudaErrorStreamCaptureUnsupported;
  const Lock lock(TheWorld().mutex);
  return !event->last || event->last->has_value() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (BreaksCapture()) return cudaErrorStreamCaptureUnsupported;
  Await(event->last);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->is_timed || !end->is_timed || !start->last || !end->last) return cudaErrorInvalidResourceHandle;
  const Lock lock(TheWorld().mutex);
  const auto& from = *start->last;
  const auto& to = *end->last;
  if (!from || !to) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*to - *from).count();
  return cudaSuccess;
}

// ---- Graphs ----

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (is_capturing) return cudaErrorIllegalState;
  is_capturing = true;
  capture_failed = false;
  stream->recording = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_capturing || !stream->recording) return cudaErrorIllegalState;
  is_capturing = false;
  if (capture_failed) stream->recording = nullptr;
  *graph = stream->recording.release();
  return capture_failed ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return Queue(stream, [graph = executable->graph] {
    for (const Work& node : graph->nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
