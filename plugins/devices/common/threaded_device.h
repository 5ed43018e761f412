// The base of the devices that run the "cpu" kernels on threads of the host.
#ifndef PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_
#define PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_

#include <cstddef>
#include <cstdint>

#include "plugins/devices/common/streams.h"
#include "plugins/devices/common/thread_pool.h"
#include "tandem/attr.h"

namespace tandem::devices {

// As it stands, it works directly on the host's memory.
class ThreadedDevice : public Performer {
 public:
  // `options` are those of TdmDevice::open.
  explicit ThreadedDevice(const Attrs& options);

  virtual void* Allocate(size_t bytes);
  virtual void Free(void* memory, size_t bytes);
  void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) override;
  void Copy(const CopyWork& copy) override;

  // The registry's entry for a class that is, or derives from, this one.
  template <class Device>
  static TdmDevice Entry(const char* summary, uint32_t flags) {
    return Entry(summary, flags, [](TdmAttr options, void** self) {
      return CatchErrors([&] {
        const Attr fields = Attr::FromC(options);
        *self = static_cast<ThreadedDevice*>(new Device(fields.is_none() ? Attrs() : fields.AsDict()));
      });
    });
  }

 private:
  static TdmDevice Entry(const char* summary, uint32_t flags, decltype(TdmDevice::open) open);

  ThreadPool pool_;
  Streams streams_{this};
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_THREADED_DEVICE_H_
