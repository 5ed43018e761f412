// The feeds of each step: from files if there are any, and otherwise the model's own data.
#ifndef TESTING_HARNESS_FEEDS_H_
#define TESTING_HARNESS_FEEDS_H_

#include "testing/harness/model_source.h"

namespace tandem::harness {

class Feeds {
 public:
  // Reads the files, and converts their tensors to the inputs' element types.
  Feeds(const Job& job, int rank, const LoadedModel& model);

  // Whole tensors, not shards. `step` counts from the start of this run.
  Attrs ForStep(int64_t step) const;
  // What the files hold for the startup program's inputs, and the seed.
  const Attrs& ForStartup() const { return startup_; }

 private:
  std::function<Attrs(int64_t)> own_;
  Attrs main_;
  Attrs startup_;
  int64_t batch_;
  int64_t first_step_;
};

// The options `feed_shapes` and `feeds` of an importer, which has to know them before there is a model.
Attrs DescribeFeedFiles(const Job& job, int rank);

Attrs ShapesOf(const Attrs& tensors);

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_FEEDS_H_
