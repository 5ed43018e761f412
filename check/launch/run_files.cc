#include "check/launch/run_files.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "check/model/checkpoint.h"
#include "check/model/compilation.h"
#include "check/report/profile.h"
#include "io/tensor_file.h"

namespace tandem::harness {
namespace {

using Shards = std::vector<std::vector<Shard>>;

Attrs AsHeld(const std::vector<Shard>& shards) {
  std::vector<Attrs::Entry> entries;
  entries.reserve(shards.size());
  for (const Shard& shard : shards) entries.emplace_back(shard.name, shard.tensor);
  return Attrs(std::move(entries));
}

Attrs Scalars(Shards shards) {
  for (std::vector<Shard>& own : shards) {
    std::erase_if(own, [](const Shard& shard) { return ElementCount(shard.global_shape) != 1; });
  }
  Attrs scalars;
  for (const auto& [name, whole] : Assemble(shards)) {
    const Tensor tensor = whole.AsTensor();
    const long double number = io::ExactAt(tensor, 0);
    const bool is_integer = !IsFloat(tensor.dtype()) && number <= INT64_MAX;
    scalars.set(name, is_integer ? Attr(static_cast<int64_t>(number)) : Attr(tensor.at(0)));
  }
  return scalars;
}

void WriteTensors(const std::string& path, const Shards& shards, const Attrs& metadata) {
  if (path.empty()) return;
  if (IsPerRank(path)) {
    for (int rank = 0; rank < std::ssize(shards); ++rank) {
      io::WriteTensorFile(ForRank(path, rank), AsHeld(shards[rank]), metadata);
    }
    return;
  }
  const Attrs whole = Assemble(shards);
  const auto variant = std::find_if(whole.begin(), whole.end(),
                                    [](const auto& entry) { return entry.first.find("@rank") != std::string::npos; });
  if (variant != whole.end()) {
    TANDEM_LOG(TDM_LOG_WARNING, "the ranks' values differ, so ", path, " also holds copies such as '", variant->first,
               "'; put {rank} in its name for a file a rank");
  }
  io::WriteTensorFile(path, whole, metadata);
}

void WriteProfile(const Job& job, const std::vector<Outcome>& ranks) {
  if (!job.request.statistics_file.empty()) io::WriteFile(job.request.statistics_file, {StatisticsJson(ranks)});
  const std::string& folder = job.request.profile;
  if (folder.empty()) return;
  io::WriteFile(folder + "/trace.json", {TraceJson(ranks)});
  io::WriteFile(folder + "/statistics.json", {StatisticsJson(ranks)});
  io::WriteFile(folder + "/ops.txt", {OpTable(ranks)});
}

}  // namespace

void RequireRunFilesWritable(const Job& job) {
  const RunOptions& options = job.request;
  Require(options.save.empty() || options.save.ends_with(".safetensors"), "cannot save to ", options.save,
          ": a checkpoint's name must end in .safetensors");
  for (const std::string& path : {options.out, options.save}) {
    for (int rank = 0; !path.empty() && rank < (IsPerRank(path) ? job.world_size : 1); ++rank) {
      io::RequireTensorFileWritable(ForRank(path, rank));
    }
  }
  Require(options.out.empty() || options.out != options.save, "the outputs and the checkpoint need different files");
  if (!job.request.statistics_file.empty()) io::RequireWritable(job.request.statistics_file);
  if (options.profile.empty()) return;
  Require(options.profile_start < options.steps, "the profile starts at step ", options.profile_start,
          ", but the last step is ", options.steps - 1);
  std::error_code error;
  std::filesystem::create_directories(options.profile, error);
  Require(!error, "cannot make the folder ", options.profile, ": ", error.message());
  io::RequireWritable(options.profile + "/trace.json");
}

RunResult CollectRun(const Job& job, const JobFiles& files, bool all_tensors) {
  RunResult result;
  result.seed = job.seed;
  std::vector<Outcome> outcomes;
  Shards variables;
  std::vector<RecordReader> steps;
  std::map<std::string, int> absences;
  for (int rank = 0; rank < job.world_size; ++rank) {
    const Record record = RecordReader(files.outcome(rank)).Next();
    const Outcome& outcome = outcomes.emplace_back(record.outcome);
    variables.push_back(record.shards);
    steps.emplace_back(files.fetched(rank));
    result.peak_rss_bytes = std::max(result.peak_rss_bytes, outcome.peak_rss_bytes);
    for (const std::string& name : std::set(outcome.absent_fetches.begin(), outcome.absent_fetches.end())) {
      if (++absences[name] == job.world_size) ReadingInput([&] { FailToFetch(name); });
    }
  }
  WriteTensors(job.request.save, variables, CheckpointMetadata({job.seed, job.first_step + job.request.steps}));
  WriteProfile(job, outcomes);
  if (all_tensors) {
    result.variables = Assemble(variables);
    result.rank_outputs.resize(job.world_size);
  }

  for (int64_t step = 0; step < job.request.steps; ++step) {
    double& seconds = result.step_seconds.emplace_back(0);
    Shards shards;
    for (RecordReader& reader : steps) {
      const Record record = reader.Next();
      seconds = std::max(seconds, record.outcome.step_seconds);
      shards.push_back(record.shards);
    }
    const bool is_last = step + 1 == job.request.steps;
    result.scalars.push_back(Scalars(shards));
    if (all_tensors || is_last) result.outputs.push_back(Assemble(shards));
    for (int rank = 0; all_tensors && rank < job.world_size; ++rank)
      result.rank_outputs[rank].push_back(AsHeld(shards[rank]));
    if (is_last) WriteTensors(job.request.out, shards, {});
  }
  return result;
}

}  // namespace tandem::harness
