// The host's memory: how much there is, and aligned blocks of it.
#ifndef PLUGINS_DEVICES_COMMON_HOST_MEMORY_H_
#define PLUGINS_DEVICES_COMMON_HOST_MEMORY_H_

#include <cstddef>
#include <string>

namespace tandem::devices {

// The physical memory, capped by the limits of the process's control groups and address space.
size_t HostMemoryBytes();

// The tightest memory limit on a process whose /proc/self/cgroup is the file `membership`, where control groups of
// version 1 or 2 are mounted under `root`. SIZE_MAX if there is none.
size_t ControlGroupLimit(const std::string& membership, const std::string& root);

// Aligned to 64 bytes, and on huge pages if large. Throws ResourceExhausted.
void* AllocateHostMemory(size_t bytes);
void FreeHostMemory(void* memory, size_t bytes);

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_HOST_MEMORY_H_
