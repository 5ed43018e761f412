#include "testing/harness/compilation.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "testing/harness/feeds.h"

namespace tandem::harness {
namespace {

CompileOptions PassOptionsOf(const Job& job) {
  CompileOptions options;
  options.passes = job.options.passes;
  options.base_passes = job.base_passes;
  options.auto_solve_conflict = job.options.auto_solve_conflict;
  options.device = job.options.device;
  options.communicator = job.placement.communicator;
  return options;
}

}  // namespace

void AddBasePasses(const std::vector<std::string>& passes, Job& job) {
  CompileOptions options = PassOptionsOf(job);
  options.passes = passes;
  job.base_passes = PassManager(options).passes();
}

Pipeline SettlePasses(Job& job, bool tests_optimize) {
  std::vector<std::string>& passes = job.options.passes;
  if (std::exchange(job.options.optimize, false)) {
    const std::vector<std::string> recommended = RecommendedPasses(PassOptionsOf(job));
    if (tests_optimize && passes.empty()) {
      passes = recommended;
    } else {
      AddBasePasses(recommended, job);
    }
  }
  CompileOptions options = PassOptionsOf(job);
  const PassManager all(options);
  Pipeline pipeline;
  for (const PassNotice& notice : all.notices()) {
    pipeline.notices.push_back(notice.message);
    if (notice.dropped && notice.index >= 0) pipeline.dropped.push_back(notice.name);
  }
  options.passes.clear();
  job.base_passes = PassManager(options).passes();
  passes = all.passes();
  for (const std::string& spec : job.base_passes) {
    if (const auto found = std::ranges::find(passes, spec); found != passes.end()) passes.erase(found);
  }
  return pipeline;
}

LoadedModel OtherModel(Job job, const std::string& name, int rank, const LoadedModel& first) {
  job.options.model = name;
  LoadedModel other = LoadModel(job, rank, {});
  other.batch = first.batch;
  return other;
}

LoadedModel ModelOfJob(const Job& job, int rank, const Model& own) {
  if (!job.against.empty()) {
    Job first = job;
    first.against = "";
    return OtherModel(job, job.against, rank, ModelOfJob(first, rank, own));
  }
  if (job.modules.empty()) return LoadModel(job, rank, own);
  const Module module = Module::Parse(job.modules[job.modules.size() == 1 ? 0 : rank], "the module");
  if (job.modules.size() > 1) module.set("per_rank", true);
  if (job.feeds.empty()) return {module, nullptr};
  return {module, [feeds = job.feeds[job.feeds.size() == 1 ? 0 : rank], first = job.first_step](int64_t step) {
            return feeds.empty() ? Attrs() : feeds[(step - first) % std::ssize(feeds)];
          }};
}

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds) {
  CompileOptions options = PassOptionsOf(job);
  options.rank = rank;
  options.world_size = job.world_size;
  options.feed_shapes = ShapesOf(feeds);
  if (!job.options.fetches.empty()) options.fetches = job.options.fetches;
  for (const std::string& name : AbsentFetches(job, module)) std::erase(*options.fetches, name);
  return options;
}

std::vector<std::string> AbsentFetches(const Job& job, const Module& module) {
  if (job.world_size == 1 || job.options.fetches.empty() || !IsWrittenPerRank(module)) return {};
  std::set<std::string> outputs;
  for (const Op op : module.main().ops()) {
    if (op.is("output")) outputs.insert(op.get<std::string>("name"));
  }
  std::vector<std::string> absent = job.options.fetches;
  std::erase_if(absent, [&](const std::string& name) {
    return outputs.contains(name) || module.main().Find(name.starts_with('%') ? name.substr(1) : name);
  });
  return absent;
}

void RequireFed(const Job& job, const Module& module, const Attrs& feeds) {
  if (!job.options.fetches.empty()) return;
  for (const Op input : InputsOf(module.main())) {
    const auto name = input.get<std::string>("name");
    Require(feeds.has(name.c_str()) || input.has("default") || input.result().use_count() == 0, "the input '", name,
            "' of type ", input.result().type(), " is not fed; give it with --feed");
  }
}

std::string ShapeSignature(const Attrs& feeds) {
  std::string signature;
  for (const auto& [name, feed] : feeds) signature += Str(name, feed.AsTensor().shape());
  return signature;
}

Attrs FeedsFor(Program program, const Attrs& feeds) {
  Attrs kept;
  for (const Op input : InputsOf(program)) {
    const auto name = input.get<std::string>("name");
    kept.set(name, feeds.attr(name));
  }
  return kept;
}

bool RefusesOption(std::string_view message) {
  const size_t pass = message.find("the pass '");
  const size_t name_end = pass == std::string_view::npos ? pass : message.find('\'', pass + std::strlen("the pass '"));
  return name_end != std::string_view::npos && message.substr(name_end).starts_with("': the option '");
}

bool IsPassFault(const Error& error) {
  const auto* failure = dynamic_cast<const PassError*>(&error);
  return failure != nullptr && !failure->pass().required && !RefusesOption(error.what());
}

}  // namespace tandem::harness
