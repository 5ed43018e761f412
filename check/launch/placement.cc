#include "check/launch/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "check/launch/process.h"
#include "plugins/devices/common/device_uuid.h"
#include "tandem/c/runtime.h"
#include "tandem/embed.h"
#include "tandem/plugin.h"

namespace tandem::harness {
namespace {

// The communicator for several hosts, if the device's own cannot reach them.
constexpr const char* kCommunicatorAcrossHosts = "mpi";

std::vector<int> Indices(std::string_view list, const char* source) {
  std::vector<int> indices;
  for (const std::string_view item : absl::StrSplit(list, absl::ByAnyChar(", \t"), absl::SkipWhitespace())) {
    int index = 0;
    Require(absl::SimpleAtoi(item, &index) && index >= 0, "'", item, "' in ", source, " is not an index");
    Require(std::find(indices.begin(), indices.end(), index) == indices.end(), "GPU ", index, " is listed twice in ",
            source, "; to put several ranks on it, use --share-gpus");
    indices.push_back(index);
  }
  return indices;
}

// Gives null for a name that the workers will refuse. Throws Unavailable for a device that this build or host lacks.
const TdmDevice* FindDevice(const std::string& name) {
  try {
    return &GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, name);
  } catch (const Error& error) {
    if (error.code() != Code::kNotFound) throw;
  }
  const auto* optional = FindEntry<TdmOptionalDevice>(TDM_INTERFACE_OPTIONAL_DEVICE, name);
  if (optional != nullptr) Fail(Code::kUnavailable, optional->remedy);
  return nullptr;
}

bool IsCounted(const TdmDevice* device) {
  return device != nullptr && device->size >= TDM_END_OF(TdmDevice, count) && device->count != nullptr;
}

int Count(const TdmDevice& device) {
  int32_t count = 0;
  ThrowIfError(device.count(&count));
  return count;
}

// The GPUs that the user has chosen. The list is empty if any will do.
std::vector<int> ListedGpus(const LaunchOptions& options) {
  std::vector<int> gpus = Indices(options.gpus, "--gpus");
  Require(options.gpus.empty() || !gpus.empty(), "--gpus lists no GPU");
  if (!gpus.empty() || (options.visible_gpus && IsCounted(FindDevice(options.device)))) return gpus;
  return Indices(options.selected_gpus, "FLAGS_selected_gpus");
}

// The GPUs that a rank may use if it sees `count` of them. `where` goes after the word "visible" in an error.
std::vector<int> UsableGpus(std::vector<int> listed, int count, const std::string& where) {
  if (count == 0) Fail(Code::kUnavailable, "no GPU is visible", where);
  for (const int gpu : listed) {
    if (gpu < count) continue;
    Fail(Code::kUnavailable, "there is no GPU ", gpu, ": ", count, count == 1 ? " is" : " are", " visible", where,
         ", and they count from 0");
  }
  if (listed.empty()) {
    listed.resize(count);
    std::iota(listed.begin(), listed.end(), 0);
  }
  return listed;
}

// The GPUs that this process may use. The list is empty if the device takes any index, and none is given.
std::vector<int> OwnGpus(const LaunchOptions& options) {
  std::vector<int> listed = ListedGpus(options);
  const TdmDevice* device = FindDevice(options.device);
  if (!IsCounted(device)) return listed;
  const std::string limit = options.visible_gpus ? Str(" with CUDA_VISIBLE_DEVICES='", *options.visible_gpus, "'") : "";
  return UsableGpus(listed, Count(*device), limit);
}

// The GPUs that one rank may use.
struct GpuChoice {
  std::vector<int> indices;
  // For each index, a text that is the same for all ranks that mean this GPU.
  std::vector<std::string> identities = {};
};

// A rank whose GPUs have no UUIDs is taken to have as many as rank 0, whose usable ones are `own_gpus`.
GpuChoice ChoiceOf(int rank, const Site& site, const LaunchOptions& options, const std::vector<int>& own_gpus) {
  GpuChoice choice{own_gpus};
  if (site.gpu_uuids) {
    choice.indices = UsableGpus(ListedGpus(options), static_cast<int>(site.gpu_uuids->size()), Str(" to rank ", rank));
  }
  for (const int index : choice.indices) {
    choice.identities.push_back(site.gpu_uuids ? (*site.gpu_uuids)[index]
                                               : Str(site.machine, " ", site.visible_gpus, " ", index));
  }
  return choice;
}

// Each rank takes the first of its GPUs that has the fewest ranks so far. The ranks with the least choice go first.
void AssignGpus(Job& job, const std::vector<int>& own_gpus, const std::vector<Site>& sites) {
  std::vector<GpuChoice> choices(job.world_size);
  for (int rank = 0; rank < job.world_size; ++rank) {
    choices[rank] = ChoiceOf(rank, rank < std::ssize(sites) ? sites[rank] : Site(), job.request, own_gpus);
  }
  std::vector<int> order(job.world_size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int rank) { return choices[rank].indices.size(); });

  Placement& placement = job.placement;
  placement.device_indices.resize(job.world_size);
  std::map<std::string, int> ranks_by_gpu;
  const GpuChoice* crowded = nullptr;
  for (const int rank : order) {
    const GpuChoice& choice = choices[rank];
    const auto taken = std::ranges::min_element(choice.identities, {}, [&](auto& gpu) { return ranks_by_gpu[gpu]; });
    placement.device_indices[rank] = choice.indices[taken - choice.identities.begin()];
    if (++ranks_by_gpu[*taken] > 1) crowded = &choice;
  }
  if (crowded == nullptr) return;
  placement.shares_gpus = job.request.share_gpus;
  if (placement.shares_gpus) return;
  int ranks = 0;
  for (const std::string& gpu : crowded->identities) ranks += ranks_by_gpu[gpu];
  placement.shortage = Str(ranks, " ranks need as many GPUs", sites.empty() ? "" : " on one host", ", but only ",
                           crowded->indices, " can be used; use fewer ranks, or --share-gpus");
}

void ChooseCommunicator(Job& job, bool has_engine, bool has_several_hosts) {
  std::string& name = job.request.communicator;
  Require(has_engine || job.world_size == 1 || !CommunicatorHas(name, TDM_COMMUNICATOR_NEEDS_MPI_LAUNCH), "the ", name,
          " communicator needs ranks that MPI started; put `mpirun -np ", job.world_size, "` before tandem");
  if (!job.placement.shortage.empty()) return;
  // This refuses a misspelt name before any worker starts.
  if (!name.empty()) GetEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, name);
  if (!has_several_hosts) return;
  Require(!CommunicatorHas(name, TDM_COMMUNICATOR_ONE_HOST),
          "the ranks are on several hosts, which cannot share memory; use ", kCommunicatorAcrossHosts);
  const TdmDevice* device = FindDevice(job.request.device);
  if (name.empty() && device != nullptr && CommunicatorHas(device->default_communicator, TDM_COMMUNICATOR_ONE_HOST)) {
    name = kCommunicatorAcrossHosts;
  }
}

}  // namespace

std::optional<std::vector<std::string>> VisibleGpuUuids(const LaunchOptions& options) try {
  if (DeviceHas(options.device, TDM_DEVICE_IS_HOST)) return std::nullopt;
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  const TdmDevice* device = FindDevice(options.device);
  const auto* entry = FindEntry<devices::DeviceUuid>(devices::kDeviceUuidInterface, options.device);
  if (!IsCounted(device) || entry == nullptr) return std::nullopt;
  std::vector<std::string> uuids(Count(*device));
  for (int index = 0; index < std::ssize(uuids); ++index) {
    std::string bytes(devices::kUuidBytes, '\0');
    ThrowIfError(entry->get(index, bytes.data()));
    uuids[index] = absl::BytesToHexString(bytes);
  }
  return uuids;
} catch (const Error& error) {
  TANDEM_LOG(1, "This rank has no GPU: ", error.what());
  return std::vector<std::string>();
}

bool DeviceHas(const std::string& device, uint32_t flag) {
  const auto* entry = FindEntry<TdmDevice>(TDM_INTERFACE_DEVICE, device);
  return entry != nullptr && (entry->flags & flag) != 0;
}

bool CommunicatorHas(const std::string& communicator, uint32_t flag) {
  const auto* entry = FindEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, communicator);
  return entry != nullptr && (entry->flags & flag) != 0;
}

bool QueuesOnGpu(const LaunchOptions& options) {
  const auto* device = FindEntry<TdmDevice>(TDM_INTERFACE_DEVICE, options.device);
  const bool is_default = options.communicator.empty() && device != nullptr;
  return CommunicatorHas(is_default ? device->default_communicator : options.communicator,
                         TDM_COMMUNICATOR_QUEUES_ON_GPU);
}

void Place(Job& job, int ranks, const std::vector<Site>& sites) {
  Request& request = job.request;
  const bool is_host = DeviceHas(request.device, TDM_DEVICE_IS_HOST);
  Require((request.gpus.empty() && !request.share_gpus) || !is_host,
          "choosing or sharing GPUs needs a --device other than ", request.device);
  job.world_size = ranks > 0 ? ranks : std::max(1, static_cast<int>(sites.size()));
  try {
    const std::vector<int> gpus = is_host ? std::vector<int>() : OwnGpus(request);
    if (!gpus.empty() && ranks == 0 && sites.empty()) job.world_size = static_cast<int>(gpus.size());
    if (!gpus.empty()) AssignGpus(job, gpus, sites);
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    job.placement.shortage = error.what();
  }

  const auto neighbours = std::ranges::count_if(sites, [&](const Site& site) { return site.host == sites[0].host; });
  // An engine that binds each rank to cores of its own has divided them already.
  const auto shares_cores = [&](const Site& site) {
    return site.machine == sites[0].machine && site.cores == sites[0].cores;
  };
  const int ranks_here = sites.empty() ? job.world_size : static_cast<int>(std::ranges::count_if(sites, shares_cores));
  if (request.threads == 0) request.threads = std::max(1, CoreCount() / ranks_here);
  ChooseCommunicator(job, !sites.empty(), neighbours < std::ssize(sites));
}

}  // namespace tandem::harness
