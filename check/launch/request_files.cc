#include "check/launch/request_files.h"

#include <filesystem>

#include "check/model/checkpoint_files.h"
#include "check/model/feeds.h"
#include "io/file.h"

namespace tandem::harness {
namespace {

// A path with "{rank}" stands for the files that exist, or else for rank 0's.
void AddFiles(const char* flag, const std::string& pattern, std::vector<NamedFile>& files) {
  if (pattern.empty()) return;
  for (int rank = 0, count = CountRankFiles(pattern); rank < count; ++rank)
    files.push_back({flag, ForRank(pattern, rank)});
}

std::vector<NamedFile> FilesRead(const Request& request) {
  std::vector<NamedFile> files;
  AddFiles("the model", request.model, files);
  // A zoo model may name a file in an option, as in text=FILE, and an ONNX model keeps large weights beside itself.
  const std::string options = SplitSpec(request.model).second + ",";
  for (size_t equals = options.find('='); equals != std::string::npos; equals = options.find('=', equals + 1)) {
    // The file's name may hold commas itself.
    for (size_t end = options.find(',', equals); end != std::string::npos; end = options.find(',', end + 1)) {
      std::error_code absent;
      const std::string value = options.substr(equals + 1, end - equals - 1);
      if (std::filesystem::is_regular_file(value, absent)) AddFiles("the model", value, files);
    }
  }
  if (!request.model.empty()) AddFiles("the model", request.model + ".data", files);
  AddFiles("--against", request.against, files);
  for (const std::string& feed : request.feeds) AddFiles("--feed", SplitFeed(feed).second, files);
  for (const std::string& plugin : request.plugins) AddFiles("--plugin", plugin, files);
  std::vector<NamedFile> checkpoints;
  AddFiles("--load", request.load, checkpoints);
  for (const NamedFile& checkpoint : checkpoints) {
    const auto [shards, others] = FindCheckpointFiles(checkpoint.path);
    for (const std::string& shard : shards)
      files.push_back({shards.size() == 1 ? "--load" : "a shard of --load", shard});
    for (const std::string& other : others) files.push_back({"a part of --load", other});
  }
  return files;
}

// A name such as /dev/stdin may lead to a regular file, but to another one in a worker.
bool IsReadableHereAlone(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_fifo(path, absent) || path == "/dev/stdin" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/");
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
  if (!job.request.statistics_file.empty()) io::RequireWritable(job.request.statistics_file);
  if (options.profile.empty()) return;
  Require(options.profile_start < options.steps, "the profile starts at step ", options.profile_start,
          ", but the last step is ", options.steps - 1);
  std::error_code error;
  std::filesystem::create_directories(options.profile, error);
  Require(!error, "cannot make the folder ", options.profile, ": ", error.message());
  io::RequireWritable(options.profile + "/trace.json");
}

void RequireDistinctFiles(const Request& request, const std::vector<NamedFile>& more_outputs) {
  std::vector<NamedFile> written;
  AddFiles("--save", request.save, written);
  AddFiles("--out", request.out, written);
  AddFiles("--report", request.report, written);
  AddFiles("the profile's statistics", request.statistics_file, written);
  written.insert(written.end(), more_outputs.begin(), more_outputs.end());
  if (written.empty()) return;
  std::vector<NamedFile> taken = FilesRead(request);
  for (const NamedFile& file : written) {
    std::error_code absent;
    if (std::filesystem::is_other(file.path, absent)) continue;
    for (const NamedFile& other : taken) {
      Require((file.flag == "--save" && other.flag == "--load") || !io::IsSameFile(file.path, other.path), file.flag,
              " would overwrite ", other.path, ", which is the file of ", other.flag, "; give it a file of its own");
    }
    taken.push_back(file);
  }
}

Request WithPipesCopied(Request request, const std::string& folder) {
  int count = 0;
  const auto copied = [&](const std::string& path) {
    if (!IsReadableHereAlone(path)) return path;
    const std::string copy = Str(folder, "/pipe-", count++, "-", std::filesystem::path(path).filename().string());
    io::AppendToFile(copy, {io::FileBytes(path).bytes()});
    return copy;
  };
  for (std::string* path : {&request.model, &request.against, &request.load}) *path = copied(*path);
  for (std::string& feed : request.feeds) {
    const auto [name, path] = SplitFeed(feed);
    feed = (name.empty() ? "" : name + "=") + copied(path);
  }
  return request;
}

}  // namespace tandem::harness
