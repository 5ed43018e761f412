#include "check/launch/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "check/launch/process.h"
#include "tandem/c/runtime.h"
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

// The GPUs that the ranks of a host may use. The list is empty if the device takes any index, and none is given.
std::vector<int> UsableGpus(const LaunchOptions& options) {
  std::vector<int> gpus = Indices(options.gpus, "--gpus");
  Require(options.gpus.empty() || !gpus.empty(), "--gpus lists no GPU");
  const TdmDevice* device = FindDevice(options.device);
  const bool is_counted = device != nullptr && device->size >= TDM_END_OF(TdmDevice, count) && device->count != nullptr;
  if (gpus.empty() && !(options.visible_gpus && is_counted)) {
    gpus = Indices(options.selected_gpus, "FLAGS_selected_gpus");
  }
  if (!is_counted) return gpus;

  int32_t count = 0;
  ThrowIfError(device->count(&count));
  const std::string limit = options.visible_gpus ? Str(" with CUDA_VISIBLE_DEVICES='", *options.visible_gpus, "'") : "";
  if (count == 0) Fail(Code::kUnavailable, "no GPU is visible", limit);
  for (const int gpu : gpus) {
    if (gpu < count) continue;
    Fail(Code::kUnavailable, "there is no GPU ", gpu, ": ", count, count == 1 ? " is" : " are", " visible", limit,
         ", and they count from 0");
  }
  if (gpus.empty()) {
    gpus.resize(count);
    std::iota(gpus.begin(), gpus.end(), 0);
  }
  return gpus;
}

// Ranks that see the same GPUs take them in turn.
void AssignGpus(Job& job, const std::vector<int>& gpus, const std::vector<Site>& sites) {
  Placement& placement = job.placement;
  std::map<std::pair<std::string, std::string>, size_t> ranks_by_view;
  size_t most = 0;
  for (int rank = 0; rank < job.world_size; ++rank) {
    const Site site = rank < std::ssize(sites) ? sites[rank] : Site();
    size_t& ranks = ranks_by_view[{site.machine, site.visible_gpus}];
    placement.device_indices.push_back(gpus[ranks % gpus.size()]);
    most = std::max(most, ++ranks);
  }
  if (most <= gpus.size()) return;
  placement.shares_gpus = job.request.share_gpus;
  if (placement.shares_gpus) return;
  placement.shortage = Str(most, " ranks need as many GPUs", sites.empty() ? "" : " on one host", ", but only ", gpus,
                           " can be used; use fewer ranks, or --share-gpus");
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
  std::vector<int> gpus;
  try {
    if (!is_host) gpus = UsableGpus(request);
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    job.placement.shortage = error.what();
  }
  const size_t natural_size = sites.empty() ? std::max<size_t>(gpus.size(), 1) : sites.size();
  job.world_size = ranks > 0 ? ranks : static_cast<int>(natural_size);
  if (!gpus.empty()) AssignGpus(job, gpus, sites);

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
