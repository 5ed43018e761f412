#include "check/launch/job.h"

#include <cmath>
#include <random>

#include "check/launch/placement.h"
#include "check/model/checkpoint.h"
#include "check/model/model_source.h"
#include "tandem/embed.h"

namespace tandem::harness {
namespace {

int64_t ChooseSeed(const LaunchOptions& options, int64_t stored) {
  Require(options.seed.value_or(0) >= 0 && options.default_seed >= 0, "the seed cannot be negative");
  if (options.seed) return *options.seed;
  if (stored >= 0) return stored;
  return options.default_seed > 0 ? options.default_seed : std::random_device()() % 999'999'999 + 1;
}

void CheckNumbers(const RunOptions& options) {
  constexpr int kMaxThreads = 1024;
  Require(options.threads >= 0 && options.threads <= kMaxThreads, "the threads of a rank must be from 1 to ",
          kMaxThreads);
  Require(options.steps >= 0 && options.batch >= 0 && options.micro_batches >= 0,
          "counts of steps, rows and micro-batches cannot be negative");
  Require(options.timeout > 0 && std::isfinite(options.timeout), "the timeout must be a positive number of seconds");
  Require(options.batch == 0 || !options.feeds.empty(),
          "--batch steps through a --feed; a zoo model's own data take the option batch=N");
  Require(options.profile_start >= 0 && (options.profile_stop == 0 || options.profile_stop > options.profile_start),
          "the profile's window must stop after it starts");
  Require(options.profile_events == "all" || options.profile_events == "host" || options.profile_events == "device",
          "the profile's events are all, host or device, not '", options.profile_events, "'");
}

}  // namespace

Job ResolveJob(const Case& checked, bool has_model, const Cluster* cluster) {
  Job job{.request = checked.options, .is_prepared = !checked.modules.empty()};
  Request& request = job.request;
  Require(request.model.empty() || request.modules.empty(), "give either `model` or `modules`, not both");
  for (const Module& module : checked.modules) request.modules.push_back(module.ToBinary());
  if (job.is_prepared) request.batches = checked.feeds;
  CheckNumbers(request);
  Require(has_model || !request.model.empty() || !request.modules.empty(), "no model is given");
  Require(request.feeds.empty() || request.batches.empty(), "give the feeds either as files or as batches, not both");
  for (const std::string& plugin : request.plugins) LoadPlugin(plugin);
  ModelFacts model = !job.is_prepared && (!has_model || !request.modules.empty()) && IsStoredModel(request)
                         ? InspectModel(request)
                         : ModelFacts();
  // The other model may be the one that is written per rank.
  if (model.ranks == 1 && IsPerRank(request.against)) model.ranks = CountRankFiles(request.against);
  const std::optional<Mesh> mesh = MeshOf(request);
  const int ranks = mesh ? static_cast<int>(mesh->ranks.size()) : model.ranks > 1 ? model.ranks : 0;
  job.has_own_mesh = model.has_mesh;
  Place(job, ranks, cluster == nullptr ? std::vector<Site>() : cluster->sites());
  if (ranks == 0 && job.world_size > 1) job.request.ranks = job.world_size;
  for (const size_t count : {request.modules.size(), request.batches.size()}) {
    Require(count <= 1 || static_cast<int>(count) == job.world_size, "there are modules or feeds for ", count,
            " ranks, but the run has ", job.world_size);
  }
  if (!request.wrapper.empty()) {
    Require(request.wrapper_rank >= 0 && request.wrapper_rank < job.world_size, "there is no rank ",
            request.wrapper_rank, " to wrap");
    job.request.timeout = 0;
  }
  const CheckpointFacts checkpoint =
      request.load.empty() ? CheckpointFacts() : InspectCheckpoint(ForRank(request.load, 0));
  job.seed = ChooseSeed(request, checkpoint.seed >= 0 ? checkpoint.seed : model.seed);
  job.first_step = checkpoint.steps;
  job.checkpoint_config = checkpoint.config;
  Require(job.first_step <= INT64_MAX / 2 - request.steps, "too many steps");
  return job;
}

ExecutorOptions ExecutorOptionsFor(const Job& job, int rank, const std::string& rendezvous) {
  const RunOptions& options = job.request;
  ExecutorOptions executor;
  executor.device = options.device;
  if (!job.placement.device_indices.empty()) executor.device_index = job.placement.device_indices.at(rank);
  executor.communicator = options.communicator;
  executor.threads = options.threads;
  executor.seed = static_cast<int64_t>(static_cast<uint64_t>(job.seed) + rank);
  executor.rank = rank;
  executor.world_size = job.world_size;
  executor.rendezvous = rendezvous;
  executor.timeout = options.timeout;
  executor.tf32 = options.tf32;
  executor.check_nan = options.check_nan;
  executor.sequential = options.sequential;
  if (!options.profile.empty() || !options.statistics_file.empty() || job.records_timeline) {
    executor.profile_start = options.profile_start;
    executor.profile_stop = options.profile_stop == 0 ? INT64_MAX : options.profile_stop;
    executor.profile_host = options.profile_events != "device";
    executor.profile_device = options.profile_events != "host";
  }
  return executor;
}

}  // namespace tandem::harness
