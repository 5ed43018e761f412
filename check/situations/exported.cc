#include "check/situations/exported.h"

#include <algorithm>
#include <cstring>

#include "check/model/checkpoint.h"
#include "io/tensor_file.h"

namespace tandem::harness::situations {

bool TakeExported(const JobFiles& files, Job& job) {
  const ComparisonResult comparison = RecordReader(files.outcome(0)).Next().outcome.comparison.value();
  if (comparison.exported_steps == 0) return false;
  Request& request = job.request;
  std::vector<std::vector<Shard>> variables(job.world_size);
  std::vector<std::vector<Attrs>> feeds(job.world_size, {Attrs()});
  for (int rank = 0; rank < job.world_size; ++rank) {
    for (const Shard& shard : RecordReader(files.outcome(rank)).Next().shards) {
      if (shard.name.starts_with(kExportedFeed)) {
        feeds[rank][0].set(shard.name.substr(std::strlen(kExportedFeed)), shard.tensor);
      } else {
        variables[rank].push_back(shard);
      }
    }
  }
  if (std::ranges::all_of(feeds, [&](const auto& own) { return Attr(own) == Attr(feeds[0]); })) feeds.resize(1);
  if (const Attrs whole = Assemble(variables); !whole.empty()) {
    request.load = files.folder + "/variables.safetensors";
    io::WriteTensorFile(request.load, whole, CheckpointMetadata({job.seed, 0}));
    job.first_step = 0;
  }
  request.batches = feeds;
  request.feeds = request.dims = {};
  request.batch = 0;
  request.steps = comparison.exported_steps;
  request.is_situation = comparison.export_is_lenient;
  request.tolerance.equal_nan = true;
  request.unsharded = request.passes.empty() && request.against.empty() && request.unsharded;
  request.print = {};
  job.explores = false;
  job.is_quiet = true;
  return true;
}

}  // namespace tandem::harness::situations
