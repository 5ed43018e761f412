// Checked calls to the CUDA runtime, and owners of its handles.
#ifndef PLUGINS_DEVICES_CUDA_RUNTIME_H_
#define PLUGINS_DEVICES_CUDA_RUNTIME_H_

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "tandem/error.h"

namespace tandem::cuda {

inline void Check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  // The runtime also remembers it, and the next kernel launch would report it as its own.
  cudaGetLastError();
  Fail(status == cudaErrorMemoryAllocation ? Code::kResourceExhausted : Code::kInternal, call,
       " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

// For clean-up, which cannot fail. After a fault on the GPU every call does, and that has been reported already.
inline void LogIfFailed(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  TANDEM_LOG(1, "A clean-up failed: ", cudaGetErrorString(status));
}

// Calls a function of the runtime, and throws if it fails.
#define TANDEM_CUDA(function, ...) ::tandem::cuda::Check(function(__VA_ARGS__), #function)

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { LogIfFailed(kDestroy(handle)); }
};
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;
using DeviceBlock = Owned<char*, cudaFree>;
using PinnedBlock = Owned<char*, cudaFreeHost>;

// These make their object on the current GPU.

inline OwnedStream NewStream() {
  cudaStream_t stream = nullptr;
  TANDEM_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  return OwnedStream(stream);
}

inline OwnedEvent NewEvent(unsigned int flags = cudaEventDisableTiming) {
  cudaEvent_t event = nullptr;
  TANDEM_CUDA(cudaEventCreateWithFlags, &event, flags);
  return OwnedEvent(event);
}

inline DeviceBlock NewDeviceBlock(size_t bytes) {
  void* memory = nullptr;
  TANDEM_CUDA(cudaMalloc, &memory, bytes);
  return DeviceBlock(static_cast<char*>(memory));
}

inline PinnedBlock NewPinnedBlock(size_t bytes) {
  void* memory = nullptr;
  TANDEM_CUDA(cudaMallocHost, &memory, bytes);
  return PinnedBlock(static_cast<char*>(memory));
}

inline bool HasHappened(cudaEvent_t event) {
  const cudaError_t status = cudaEventQuery(event);
  if (status != cudaErrorNotReady) Check(status, "cudaEventQuery");
  return status == cudaSuccess;
}

}  // namespace tandem::cuda

#endif  // PLUGINS_DEVICES_CUDA_RUNTIME_H_
