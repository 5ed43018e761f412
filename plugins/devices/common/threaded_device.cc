#include "plugins/devices/common/threaded_device.h"

#include <cstring>

namespace tandem::devices {

void* ThreadedDevice::Allocate(size_t bytes) { return AllocateHostMemory(bytes); }

void ThreadedDevice::Free(void* memory, size_t bytes) { FreeHostMemory(memory, bytes); }

void ThreadedDevice::Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) {
  ThrowIfError(function(state, &launch));
}

void ThreadedDevice::Copy(const CopyWork& copy) { std::memmove(copy.destination, copy.source, copy.bytes); }

}  // namespace tandem::devices
