#include "check/worker/steps.h"

#include <sys/resource.h>

#include <map>

#include "check/compare/rewrites.h"
#include "check/launch/process.h"
#include "check/model/checkpoint.h"
#include "check/model/compilation.h"
#include "check/model/feeds.h"
#include "check/report/cost.h"
#include "check/report/ir_text.h"

namespace tandem::harness {
namespace {

struct CompiledModel {
  Module module;
  compare::KeyedValues results = compare::ResultsOf(module.main());
};

Module CompileFor(const Job& job, int rank, const Module& module, const Attrs& feeds,
                  const std::function<void(const std::string&)>& print) {
  try {
    RequireFed(job, module, feeds);
    CompileOptions options = CompileOptionsFor(job, rank, module, feeds);
    if (print) PrintPasses(job.request.print, print, options);
    return Compile(module, options).module;
  } catch (const Error& error) {
    if (IsPassFault(error)) throw;
    throw BadInput(error);
  }
}

Attrs RunProgram(const Executor& executor, Program program, const Attrs& feeds) {
  try {
    return executor.Run(program, feeds);
  } catch (const Error& error) {
    // A model that is too large for the device is past a limit, like any other input that is refused.
    if (error.code() == Code::kResourceExhausted) throw BadInput(error);
    throw;
  }
}

std::string DescribeScalars(const Attrs& results) {
  std::string text;
  for (const auto& [name, attr] : results) {
    if (attr.AsTensor().elements() == 1) text += Str(", ", name, " = ", attr.AsTensor().at(0));
  }
  return text;
}

}  // namespace

Record RunSteps(const Job& job, const LoadedModel& model, const Executor& executor, WorkerLink& link,
                const JobFiles& files, const std::function<void(const std::string&)>& print) {
  const int rank = link.rank();
  const Request& request = job.request;
  const Feeds source = ReadingInput([&] { return Feeds(job, rank, model); });
  // There is a compilation for each signature of the feeds.
  std::map<std::string, CompiledModel> compilations;
  Module module;

  for (int64_t step = 0; step < request.steps; ++step) {
    const Attrs feeds = ReadingInput([&] { return source.ForStep(step); });
    const std::string signature = ShapeSignature(feeds);
    if (!compilations.contains(signature)) {
      link.Announce({.activity = "compiling"});
      compilations.emplace(signature,
                           CompiledModel{CompileFor(job, rank, model.module, feeds, step == 0 ? print : nullptr)});
    }
    const CompiledModel& compiled = compilations.at(signature);
    module = compiled.module;
    if (step == 0) {
      link.Announce("running the startup program");
      if (!request.load.empty())
        ReadingInput([&] { LoadCheckpoint(request.load, model.module, module, executor.scope()); });
      RunProgram(executor, module.startup(), FeedsFor(module.startup(), source.ForStartup()));
    }

    link.Announce({.activity = Str("running step ", step, " of 0 to ", request.steps - 1), .step = step});
    const Attrs own_feeds = FeedsFor(module.main(), feeds);
    const double start = Now();
    const Attrs results = RunProgram(executor, module.main(), own_feeds);
    Record record{{.step_seconds = Now() - start}};
    if (rank == 0)
      TANDEM_LOG(TDM_LOG_INFO, "Step ", step, " took ", record.outcome.step_seconds, " s", DescribeScalars(results));
    for (const auto& [name, tensor] : results) {
      record.shards.push_back(MakeShard(name, tensor.AsTensor(), compiled.results.at(name)));
    }
    AppendRecord(files.fetched(rank), record);
  }

  link.Announce({.activity = "writing its results"});
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {{.cost = CostOf(module, executor.statistics().get<int64_t>("temporary_bytes")),
           .absent_fetches = AbsentFetches(job, model.module),
           .peak_tensor_bytes = executor.statistics().get<int64_t>("peak_bytes"),
           .peak_rss_bytes = usage.ru_maxrss * 1024,
           .profile = executor.TakeProfile()},
          job.keeps_variables ? VariableShards(module, executor.scope()) : std::vector<Shard>()};
}

}  // namespace tandem::harness
