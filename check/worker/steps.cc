#include "check/worker/steps.h"

#include <sys/resource.h>

#include <chrono>
#include <map>

#include "check/compare/rewrites.h"
#include "check/launch/process.h"
#include "check/launch/step_log.h"
#include "check/model/annotations.h"
#include "check/model/checkpoint.h"
#include "check/model/compilation.h"
#include "check/model/feeds.h"
#include "check/report/cost.h"
#include "check/report/ir_text.h"
#include "check/worker/save_schedule.h"

namespace tandem::harness {
namespace {

// Later steps are logged only under GLOG_v=1, so that a log does not grow with the steps.
constexpr int64_t kStepsAlwaysLogged = 10;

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

// The monotonic clock counts from each host's boot, so only the wall clock puts several hosts on one time line.
std::vector<Attrs> OnWallClock(std::vector<Attrs> events) {
  static const int64_t kOffset = std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch() -
                                                          std::chrono::steady_clock::now().time_since_epoch())
                                     .count();
  for (Attrs& event : events) {
    for (const char* time : {"start", "end"}) event.set(time, event.get<int64_t>(time) + kOffset);
  }
  return events;
}

void Resume(const Request& request, const Module& original, const Module& compiled, const Scope& scope) {
  const std::string unused = LoadCheckpoint(request.load, original, compiled, scope);
  if (unused.empty() || request.save.empty()) return;
  const std::string file = FindCheckpointFiles(ForRank(request.load, compiled.rank())).shards[0];
  Require(!io::IsSameFile(file, ForRank(request.save, compiled.rank())), "saving over ", file, " would lose '", unused,
          "', which is no variable of this model; save to another file");
}

// A checkpoint has a tied weight under each of its names, as PyTorch's state_dict() does.
Record VariablesRecord(const Request& request, const Module& compiled, const Scope& scope) {
  const std::vector<Shard> variables = VariableShards(compiled, scope);
  Record record;
  for (const Shard& shard : variables) {
    for (const std::string& name : NamesOf(compiled.FindVariable(shard.name))) {
      if (name == shard.name || !request.save.empty()) record.shards.emplace_back(shard).name = name;
    }
  }
  record.outcome.holds_variables = true;
  record.outcome.diverged = FindDiverged(compiled, variables);
  record.outcome.config = compiled.get<Attrs>("config", {});
  return record;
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
  StepLog log(files, rank);
  SaveSchedule saves(job, executor, files, rank);
  int64_t temporary_bytes = 0;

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
      if (!request.load.empty()) ReadingInput([&] { Resume(request, model.module, module, executor.scope()); });
      RunProgram(executor, module.startup(), FeedsFor(module.startup(), source.ForStartup()));
    }

    link.Announce({.activity = Str("running step ", step, " of 0 to ", request.steps - 1), .step = step});
    const Attrs own_feeds = FeedsFor(module.main(), feeds);
    const double start = Now();
    const Attrs results = RunProgram(executor, module.main(), own_feeds);
    Record record;
    record.outcome.step_seconds = Now() - start;
    record.outcome.profile = OnWallClock(executor.TakeProfile());
    if (step == 0) record.outcome.training = DescribeTraining(model.module, request);
    if (rank == 0)
      TANDEM_LOG(step < kStepsAlwaysLogged ? TDM_LOG_INFO : 1, "Step ", step, " took ", record.outcome.step_seconds,
                 " s", DescribeScalars(results));
    const bool is_last = step + 1 == request.steps;
    for (const auto& [name, tensor] : results) {
      Shard shard = MakeShard(name, tensor.AsTensor(), compiled.results.at(name));
      if (is_last || job.keeps_outputs || ElementCount(shard.global_shape) == 1)
        record.shards.push_back(std::move(shard));
    }
    log.Append(record);
    if (is_last) temporary_bytes = executor.statistics().get<int64_t>("temporary_bytes");

    const SaveSchedule::Decision decision = saves.After(step + 1);
    if (decision != SaveSchedule::Decision::kGoOn) log.Append(VariablesRecord(request, module, executor.scope()));
    if (decision == SaveSchedule::Decision::kSaveAndStop) break;
  }

  link.Announce({.activity = "writing its results"});
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {{.cost = CostOf(module, temporary_bytes),
           .absent_fetches = AbsentFetches(job, model.module),
           .peak_tensor_bytes = executor.statistics().get<int64_t>("peak_bytes"),
           .peak_rss_bytes = usage.ru_maxrss * 1024}};
}

}  // namespace tandem::harness
