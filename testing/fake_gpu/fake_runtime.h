// What tests and the fake NCCL can do with the fake CUDA runtime, beyond its API.
#ifndef TESTING_FAKE_GPU_FAKE_RUNTIME_H_
#define TESTING_FAKE_GPU_FAKE_RUNTIME_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <string>

namespace tandem::fake {

// Stands for a kernel launch: queues `work`, or records it if the stream is being captured.
cudaError_t Queue(cudaStream_t stream, std::function<void()> work);

// Whether these bytes lie within one block from cudaMalloc.
bool IsOnDevice(const void* memory, size_t bytes);

// Tells machines apart, even those that have one name.
std::string BootId();

}  // namespace tandem::fake

#endif  // TESTING_FAKE_GPU_FAKE_RUNTIME_H_
