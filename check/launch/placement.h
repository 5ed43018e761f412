// Shares the GPUs and cores out among the ranks, and picks their communicator.
#ifndef CHECK_LAUNCH_PLACEMENT_H_
#define CHECK_LAUNCH_PLACEMENT_H_

#include <optional>
#include <string>
#include <vector>

#include "check/launch/cluster.h"

namespace tandem::harness {

// Sets the job's world size, placement, threads and communicator. With `ranks` of 0, there are as many as the outside
// engine started, or else one for each GPU. `sites` are the engine's ranks, or empty if there is no engine.
void Place(Job& job, int ranks, const std::vector<Site>& sites);

// Gives this process's Site::gpu_uuids, and loads the options' plugins if it needs them. If the driver or a plugin does
// not work here, the list is empty.
std::optional<std::vector<std::string>> VisibleGpuUuids(const LaunchOptions& options);

// Whether the device has this TDM_DEVICE_... flag, and the communicator this TDM_COMMUNICATOR_... flag. One that is
// absent has none.
bool DeviceHas(const std::string& device, uint32_t flag);
bool CommunicatorHas(const std::string& communicator, uint32_t flag);
// Whether the job's communicator, be it the device's default, has TDM_COMMUNICATOR_QUEUES_ON_GPU.
bool QueuesOnGpu(const LaunchOptions& options);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_PLACEMENT_H_
