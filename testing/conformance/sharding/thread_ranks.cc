#include "testing/conformance/sharding/thread_ranks.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

namespace tandem {
namespace {

// Puts tensors together from the ranks' shards.
class Assembly {
 public:
  void Add(const std::string& name, Value description, const Tensor& shard, int rank) {
    const Type type{shard.dtype(), description.get<Shape>("global_shape", shard.shape())};
    const auto offsets = description.get<Shape>("offsets", Shape(shard.shape().size()));
    const auto [entry, is_new] = wholes_.try_emplace(name);
    Whole& whole = entry->second;
    if (is_new) whole.tensor = Tensor::Zeros(type);
    if (shard.elements() == 0) return;
    if (whole.counts.try_emplace(offsets, shard.elements()).second) {
      whole.tensor.SetBlock(offsets, shard);
    } else if (whole.tensor.Block(offsets, shard.shape()) != shard) {
      Fail(Code::kInternal, "rank ", rank, " has another '", name, "' at ", offsets, " than an earlier rank");
    }
  }

  Attrs Finish() const {
    std::vector<Attrs::Entry> entries;
    for (const auto& [name, whole] : wholes_) {
      int64_t count = 0;
      for (const auto& [offsets, elements] : whole.counts) count += elements;
      if (count != whole.tensor.elements()) {
        Fail(Code::kInternal, "the ranks hold ", count, " elements of '", name, "', which is ", whole.tensor.type());
      }
      entries.emplace_back(name, whole.tensor);
    }
    return Attrs(std::move(entries));
  }

 private:
  struct Whole {
    Tensor tensor;
    // The elements of the shard at each offset.
    std::map<Shape, int64_t> counts;
  };
  std::map<std::string, Whole> wholes_;
};

// A rank of a pipeline lacks the inputs of the other stages.
Attrs OwnFeeds(const Module& module, const Attrs& feeds) {
  std::vector<Attrs::Entry> own;
  for (const Op op : module.main().ops()) {
    if (!op.is("input")) continue;
    const auto name = op.get<std::string>("name");
    if (feeds.has(name.c_str())) own.emplace_back(name, feeds.attr(name));
  }
  return Attrs(std::move(own));
}

}  // namespace

ThreadRanks::ThreadRanks(int count, ExecutorOptions options) : options_(std::move(options)), executors_(count) {
  options_.world_size = count;
  options_.max_cached_plans = 2;
  const char* test_folder = std::getenv("TEST_TMPDIR");
  std::string& folder = options_.rendezvous;
  folder = (test_folder != nullptr ? test_folder : std::filesystem::temp_directory_path()) / "ranks-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) Fail(Code::kUnavailable, "cannot make the folder ", folder);
}

ThreadRanks::~ThreadRanks() {
  executors_.clear();
  std::error_code ignored;
  std::filesystem::remove_all(options_.rendezvous, ignored);
}

void ThreadRanks::OnEveryRank(const std::function<void(int rank)>& body) {
  std::mutex mutex;
  std::optional<Error> failure;
  std::vector<std::thread> threads;
  threads.reserve(executors_.size());
  for (int rank = 0; rank < std::ssize(executors_); ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(rank);
      } catch (const Error& error) {
        if (const std::lock_guard lock(mutex); !failure)
          failure.emplace(error.code(), Str("rank ", rank, ": ", error.what()));
        // The ranks that wait for this one now give up.
        executors_[rank].reset();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  if (!failure) return;
  for (std::optional<Executor>& executor : executors_) executor.reset();
  throw Error(*failure);
}

void ThreadRanks::Load(const Module& global, CompileOptions options) {
  if (!options.passes.empty()) return LoadEach(std::vector(executors_.size(), global), std::move(options));
  // Up to here, all ranks' modules are alike.
  options.world_size = options_.world_size;
  options.stop_after = "reshard";
  LoadEach(std::vector(executors_.size(), Compile(global, options).module));
}

void ThreadRanks::LoadEach(const std::vector<Module>& modules, CompileOptions options) {
  modules_.clear();
  scopes_.clear();
  options.world_size = options_.world_size;
  options.device = options_.device;
  bool has_startup = false;
  for (int rank = 0; rank < options_.world_size; ++rank) {
    options.rank = options_.rank = rank;
    modules_.push_back(Compile(modules.at(rank), options).module);
    has_startup = has_startup || modules_.back().startup().first();
    scopes_.emplace_back();
    if (!executors_[rank]) executors_[rank].emplace(options_);
  }
  if (has_startup) OnEveryRank([&](int rank) { executors_[rank]->Run(scopes_[rank], modules_[rank].startup()); });
}

std::vector<Attrs> ThreadRanks::StepApart(const std::vector<Attrs>& feeds) {
  Require(!modules_.empty() && executors_[0].has_value(), "load a module first");
  std::vector<Attrs> outputs(modules_.size());
  OnEveryRank([&](int rank) {
    outputs[rank] =
        executors_[rank]->Run(scopes_[rank], modules_[rank].main(), OwnFeeds(modules_[rank], feeds.at(rank)));
  });
  return outputs;
}

Attrs ThreadRanks::StepEach(const std::vector<Attrs>& feeds) {
  const std::vector<Attrs> outputs = StepApart(feeds);
  Assembly assembly;
  for (int rank = 0; rank < std::ssize(modules_); ++rank) {
    for (const Op op : modules_[rank].main().ops()) {
      if (!op.is("output")) continue;
      const auto name = op.get<std::string>("name");
      assembly.Add(name, op.operand(0), outputs[rank].attr(name).AsTensor(), rank);
    }
  }
  return assembly.Finish();
}

Attrs ThreadRanks::Variables() const {
  Assembly assembly;
  for (int rank = 0; rank < std::ssize(modules_); ++rank) {
    for (const Value variable : modules_[rank].variables()) {
      assembly.Add(variable.name(), variable, scopes_[rank].Get(variable.name()), rank);
    }
  }
  return assembly.Finish();
}

}  // namespace tandem
