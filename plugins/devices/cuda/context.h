// What the device "cuda" gives its kernels. It needs no CUDA header, so code that is built for the host shares it.
// The contexts only grow, at their end and with no padding there, and DeviceFault never changes.
#ifndef PLUGINS_DEVICES_CUDA_CONTEXT_H_
#define PLUGINS_DEVICES_CUDA_CONTEXT_H_

#include <cstdint>
#include <string>

struct CUstream_st;
struct cublasLtContext;

namespace tandem::cuda {

// The slot, in the GPU's memory, for an error that a kernel finds in its data. A device has one.
//
// A kernel claims it with atomicCAS(&claimed, 0, 1), and the winner fills in the rest. The device reports it at the
// next synchronisation, and clears it. Until then, kernels that may overwrite an operand must write nothing, so that a
// failed step updates no variable.
struct DeviceFault {
  unsigned int claimed;
  // A TDM_... status code.
  int32_t code;
  // StreamContext::label of the launch.
  const char* label;
  // A string in the host's memory that outlives the kernel, such as a literal. Each "{}" stands for the next value.
  const char* format;
  int64_t values[4];
};

// The error's text, as the CPU's kernel words it.
inline std::string Describe(const DeviceFault& fault) {
  std::string text = fault.format;
  size_t place = 0;
  for (const int64_t value : fault.values) {
    place = text.find("{}", place);
    if (place == std::string::npos) break;
    text.replace(place, 2, std::to_string(value));
  }
  return fault.label == nullptr ? text : fault.label + (": " + text);
}

// What KernelSetup::device() points to. The GPU is current during a launch; `prepare` calls cudaSetDevice itself.
struct DeviceContext {
  size_t size = sizeof(DeviceContext);
  int ordinal = 0;
  // 10 * major + minor.
  int compute_capability = 0;
  int multiprocessors = 0;
  // Whether float32 products may round their operands to TF32.
  bool tf32 = false;
  cublasLtContext* blas = nullptr;
  DeviceFault* fault = nullptr;
  // Fails the queued work from any thread of the host, as a claim of `fault` does.
  void (*raise)(DeviceContext* self, int32_t code, const char* message) = nullptr;
};

// What TdmLaunch::stream points to, for the length of the call.
//
// A launch runs on the executor's thread, queues work on `stream`, and checks the status of each call. It may be
// recorded in a graph and never called again, so unless it said KernelSetup::KeepOutOfGraphs, it must not wait,
// allocate, copy from the host's memory, or depend on how often it was called. Blocks of memory and workspaces are
// aligned to 64 bytes, and views only to their element size.
struct StreamContext {
  size_t size = sizeof(StreamContext);
  CUstream_st* stream = nullptr;
  DeviceContext* device = nullptr;
  // TdmLaunch::label, or null.
  const char* label = nullptr;
};

}  // namespace tandem::cuda

#endif  // PLUGINS_DEVICES_CUDA_CONTEXT_H_
