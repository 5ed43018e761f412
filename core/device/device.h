// The device manager: open devices, with their memory, streams and events.
#ifndef CORE_DEVICE_DEVICE_H_
#define CORE_DEVICE_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "tandem/attr.h"

namespace tandem::core {

// The first registered device that is the host, or "" if there is none.
std::string HostDeviceName();
// "" is the host.
const TdmDevice& GetDeviceEntry(const std::string& name);

class Device;

// Device memory. It keeps its device open. An empty one has a null address.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<Device> device, int64_t bytes);
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  Device* device() const { return device_.get(); }
  char* address() const { return static_cast<char*>(address_); }
  int64_t bytes() const { return bytes_; }
  void swap(Buffer& other) noexcept;

 private:
  std::shared_ptr<Device> device_;
  void* address_ = nullptr;
  int64_t bytes_ = 0;
};

class Device {
 public:
  // `options` are those of TdmDevice::open.
  Device(const std::string& name, const Attrs& options);
  // Stands for a device that need not be present. Programs can be planned for it, and nothing more.
  explicit Device(const std::string& name);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  const std::string& name() const { return name_; }
  const TdmDevice& api() const { return api_; }
  bool is_host() const { return (api_.flags & TDM_DEVICE_IS_HOST) != 0; }
  bool has_clock() const { return api_.size >= TDM_END_OF(TdmDevice, stamp) && api_.stamp != nullptr; }
  bool has_graphs() const { return api_.size >= TDM_END_OF(TdmDevice, graph_launch) && api_.graph_launch != nullptr; }
  void* self() const { return self_; }
  int64_t memory_bytes() const { return is_open_ ? static_cast<int64_t>(api_.memory_bytes(self_)) : INT64_MAX; }
  int thread_count() const { return is_open_ ? thread_pool()->thread_count : 1; }
  const TdmThreadPool* thread_pool() const { return api_.thread_pool(self_); }

  // Made on first use. Negative numbers are the core's own.
  void* Stream(int number);
  std::shared_ptr<void> CreateEvent();
  std::shared_ptr<void> CreateGraph(std::span<const TdmGraphNode> nodes);

  // Copies between this device and the host, and waits. Thread-safe.
  void CopyNow(int32_t direction, void* destination, const void* source, int64_t bytes);

  int64_t allocation_count() const { return allocation_count_; }
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  friend class Buffer;

  std::string name_;
  const TdmDevice& api_;
  bool is_open_ = false;
  void* self_ = nullptr;
  std::map<int, void*> streams_;
  std::mutex copy_mutex_;
  void* copy_stream_ = nullptr;
  std::atomic<int64_t> allocation_count_ = 0;
  std::atomic<int64_t> live_bytes_ = 0;
  std::atomic<int64_t> peak_bytes_ = 0;
};

}  // namespace tandem::core

#endif  // CORE_DEVICE_DEVICE_H_
