#include "plugins/devices/common/threaded_device.h"

#include <cstring>

#include "plugins/devices/common/host_memory.h"

namespace tandem::devices {
namespace {

constexpr int kMaxThreads = 4096;

int ThreadCount(const Attrs& options) {
  const int threads = options.get<int>("threads", 1);
  Require(threads >= 1 && threads <= kMaxThreads, "a device takes 1 to ", kMaxThreads, " threads, not ", threads);
  return threads;
}

ThreadedDevice& AsDevice(void* self) { return *static_cast<ThreadedDevice*>(self); }
Streams::Stream& AsStream(void* stream) { return *static_cast<Streams::Stream*>(stream); }
Streams::Event& AsEvent(void* event) { return *static_cast<Streams::Event*>(event); }
Streams& Owner(void* stream) { return AsStream(stream).owner(); }

void AddStreamFunctions(TdmDevice& entry) {
  entry.stream_destroy = [](void* stream) { Owner(stream).Destroy(&AsStream(stream)); };
  entry.stream_synchronize = [](void* stream) {
    return CatchErrors([&] { Owner(stream).Synchronize(AsStream(stream)); });
  };
  entry.launch = [](void* stream, TdmLaunchFunction function, void* state, const TdmLaunch* launch) {
    return CatchErrors([&] { Owner(stream).Queue(AsStream(stream), LaunchWork{function, state, launch}); });
  };
  entry.copy = [](void* stream, int32_t direction, void* destination, const void* source, size_t bytes) {
    return CatchErrors([&] {
      Require(direction >= TDM_HOST_TO_DEVICE && direction <= TDM_DEVICE_TO_DEVICE, "unknown direction of copy ",
              direction);
      if (bytes > 0) Owner(stream).Queue(AsStream(stream), CopyWork{direction, destination, source, bytes});
    });
  };
}

void AddEventFunctions(TdmDevice& entry) {
  entry.event_destroy = [](void* event) { delete &AsEvent(event); };
  entry.event_record = [](void* event, void* stream) {
    return CatchErrors([&] { Owner(stream).Record(AsEvent(event), AsStream(stream)); });
  };
  entry.event_wait = [](void* event, void* stream) {
    return CatchErrors([&] { Owner(stream).Wait(AsEvent(event), AsStream(stream)); });
  };
  entry.event_synchronize = [](void* event) {
    return CatchErrors([&] { AsEvent(event).owner->Synchronize(AsEvent(event)); });
  };
}

}  // namespace

ThreadedDevice::ThreadedDevice(const Attrs& options) : pool_(ThreadCount(options)) {}

void* ThreadedDevice::Allocate(size_t bytes) { return AllocateHostMemory(bytes); }

void ThreadedDevice::Free(void* memory, size_t bytes) { FreeHostMemory(memory, bytes); }

void ThreadedDevice::Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) {
  ThrowIfError(function(state, &launch));
}

void ThreadedDevice::Copy(const CopyWork& copy) { std::memmove(copy.destination, copy.source, copy.bytes); }

TdmDevice ThreadedDevice::Entry(const char* summary, uint32_t flags, decltype(TdmDevice::open) open) {
  TdmDevice entry{};
  entry.size = TDM_END_OF(TdmDevice, event_synchronize);
  entry.summary = summary;
  entry.flags = flags;
  entry.kernel_target = "cpu";
  entry.default_communicator = "shm";
  entry.open = open;
  entry.close = [](void* self) {
    AsDevice(self).streams_.DestroyAll();  // Their work needs the whole device, so a destructor would be too late.
    delete &AsDevice(self);
  };
  entry.memory_bytes = [](void*) { return HostMemoryBytes(); };
  entry.thread_pool = [](void* self) { return AsDevice(self).pool_.c(); };
  entry.allocate = [](void* self, size_t bytes, void** memory) {
    return CatchErrors([&] { *memory = AsDevice(self).Allocate(bytes); });
  };
  entry.free = [](void* self, void* memory, size_t bytes) { AsDevice(self).Free(memory, bytes); };
  entry.stream_create = [](void* self, void** stream) {
    return CatchErrors([&] { *stream = AsDevice(self).streams_.Create(); });
  };
  entry.event_create = [](void* self, void** event) {
    return CatchErrors([&] { *event = new Streams::Event{&AsDevice(self).streams_}; });
  };
  AddStreamFunctions(entry);
  AddEventFunctions(entry);
  return entry;
}

}  // namespace tandem::devices
