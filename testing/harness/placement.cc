#include "testing/harness/placement.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tandem/c/runtime.h"
#include "tandem/plugin.h"
#include "testing/support/cores.h"

namespace tandem::harness {
namespace {

constexpr const char* kVisibleVariable = "CUDA_VISIBLE_DEVICES";
constexpr const char* kSelectedVariable = "FLAGS_selected_gpus";

std::vector<std::string> Items(std::string_view list) {
  std::vector<std::string> items = absl::StrSplit(list, absl::ByAnyChar(", \t"), absl::SkipWhitespace());
  return items;
}

std::vector<int> Indices(std::string_view list, const char* source) {
  std::vector<int> indices;
  for (const std::string& item : Items(list)) {
    int index = 0;
    Require(absl::SimpleAtoi(item, &index) && index >= 0, "'", item, "' in ", source, " is not an index");
    Require(std::find(indices.begin(), indices.end(), index) == indices.end(), "GPU ", index, " is listed twice in ",
            source, "; to put several ranks on it, use --share-gpus");
    indices.push_back(index);
  }
  return indices;
}

// Null for a name that the workers will refuse. Throws Unavailable if CUDA is not to be had.
const TdmDevice* FindDevice(const std::string& name) {
  try {
    return &GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, name);
  } catch (const Error& error) {
    if (name != "cuda") return nullptr;
    if (error.code() != Code::kNotFound) throw;
    Fail(Code::kUnavailable, "this build of Tandem has no CUDA plugin; build with --config=cuda, or use --device cpu");
  }
}

// The GPUs that the ranks of a host may use. Empty if the device takes any index, and none is listed.
std::vector<int> UsableGpus(const LaunchOptions& options) {
  const char* visible = std::getenv(kVisibleVariable);
  const char* selected = std::getenv(kSelectedVariable);
  std::vector<int> gpus = Indices(options.gpus, "--gpus");
  Require(options.gpus.empty() || !gpus.empty(), "--gpus lists no GPU");
  const TdmDevice* device = FindDevice(options.device);
  const bool is_counted = device != nullptr && device->size >= TDM_END_OF(TdmDevice, count) && device->count != nullptr;
  if (gpus.empty() && selected != nullptr && (visible == nullptr || !is_counted)) {
    gpus = Indices(selected, kSelectedVariable);
  }
  if (!is_counted) return gpus;

  int32_t count = 0;
  ThrowIfError(device->count(&count));
  const std::string limit = visible == nullptr ? "" : Str(" with ", kVisibleVariable, "='", visible, "'");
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
void AssignGpus(const LaunchOptions& options, const std::vector<int>& gpus, const std::vector<Site>& sites,
                Placement& placement) {
  std::map<std::pair<std::string, std::string>, size_t> ranks_by_view;
  size_t most = 0;
  for (int rank = 0; rank < placement.world_size; ++rank) {
    const Site site = rank < std::ssize(sites) ? sites[rank] : Site();
    size_t& ranks = ranks_by_view[{site.host, site.visible_gpus}];
    placement.device_indices.push_back(gpus[ranks % gpus.size()]);
    most = std::max(most, ++ranks);
  }
  if (most <= gpus.size()) return;
  placement.shares_gpus = options.share_gpus;
  if (options.share_gpus) return;
  placement.shortage = Str(most, " ranks need as many GPUs", sites.empty() ? "" : " on one host", ", but only ", gpus,
                           " can be used; use fewer ranks, or --share-gpus");
}

}  // namespace

void TidyVisibleGpus() {
  const char* visible = std::getenv(kVisibleVariable);
  if (visible == nullptr) return;
  const std::string tidy = absl::StrJoin(Items(visible), ",");
  if (tidy != visible) setenv(kVisibleVariable, tidy.c_str(), 1);
}

Placement Place(const LaunchOptions& options, int ranks, const std::vector<Site>& sites) {
  Require((options.gpus.empty() && !options.share_gpus) || options.device != "cpu",
          "choosing or sharing GPUs needs a --device other than cpu");
  TidyVisibleGpus();
  Placement placement;
  std::vector<int> gpus;
  try {
    if (options.device != "cpu") gpus = UsableGpus(options);
  } catch (const Error& error) {
    if (error.code() != Code::kUnavailable) throw;
    placement.shortage = error.what();
  }
  const size_t natural_size = sites.empty() ? std::max<size_t>(gpus.size(), 1) : sites.size();
  placement.world_size = ranks > 0 ? ranks : static_cast<int>(natural_size);
  if (!gpus.empty()) AssignGpus(options, gpus, sites, placement);

  const auto neighbours = std::count_if(sites.begin(), sites.end(), [&](auto& s) { return s.host == sites[0].host; });
  const int ranks_here = sites.empty() ? placement.world_size : static_cast<int>(neighbours);
  placement.threads = options.threads > 0 ? options.threads : std::max(1, CoreCount() / ranks_here);

  placement.communicator = options.communicator;
  Require(options.communicator != "mpi" || !sites.empty() || placement.world_size == 1,
          "the mpi communicator needs ranks that MPI started; put `mpirun -np ", placement.world_size,
          "` before tandem");
  // Only to refuse a misspelt name. CUDA's absence has been found above.
  if (!options.communicator.empty() && placement.shortage.empty()) {
    GetEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, options.communicator);
  }
  if (neighbours < std::ssize(sites) && placement.shortage.empty()) {
    Require(options.communicator != "shm", "the ranks are on several hosts, which cannot share memory; use mpi");
    const TdmDevice* device = FindDevice(options.device);
    const bool needs_one_host = device != nullptr && device->default_communicator == std::string_view("shm");
    if (options.communicator.empty() && needs_one_host) placement.communicator = "mpi";
  }
  return placement;
}

}  // namespace tandem::harness
