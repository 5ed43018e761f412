// Shares the GPUs and cores out among the ranks, and picks their communicator.
#ifndef TESTING_HARNESS_PLACEMENT_H_
#define TESTING_HARNESS_PLACEMENT_H_

#include <string>
#include <vector>

#include "testing/harness/cluster.h"
#include "testing/harness/options.h"

namespace tandem::harness {

struct Placement {
  int world_size = 1;
  // By rank, counting the GPUs that the rank can see. Empty if there is nothing to choose.
  std::vector<int> device_indices = {};
  bool shares_gpus = false;
  int threads = 1;
  // Empty for the device's own.
  std::string communicator = {};
  // If not empty, why the ranks cannot run here. That stops a launch, but not what only compiles.
  std::string shortage = {};
};

// `ranks` of 0 leaves the number open: it is then the outside engine's, or else one a GPU. `sites` are the engine's
// ranks, or empty if there is no engine.
Placement Place(const LaunchOptions& options, int ranks, const std::vector<Site>& sites);

// Takes spaces and empty items out of CUDA_VISIBLE_DEVICES, as the driver stops reading at the first.
void TidyVisibleGpus();

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_PLACEMENT_H_
