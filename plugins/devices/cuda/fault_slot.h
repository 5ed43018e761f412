// The host's side of a GPU's DeviceFault.
#ifndef PLUGINS_DEVICES_CUDA_FAULT_SLOT_H_
#define PLUGINS_DEVICES_CUDA_FAULT_SLOT_H_

#include <chrono>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "plugins/devices/cuda/context.h"
#include "plugins/devices/cuda/runtime.h"

namespace tandem::cuda {

// It has a stream of its own, as the others may be stuck in a collective. Thread-safe.
class FaultSlot {
 public:
  FaultSlot() {
    *mirror() = {.read = {}, .clear = {}, .claim = 1};
    Clear();
    TANDEM_CUDA(cudaStreamSynchronize, stream_.get());
  }

  DeviceFault* on_device() const { return reinterpret_cast<DeviceFault*>(slot_.get()); }

  // Whether there is an error to Take.
  bool IsSet() {
    if (Read().claimed != 0) return true;
    const std::lock_guard lock(raised_mutex_);
    return raised_.has_value();
  }

  // Clears the slot. No kernel may be running, as one may have claimed it but not yet filled it in.
  std::optional<Error> Take() {
    const DeviceFault fault = Read();
    std::optional<Error> error;
    {
      const std::lock_guard lock(raised_mutex_);
      error = std::exchange(raised_, std::nullopt);
      Clear();
    }
    TANDEM_CUDA(cudaStreamSynchronize, stream_.get());
    return fault.format == nullptr ? error : Error(static_cast<Code>(fault.code), Describe(fault));
  }

  // Returns once later kernels will find the slot claimed, or else soon, since the caller may be about to free the GPU.
  void Raise(Error error) {
    {
      const std::lock_guard lock(raised_mutex_);
      if (raised_) return;
      raised_ = std::move(error);
      LogIfFailed(cudaMemcpyAsync(&on_device()->claimed, &mirror()->claim, sizeof mirror()->claim,
                                  cudaMemcpyHostToDevice, stream_.get()));
    }
    for (int poll = 0; poll < kPolls && cudaStreamQuery(stream_.get()) == cudaErrorNotReady; ++poll) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  // The pinned ends of the copies.
  struct Mirror {
    DeviceFault read;
    DeviceFault clear;
    unsigned int claim;
  };
  static constexpr int kPolls = 500;

  Mirror* mirror() const { return reinterpret_cast<Mirror*>(pinned_.get()); }

  DeviceFault Read() {
    const std::lock_guard lock(read_mutex_);
    TANDEM_CUDA(cudaMemcpyAsync, &mirror()->read, on_device(), sizeof(DeviceFault), cudaMemcpyDeviceToHost,
                stream_.get());
    TANDEM_CUDA(cudaStreamSynchronize, stream_.get());
    return mirror()->read;
  }

  void Clear() {
    TANDEM_CUDA(cudaMemcpyAsync, on_device(), &mirror()->clear, sizeof(DeviceFault), cudaMemcpyHostToDevice,
                stream_.get());
  }

  DeviceBlock slot_ = NewDeviceBlock(sizeof(DeviceFault));
  PinnedBlock pinned_ = NewPinnedBlock(sizeof(Mirror));
  OwnedStream stream_ = NewStream();
  std::mutex read_mutex_;
  // Never held while waiting for the GPU.
  std::mutex raised_mutex_;
  std::optional<Error> raised_;
};

}  // namespace tandem::cuda

#endif  // PLUGINS_DEVICES_CUDA_FAULT_SLOT_H_
