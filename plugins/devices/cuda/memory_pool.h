// Keeps freed blocks of the GPU's memory for reuse, as cudaFree waits for the whole GPU.
#ifndef PLUGINS_DEVICES_CUDA_MEMORY_POOL_H_
#define PLUGINS_DEVICES_CUDA_MEMORY_POOL_H_

#include <map>
#include <mutex>
#include <utility>

#include "plugins/devices/cuda/runtime.h"

namespace tandem::cuda {

// Blocks go back to the driver only in Allocate, which the executor calls between steps. Thread-safe.
class MemoryPool {
 public:
  explicit MemoryPool(size_t capacity) : capacity_(capacity) {}

  void* Allocate(size_t bytes) {
    if (bytes > capacity_) Refuse(bytes);
    const std::lock_guard lock(mutex_);
    if (const auto idle = idle_.find(Rounded(bytes)); idle != idle_.end()) {
      idle_bytes_ -= idle->first;
      return idle_.extract(idle).mapped().release();
    }
    // NCCL, and other ranks on this GPU, cannot ask for what lies idle here.
    if (idle_bytes_ > capacity_ / kIdleShare) Release();
    void* memory = TryAllocate(Rounded(bytes));
    if (memory != nullptr) return memory;
    Release();
    memory = TryAllocate(Rounded(bytes));
    if (memory == nullptr) Refuse(bytes);
    return memory;
  }

  // No queued work may use the block.
  void Free(void* memory, size_t bytes) {
    const std::lock_guard lock(mutex_);
    idle_.emplace(Rounded(bytes), DeviceBlock(static_cast<char*>(memory)));
    idle_bytes_ += Rounded(bytes);
  }

 private:
  static constexpr size_t kGranule = 512;
  static constexpr size_t kIdleShare = 64;

  static size_t Rounded(size_t bytes) { return (bytes + kGranule - 1) / kGranule * kGranule; }

  static void* TryAllocate(size_t bytes) {
    try {
      return NewDeviceBlock(bytes).release();
    } catch (const Error& error) {
      if (error.code() != Code::kResourceExhausted) throw;
      return nullptr;
    }
  }

  [[noreturn]] static void Refuse(size_t bytes) {
    size_t free = 0;
    size_t total = 0;
    TANDEM_CUDA(cudaMemGetInfo, &free, &total);
    Fail(Code::kResourceExhausted, "cannot allocate ", bytes, " bytes: the GPU has ", free, " free of ", total,
         "; use a smaller batch, or shard over more ranks");
  }

  void Release() {
    idle_.clear();
    idle_bytes_ = 0;
  }

  size_t capacity_;
  std::mutex mutex_;
  std::multimap<size_t, DeviceBlock> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace tandem::cuda

#endif  // PLUGINS_DEVICES_CUDA_MEMORY_POOL_H_
