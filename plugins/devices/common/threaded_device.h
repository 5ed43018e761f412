// The base of the devices that run the "cpu" kernels on threads of the host.
#ifndef PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_
#define PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_

#include <cstddef>
#include <cstdint>

#include "plugins/devices/common/host_memory.h"
#include "plugins/devices/common/streams.h"
#include "plugins/devices/common/thread_pool.h"
#include "tandem/device.h"

namespace tandem::devices {

// A class for AddDevice. Unless a subclass overrides its functions, it works directly on the host's memory.
class ThreadedDevice : public Performer {
 public:
  class Event {
   public:
    explicit Event(ThreadedDevice& device) : streams_(device.streams_) {}
    void Synchronize() { streams_.Synchronize(state_); }
    Streams::Event& state() { return state_; }

   private:
    Streams& streams_;
    Streams::Event state_;
  };

  class Stream {
   public:
    explicit Stream(ThreadedDevice& device) : streams_(device.streams_), state_(*streams_.Create()) {}
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream() { streams_.Destroy(&state_); }

    void Launch(TdmLaunchFunction function, void* state, const TdmLaunch& launch) {
      streams_.Queue(state_, LaunchWork{function, state, &launch});
    }
    void Copy(int32_t direction, void* destination, const void* source, size_t bytes) {
      streams_.Queue(state_, CopyWork{direction, destination, source, bytes});
    }
    void Record(Event& event) { streams_.Record(event.state(), state_); }
    void Wait(Event& event) { streams_.Wait(event.state(), state_); }
    void Synchronize() { streams_.Synchronize(state_); }

   private:
    Streams& streams_;
    Streams::Stream& state_;
  };

  explicit ThreadedDevice(const DeviceOptions& options) : pool_(options.threads) {}

  static size_t memory_bytes() { return HostMemoryBytes(); }
  const TdmThreadPool* thread_pool() const { return pool_.c(); }
  virtual void* Allocate(size_t bytes);
  virtual void Free(void* memory, size_t bytes);
  void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) override;
  void Copy(const CopyWork& copy) override;

 private:
  ThreadPool pool_;
  Streams streams_{this};
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_
