#include "testing/harness/run_files.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "io/tensor_file.h"
#include "testing/harness/checkpoint.h"
#include "testing/harness/profile.h"

namespace tandem::harness {
namespace {

using Shards = std::vector<std::vector<Shard>>;

Shards ShardsOf(std::vector<Record> records) {
  Shards shards;
  for (Record& record : records) shards.push_back(std::move(record.shards));
  return shards;
}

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
    std::fprintf(stderr,
                 "warning: the ranks' values differ, so %s also holds copies such as '%s'; put {rank} in its name "
                 "for a file a rank\n",
                 path.c_str(), variant->first.c_str());
  }
  io::WriteTensorFile(path, whole, metadata);
}

void WriteProfile(const Job& job, const std::vector<Record>& outcomes) {
  std::vector<RankProfile> ranks;
  ranks.reserve(outcomes.size());
  for (const Record& outcome : outcomes) {
    ranks.push_back({outcome.fields.get<std::vector<Attrs>>("profile"),
                     outcome.fields.get<Attrs>("statistics").get<int64_t>("peak_bytes"),
                     outcome.fields.get<int64_t>("peak_rss_bytes")});
  }
  if (!job.statistics_file.empty()) io::WriteFile(job.statistics_file, {StatisticsJson(ranks)});
  const std::string& folder = job.options.profile;
  if (folder.empty()) return;
  io::WriteFile(folder + "/trace.json", {TraceJson(ranks)});
  io::WriteFile(folder + "/statistics.json", {StatisticsJson(ranks)});
  io::WriteFile(folder + "/ops.txt", {OpTable(ranks)});
}

}  // namespace

void RequireRunFilesWritable(const Job& job) {
  const RunOptions& options = job.options;
  Require(options.save.empty() || options.save.ends_with(".safetensors"), "cannot save to ", options.save,
          ": a checkpoint's name must end in .safetensors");
  for (const std::string& path : {options.out, options.save}) {
    for (int rank = 0; !path.empty() && rank < (IsPerRank(path) ? job.world_size : 1); ++rank) {
      io::RequireTensorFileWritable(ForRank(path, rank));
    }
  }
  Require(options.out.empty() || options.out != options.save, "the outputs and the checkpoint need different files");
  if (!job.statistics_file.empty()) io::RequireWritable(job.statistics_file);
  if (options.profile.empty()) return;
  Require(options.profile_start < options.steps, "the profile starts at step ", options.profile_start,
          ", but the last step is ", options.steps - 1);
  std::error_code error;
  std::filesystem::create_directories(options.profile, error);
  Require(!error, "cannot make the folder ", options.profile, ": ", error.message());
  io::RequireWritable(options.profile + "/trace.json");
}

StepReader::StepReader(const Job& job, const LaunchFiles& files) {
  for (int rank = 0; rank < job.world_size; ++rank) readers_.emplace_back(files.fetched(rank));
}

std::vector<Record> StepReader::Next() {
  std::vector<Record> records;
  for (RecordReader& reader : readers_) {
    std::optional<Record> record = reader.Next();
    if (!record) Fail(Code::kInternal, "the result file of rank ", records.size(), " lacks a step");
    records.push_back(std::move(*record));
  }
  return records;
}

std::vector<Record> ReadOutcomes(const Job& job, const LaunchFiles& files) {
  std::vector<Record> outcomes;
  outcomes.reserve(job.world_size);
  for (int rank = 0; rank < job.world_size; ++rank) outcomes.push_back(ReadRecord(files.outcome(rank)));
  return outcomes;
}

void ShowPrinted(const Job& job, const LaunchFiles& files) {
  const PassPrinting& print = job.options.print;
  if (!(print.before || print.after || print.diff || print.time) || !std::filesystem::exists(files.printed())) return;
  io::WriteFully(STDERR_FILENO, io::FileBytes(files.printed()).bytes(), "the standard error");
}

RunResult CollectRun(const Job& job, const LaunchFiles& files, bool all_tensors) {
  RunResult result;
  result.seed = job.seed;
  const std::vector<Record> outcomes = ReadOutcomes(job, files);
  for (const Record& outcome : outcomes) {
    result.peak_rss_bytes = std::max(result.peak_rss_bytes, outcome.fields.get<int64_t>("peak_rss_bytes"));
  }
  WriteTensors(job.options.save, ShardsOf(outcomes),
               {{"format", "pt"},
                {kCheckpointFormatKey, Str(kCheckpointFormat)},
                {kSeedKey, Str(job.seed)},
                {kStepsKey, Str(job.first_step + job.options.steps)}});
  WriteProfile(job, outcomes);
  if (all_tensors) {
    result.variables = Assemble(ShardsOf(outcomes));
    result.rank_outputs.resize(job.world_size);
  }

  StepReader reader(job, files);
  for (int64_t step = 0; step < job.options.steps; ++step) {
    std::vector<Record> records = reader.Next();
    double& seconds = result.step_seconds.emplace_back(0);
    for (const Record& record : records) seconds = std::max(seconds, record.fields.get<double>("seconds"));
    const Shards shards = ShardsOf(std::move(records));
    const bool is_last = step + 1 == job.options.steps;
    result.scalars.push_back(Scalars(shards));
    if (all_tensors || is_last) result.outputs.push_back(Assemble(shards));
    for (int rank = 0; all_tensors && rank < job.world_size; ++rank)
      result.rank_outputs[rank].push_back(AsHeld(shards[rank]));
    if (is_last) WriteTensors(job.options.out, shards, {});
  }
  return result;
}

}  // namespace tandem::harness
