// What passes ask of the device that they compile for.
#ifndef PLUGINS_PASSES_COMMON_TARGET_DEVICE_H_
#define PLUGINS_PASSES_COMMON_TARGET_DEVICE_H_

#include "tandem/pass.h"

namespace tandem {

// Whether its fast kernel for attention takes 16-bit floats.
inline bool Has16BitAttention(const PassRequest& request) {
  const auto* device = FindEntry<TdmDevice>(TDM_INTERFACE_DEVICE, request.device());
  return device != nullptr && (device->flags & TDM_DEVICE_HAS_16_BIT_ATTENTION) != 0;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_COMMON_TARGET_DEVICE_H_
