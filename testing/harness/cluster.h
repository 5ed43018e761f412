// Ranks that an outside engine started, each with the same command line. Rank 0 leads: it carries the command out, and
// its launcher has a worker of its own. Each other rank is a deputy, which starts and watches that rank's worker as
// told. They talk through a shared folder; docs/clusters.md has the user's view.
#ifndef TESTING_HARNESS_CLUSTER_H_
#define TESTING_HARNESS_CLUSTER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "testing/harness/engine.h"
#include "testing/harness/options.h"

namespace tandem::harness {

class WatchedWorker;

// Where a rank is.
struct Site {
  // Equal on ranks that can share memory.
  std::string host;
  // CUDA_VISIBLE_DEVICES, which an engine may set for each rank.
  std::string visible_gpus;
};

// The leader's view.
class Cluster {
 public:
  // Null unless this process leads.
  static Cluster* Current();

  virtual const std::string& shared_folder() const = 0;
  // By rank.
  virtual const std::vector<Site>& sites() const = 0;
  virtual void RequireRoomFor(int ranks) const = 0;
  // For a rank other than 0, whose last worker must have been destroyed.
  virtual std::unique_ptr<WatchedWorker> StartWorker(int rank) = 0;

 protected:
  ~Cluster() = default;
};

// Rank 0 calls `lead`, and the others run `worker_command` for it. All return what `lead` returns: the exit status.
// Throws if the ranks do not meet within the options' timeout, and Aborted on a deputy that loses the leader.
int RunUnderEngine(const Engine& engine, const LaunchOptions& options, const std::vector<std::string>& worker_command,
                   const std::function<int()>& lead);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_CLUSTER_H_
