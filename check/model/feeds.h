// The feeds of each step. They come from the request's files or batches, or else are the model's own data.
#ifndef CHECK_MODEL_FEEDS_H_
#define CHECK_MODEL_FEEDS_H_

#include "check/model/model_source.h"

namespace tandem::harness {

// Gives the NAME and the FILE of a feed that is written NAME=FILE.npy. The name is empty if it is written FILE.
std::pair<std::string, std::string> SplitFeed(const std::string& flag);

class Feeds {
 public:
  // Reads the files, and converts their tensors to the inputs' element types.
  Feeds(const Job& job, int rank, const LoadedModel& model);

  // Gives whole tensors, not shards. `step` counts from the start of this run.
  Attrs ForStep(int64_t step) const;
  // What the files hold for the startup program's inputs, and the seed.
  const Attrs& ForStartup() const { return startup_; }

 private:
  Attrs AsGiven(int64_t step) const;

  std::function<Attrs(int64_t)> own_;
  // The steps wrap round these. Files give one set.
  std::vector<Attrs> main_;
  Attrs startup_;
  Attrs shapes_;
  int64_t batch_;
  int64_t first_step_;
  int64_t resumed_step_;
};

// Gives an importer's options `feed_shapes` and `feeds`, which it has to know before there is a model.
Attrs DescribeFeeds(const Job& job, int rank);

Attrs ShapesOf(const Attrs& tensors);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_FEEDS_H_
