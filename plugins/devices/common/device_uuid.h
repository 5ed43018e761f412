// The registry entry by which ranks tell whether they see the same GPU. Its index cannot say so: Slurm and container
// runtimes show each rank other GPUs, and number them from 0.
#ifndef PLUGINS_DEVICES_COMMON_DEVICE_UUID_H_
#define PLUGINS_DEVICES_COMMON_DEVICE_UUID_H_

#include "tandem/c/runtime.h"

namespace tandem::devices {

// An entry has the name of its device, which must have TdmDevice::count.
inline constexpr const char* kDeviceUuidInterface = "device_uuid";
inline constexpr size_t kUuidBytes = 16;

struct DeviceUuid {
  size_t size;
  // Writes kUuidBytes bytes, which are the same in every process that sees this piece of hardware.
  TdmError* (*get)(int32_t index, char* uuid);
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_DEVICE_UUID_H_
