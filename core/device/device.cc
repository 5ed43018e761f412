#include "core/device/device.h"

#include <algorithm>
#include <cstring>

#include "core/base/context.h"
#include "core/registry/registry.h"

namespace tandem::core {

std::string HostDeviceName() {
  for (const Registration& device : Registrations(TDM_INTERFACE_DEVICE)) {
    if ((static_cast<const TdmDevice*>(device.entry)->flags & TDM_DEVICE_IS_HOST) != 0) return device.name;
  }
  return "";
}

const TdmDevice& GetDeviceEntry(const std::string& name) {
  const std::string chosen = name.empty() ? HostDeviceName() : name;
  if (chosen.empty()) Fail(Code::kNotFound, "no loaded plugin provides a host device; the installation is incomplete");
  return GetRegistered<TdmDevice>(TDM_INTERFACE_DEVICE, chosen);
}

Buffer::Buffer(std::shared_ptr<Device> device, int64_t bytes) : device_(std::move(device)), bytes_(bytes) {
  if (bytes == 0) return;
  ThrowIfError(device_->api_.allocate(device_->self_, bytes, &address_));
  ++device_->allocation_count_;
  device_->peak_bytes_ = std::max<int64_t>(device_->peak_bytes_, device_->live_bytes_ += bytes);
}

Buffer::~Buffer() {
  if (address_ == nullptr) return;
  device_->api_.free(device_->self_, address_, bytes_);
  device_->live_bytes_ -= bytes_;
}

void Buffer::swap(Buffer& other) noexcept {
  std::swap(device_, other.device_);
  std::swap(address_, other.address_);
  std::swap(bytes_, other.bytes_);
}

Device::Device(const std::string& name) : name_(name.empty() ? HostDeviceName() : name), api_(GetDeviceEntry(name)) {}

Device::Device(const std::string& name, const Attrs& options) : Device(name) {
  InContext([&] { return Str("cannot open the device '", name_, "'"); },
            [&] { ThrowIfError(api_.open(Attr(options).c(), &self_)); });
  is_open_ = true;
}

Device::~Device() {
  for (const auto& stream : streams_) api_.stream_destroy(stream.second);
  if (copy_stream_ != nullptr) api_.stream_destroy(copy_stream_);
  if (is_open_) api_.close(self_);
}

void* Device::Stream(int number) {
  if (const auto known = streams_.find(number); known != streams_.end()) return known->second;
  void* stream = nullptr;
  ThrowIfError(api_.stream_create(self_, &stream));
  return streams_[number] = stream;
}

std::shared_ptr<void> Device::CreateEvent() {
  void* event = nullptr;
  ThrowIfError(api_.event_create(self_, &event));
  return {event, api_.event_destroy};
}

std::shared_ptr<void> Device::CreateGraph(std::span<const TdmGraphNode> nodes) {
  void* graph = nullptr;
  ThrowIfError(api_.graph_create(self_, nodes.data(), static_cast<int32_t>(nodes.size()), &graph));
  return {graph, api_.graph_destroy};
}

void Device::CopyNow(int32_t direction, void* destination, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  if (is_host()) {
    std::memcpy(destination, source, bytes);
    return;
  }
  const std::lock_guard lock(copy_mutex_);
  if (copy_stream_ == nullptr) ThrowIfError(api_.stream_create(self_, &copy_stream_));
  ThrowIfError(api_.copy(copy_stream_, direction, destination, source, bytes));
  ThrowIfError(api_.stream_synchronize(copy_stream_));
}

}  // namespace tandem::core
