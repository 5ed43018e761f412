#include "distributed/communicators/nccl/meeting.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <vector>

#include "distributed/communicators/nccl/deadline.h"
#include "plugins/devices/cuda/runtime.h"

namespace tandem::communicators::nccl {
namespace {

namespace fs = std::filesystem;

// What a rank tells the others.
struct Site {
  // As in NCCL, this is the name and the boot id, since like hosts may have one name.
  char host[320];
  char gpu[32];
  // This is drawn at random, since the processes of two containers often have the same id.
  uint64_t process;
};

Site OwnSite(int gpu) {
  Site site{};
  char name[256] = "";
  gethostname(name, sizeof name - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  Str(name, "-", boot).copy(site.host, sizeof site.host - 1);
  TANDEM_CUDA(cudaDeviceGetPCIBusId, site.gpu, sizeof site.gpu - 1, gpu);
  static const uint64_t kProcess = [] {
    std::random_device random;
    return uint64_t{random()} << 32 | random();
  }();
  site.process = kProcess;
  return site;
}

class Folder {
 public:
  Folder(const Member& self, fs::path path) : self_(self), path_(std::move(path)) {
    while (fs::exists(File("site", self.rank))) ++meeting_;
  }

  template <class T>
  void Publish(const char* kind, const T& value) const {
    const fs::path draft = File("draft", self_.rank);
    std::ofstream file(draft, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&value), sizeof value);
    file.close();
    std::error_code error;
    if (file) fs::rename(draft, File(kind, self_.rank), error);
    Require(file && !error, "cannot write to the rendezvous folder ", path_.string());
  }

  template <class T>
  T Await(const char* kind, int rank, const Deadline& deadline) const {
    for (T value;; deadline.Pause()) {
      // NFS remembers for up to a minute that a name was missing, unless the folder is opened again.
      const fs::directory_iterator reopened(path_);
      if (std::ifstream(File(kind, rank), std::ios::binary).read(reinterpret_cast<char*>(&value), sizeof value)) {
        return value;
      }
      if (!deadline.has_passed()) continue;
      Fail(Code::kDeadlineExceeded, "rank ", self_.rank, " waited ", self_.timeout, " s for rank ", rank,
           " to join; under NCCL, all ranks must create their executors together");
    }
  }

 private:
  fs::path File(const char* kind, int rank) const { return path_ / Str("nccl.", meeting_, ".", kind, ".", rank); }

  const Member& self_;
  fs::path path_;
  int meeting_ = 0;
};

bool AnyShareAGpu(const std::vector<Site>& sites) {
  bool shared = false;
  std::map<std::pair<std::string, uint64_t>, size_t> ranks_by_gpu_and_process;
  std::map<std::string, int> users;
  for (size_t rank = 0; rank < sites.size(); ++rank) {
    const std::string gpu = Str(sites[rank].host, " ", sites[rank].gpu);
    const auto [first, is_new] = ranks_by_gpu_and_process.try_emplace({gpu, sites[rank].process}, rank);
    Require(is_new, "rank ", first->second, " and rank ", rank, " use one GPU from one process, which NCCL refuses; ",
            "give each a device_index or a process of its own");
    shared |= ++users[gpu] > 1;
  }
  return shared;
}

// NCCL refuses two ranks with one host and one GPU, so each process poses as a host, and they talk through sockets.
// NCCL reads the host's name once in a process. The user's own settings win.
void ConfigureSharing(const std::vector<Site>& sites, const Site& own) {
  static std::atomic<bool> has_started = false;
  const bool shared = AnyShareAGpu(sites);
  const bool is_late = has_started.exchange(true) && std::getenv("NCCL_HOSTID") == nullptr;
  if (!shared) return;
  if (is_late) {
    Fail(Code::kFailedPrecondition, "ranks cannot share a GPU in a process where NCCL has run with a GPU for each; ",
         "run the two jobs apart");
  }
  setenv("NCCL_HOSTID", Str("tandem-", own.host, "-", own.process).c_str(), 0);
  setenv("NCCL_RAS_ENABLE", "0", 0);
  if (std::ranges::any_of(sites, [&](const Site& site) { return std::strcmp(site.host, own.host) != 0; })) return;
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  setenv("NCCL_NET", "Socket", 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
}

}  // namespace

ncclUniqueId NewId() {
  ncclUniqueId id;
  const ncclResult_t result = ncclGetUniqueId(&id);
  if (result == ncclSuccess) return id;
  Fail(Code::kInternal, "ncclGetUniqueId failed: ", ncclGetErrorString(result), ": ", ncclGetLastError(nullptr));
}

ncclUniqueId Meet(const Member& self, const std::string& folder) {
  const Folder files(self, folder);
  const Deadline deadline(self.timeout);
  files.Publish("site", OwnSite(self.gpu));
  std::vector<Site> sites;
  sites.reserve(self.world_size);
  for (int rank = 0; rank < self.world_size; ++rank) sites.push_back(files.Await<Site>("site", rank, deadline));
  ConfigureSharing(sites, sites[self.rank]);
  if (self.rank == 0) files.Publish("id", NewId());
  return files.Await<ncclUniqueId>("id", 0, Deadline(self.timeout));
}

}  // namespace tandem::communicators::nccl
