// Ranks that an outside engine, such as mpirun, started with the same command line. Rank 0 is the leader. It carries
// the command out, and has a worker of its own. Each other rank is a follower, which starts and watches that rank's
// worker as it is told. They talk through a shared folder. docs/clusters.md has the user's view.
#ifndef CHECK_LAUNCH_CLUSTER_H_
#define CHECK_LAUNCH_CLUSTER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "check/launch/context.h"

namespace tandem::harness {

class WatchedWorker;

// This process's place among the ranks that an engine started.
struct Engine {
  // "mpirun", "Slurm" or "torchrun".
  std::string name;
  int rank;
  int size;
  // This is the same on all ranks, and fit for a file's name. It tells apart jobs that run at one time.
  std::string job;
};

// Where a rank is.
struct Site {
  // Ranks that can share memory have the same host.
  std::string host;
  // CUDA_VISIBLE_DEVICES. On a device without UUIDs, ranks of one machine with the same text see the same GPUs.
  std::string visible_gpus;
  // Containers are hosts of their own, but share their machine's GPUs and cores.
  std::string machine = host;
  // Ranks of one machine that may run on the same cores have the same text here.
  std::string cores = {};
  // The UUIDs of the GPUs that the rank sees, by index, if the device has any.
  std::optional<std::vector<std::string>> gpu_uuids = {};
};

// The leader's view of all ranks.
class Cluster {
 public:
  virtual const std::string& shared_folder() const = 0;
  // By rank.
  virtual const std::vector<Site>& sites() const = 0;
  virtual void RequireRoomFor(int ranks) const = 0;
  // Starts a worker for a rank other than 0. That rank's last worker must have been destroyed.
  virtual std::unique_ptr<WatchedWorker> StartWorker(int rank) = 0;

 protected:
  ~Cluster() = default;
};

// Rank 0 calls `lead`, with the cluster added to the context, and the others run workers for it. All return what `lead`
// returns. Throws if the ranks do not meet within the options' timeout, and Aborted on a follower that loses the
// leader.
int RunUnderEngine(const Engine& engine, const LaunchOptions& options, const Context& context,
                   const std::function<int(const Context&)>& lead);

}  // namespace tandem::harness

#endif  // CHECK_LAUNCH_CLUSTER_H_
