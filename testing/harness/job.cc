#include "testing/harness/job.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "io/tensor_file.h"
#include "tandem/embed.h"
#include "testing/harness/checkpoint.h"
#include "testing/harness/model_source.h"

namespace tandem::harness {
namespace {

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The one list of the fields that reach the workers.
template <class JobType, class Visit>
void VisitFields(JobType& job, const Visit& visit) {
  auto& options = job.options;
  std::apply(
      [&](auto&... fields) { (visit(fields), ...); },
      std::tie(options.mesh, options.ranks, options.device, options.threads, options.plugins, options.timeout,
               options.model, options.arguments, options.passes, options.shards, options.cuts, options.micro_batches,
               options.schedule, options.train, options.optimizer, options.feeds, options.batch, options.fetches,
               options.steps, options.load, options.check_nan, options.profile, options.profile_start,
               options.profile_stop, options.profile_events, job.world_size, job.seed, job.first_step,
               job.placement.device_indices, job.placement.communicator, job.sequential, job.statistics_file,
               job.records_timeline, job.against, job.keep_variables, job.extra, options.loss, options.frozen,
               options.dims, job.draws_feeds, options.auto_solve_conflict, options.print.before, options.print.after,
               options.print.diff, options.print.time, job.base_passes, job.modules, job.feeds, job.trial));
}

int64_t MetadataNumber(const Attrs& metadata, const char* key, const std::string& path) {
  int64_t number = -1;
  if (!metadata.has(key)) return number;
  Require(absl::SimpleAtoi(metadata.get<std::string>(key), &number) && number >= 0, path, ": '", key,
          "' is not a count");
  return number;
}

int64_t ChooseSeed(const LaunchOptions& options, int64_t stored) {
  int64_t seed = 0;
  const std::string text = Environment("SEED");
  Require(text.empty() || absl::SimpleAtoi(text, &seed), "SEED must be an integer, not '", text, "'");
  if (seed > 0) return seed;
  Require(options.seed.value_or(0) >= 0, "the seed cannot be negative");
  if (options.seed) return *options.seed;
  if (stored >= 0) return stored;
  // Bazel caches a pass, which means something only if the test is the same every time.
  if (!Environment("TEST_TARGET").empty()) return 1;
  return std::random_device()() % 999'999'999 + 1;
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

std::string ForRank(const std::string& path, int rank) { return absl::StrReplaceAll(path, {{"{rank}", Str(rank)}}); }

bool EnvironmentFlag(const char* name) {
  const std::string value = absl::AsciiStrToLower(Environment(name));
  return !value.empty() && value != "0" && value != "false" && value != "no" && value != "off";
}

std::optional<Mesh> MeshOf(const LaunchOptions& options) {
  Require(options.ranks >= 0, "the number of ranks must be positive");
  if (options.mesh.empty())
    return options.ranks == 0 ? std::optional<Mesh>() : Mesh::Of("mesh", {{"dp", options.ranks}});
  std::vector<std::pair<std::string, int64_t>> axes;
  for (const std::string_view item : absl::StrSplit(options.mesh, ',', absl::SkipWhitespace())) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    const std::string name(absl::StripAsciiWhitespace(parts.first));
    int64_t size = 0;
    Require(
        !name.empty() && name != "_" && name.find('+') == std::string::npos && absl::SimpleAtoi(parts.second, &size),
        "a mesh is a list of AXIS=SIZE, such as dp=2,tp=2, not '", options.mesh, "'");
    for (const auto& axis : axes) Require(axis.first != name, "the mesh has two axes called '", name, "'");
    axes.emplace_back(name, size);
  }
  Mesh mesh = Mesh::Of("mesh", axes);
  Require(options.ranks == 0 || options.ranks == std::ssize(mesh.ranks), "the mesh ", options.mesh, " has ",
          mesh.ranks.size(), " ranks, not ", options.ranks);
  return mesh;
}

Job Job::Resolve(const RunOptions& options, bool has_own_model) {
  CheckNumbers(options);
  Require(has_own_model || !options.model.empty(), "no model is given");
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  Job job{options};
  const bool from_file = !has_own_model && IsModelFile(options.model);
  const ModelFileFacts file = from_file ? InspectModelFile(options.model) : ModelFileFacts{1, -1};
  const std::optional<Mesh> mesh = MeshOf(options);
  const int ranks = mesh ? static_cast<int>(mesh->ranks.size()) : file.ranks > 1 ? file.ranks : 0;
  job.placement = Place(options, ranks, Cluster::Current() ? Cluster::Current()->sites() : std::vector<Site>());
  job.world_size = job.placement.world_size;
  job.options.threads = job.placement.threads;
  if (ranks == 0 && job.world_size > 1) job.options.ranks = job.world_size;
  if (!options.wrapper.empty()) {
    Require(options.wrapper_rank >= 0 && options.wrapper_rank < job.world_size, "there is no rank ",
            options.wrapper_rank, " to wrap");
    job.options.timeout = 0;
  }
  const std::string checkpoint = ForRank(options.load, 0);
  const Attrs metadata = checkpoint.empty() ? Attrs() : io::ReadTensorFile(checkpoint).metadata;
  const int64_t format = MetadataNumber(metadata, kCheckpointFormatKey, checkpoint);
  Require(format <= kCheckpointFormat, checkpoint, " has checkpoint format ", format, ", but this Tandem reads format ",
          kCheckpointFormat, "; upgrade Tandem");
  const int64_t stored_seed = MetadataNumber(metadata, kSeedKey, checkpoint);
  job.seed = ChooseSeed(options, stored_seed >= 0 ? stored_seed : file.seed);
  job.first_step = std::max<int64_t>(0, MetadataNumber(metadata, kStepsKey, checkpoint));
  Require(job.first_step <= INT64_MAX / 2 - options.steps, "too many steps");
  job.options.check_nan |= EnvironmentFlag("FLAGS_check_nan_inf");
  job.sequential = EnvironmentFlag("FLAGS_benchmark");
  job.statistics_file = Environment("FLAGS_static_executor_perfstat_filepath");
  return job;
}

Attrs Job::ToAttrs() const {
  std::vector<Attr> values;
  VisitFields(*this, [&](const auto& field) { values.emplace_back(field); });
  return {{"values", values}};
}

Job Job::FromAttrs(const Attrs& fields) {
  const auto values = fields.get<std::vector<Attr>>("values");
  size_t next = 0;
  Job job;
  VisitFields(job, [&]<class T>(T& field) { field = values.at(next++).As<T>(); });
  return job;
}

ExecutorOptions Job::ExecutorOptionsFor(int rank, const std::string& rendezvous) const {
  ExecutorOptions executor;
  executor.device = options.device;
  if (!placement.device_indices.empty()) executor.device_index = placement.device_indices.at(rank);
  executor.communicator = placement.communicator;
  executor.threads = options.threads;
  executor.seed = static_cast<int64_t>(static_cast<uint64_t>(seed) + rank);
  executor.rank = rank;
  executor.world_size = world_size;
  executor.rendezvous = rendezvous;
  executor.timeout = options.timeout;
  executor.tf32 = EnvironmentFlag("TANDEM_TF32");
  executor.check_nan = options.check_nan;
  executor.sequential = sequential;
  if (!options.profile.empty() || !statistics_file.empty() || records_timeline) {
    executor.profile_start = options.profile_start;
    executor.profile_stop = options.profile_stop == 0 ? INT64_MAX : options.profile_stop;
    executor.profile_host = options.profile_events != "device";
    executor.profile_device = options.profile_events != "host";
  }
  return executor;
}

}  // namespace tandem::harness
