#include "check/model/case.h"

#include "check/model/feeds.h"

namespace tandem::harness {

Case LoadCase(const Job& job, const std::function<LoadedModel(int rank)>& load) {
  Case loaded{job.request};
  Request& options = loaded.options;
  options.seed = job.seed;
  options.ranks = job.world_size;
  options.mesh = "";
  options.feeds = options.modules = {};
  options.batches = {};
  options.batch = 0;
  options.importer = "";
  for (int rank = 0; rank < job.world_size; ++rank) {
    const LoadedModel model = load(rank);
    const Feeds feeds(job, rank, model);
    const Module& module = loaded.modules.emplace_back(model.module.Clone());
    // The feeds of a startup program become the defaults of its inputs.
    for (const Op input : InputsOf(module.startup())) {
      const Attr fed = feeds.ForStartup().attr(input.get<std::string>("name"));
      if (!fed.is_none()) input.set("default", fed);
    }
    loaded.feeds.emplace_back();
    for (int64_t step = 0; step < options.steps; ++step) loaded.feeds.back().push_back(feeds.ForStep(step));
    if (rank == 0 && !IsWrittenPerRank(module)) break;
  }
  return loaded;
}

}  // namespace tandem::harness
