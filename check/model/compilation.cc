#include "check/model/compilation.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "check/model/feeds.h"

namespace tandem::harness {
namespace {

CompileOptions PassOptionsOf(const Job& job) {
  CompileOptions options;
  options.passes = job.request.passes;
  options.base_passes = job.request.base_passes;
  options.auto_solve_conflict = job.request.auto_solve_conflict;
  options.device = job.request.device;
  options.communicator = job.request.communicator;
  return options;
}

}  // namespace

void AddBasePasses(const std::vector<std::string>& passes, Job& job) {
  CompileOptions options = PassOptionsOf(job);
  options.passes = passes;
  job.request.base_passes = PassManager(options).passes();
}

Pipeline SettlePasses(Job& job, bool tests_optimize) {
  std::vector<std::string>& passes = job.request.passes;
  if (std::exchange(job.request.optimize, false)) {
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
  job.request.base_passes = PassManager(options).passes();
  passes = all.passes();
  for (const std::string& spec : job.request.base_passes) {
    if (const auto found = std::ranges::find(passes, spec); found != passes.end()) passes.erase(found);
  }
  return pipeline;
}

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds) {
  CompileOptions options = PassOptionsOf(job);
  options.rank = rank;
  options.world_size = job.world_size;
  options.feed_shapes = ShapesOf(feeds);
  if (!job.request.fetches.empty()) options.fetches = job.request.fetches;
  for (const std::string& name : AbsentFetches(job, module)) std::erase(*options.fetches, name);
  return options;
}

std::vector<std::string> AbsentFetches(const Job& job, const Module& module) {
  if (job.world_size == 1 || job.request.fetches.empty() || !IsWrittenPerRank(module)) return {};
  std::set<std::string> outputs;
  for (const Op op : module.main().ops()) {
    if (op.is("output")) outputs.insert(op.get<std::string>("name"));
  }
  std::vector<std::string> absent = job.request.fetches;
  std::erase_if(absent, [&](const std::string& name) {
    return outputs.contains(name) || module.main().Find(name.starts_with('%') ? name.substr(1) : name);
  });
  return absent;
}

void FailToFetch(const std::string& name) {
  Fail(Code::kInvalidArgument, "cannot fetch '", name, "': no rank has an output or value of that name");
}

void RequireFed(const Job& job, const Module& module, const Attrs& feeds) {
  if (!job.request.fetches.empty()) return;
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

bool RefusesOption(const PassError& error) {
  return absl::StrContains(error.what(), Str("the pass '", error.pass().name, "': the option '"));
}

bool IsPassFault(const Error& error) {
  const auto* failure = dynamic_cast<const PassError*>(&error);
  return failure != nullptr && !failure->pass().required && !RefusesOption(*failure);
}

}  // namespace tandem::harness
