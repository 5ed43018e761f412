#include "testing/harness/worker.h"

#include <glog/logging.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <map>

#include "tandem/embed.h"
#include "testing/harness/checkpoint.h"
#include "testing/harness/cost.h"
#include "testing/harness/feeds.h"
#include "testing/harness/ir_text.h"
#include "testing/harness/judge/judge.h"

namespace tandem::harness {
namespace {

// A compiled module, with what each step needs of it.
struct Variant {
  Module module;
  std::map<std::string, Value> outputs;
};

Variant Index(const Module& module) {
  Variant variant{module, {}};
  for (const Op op : module.main().ops()) {
    if (op.is("output")) variant.outputs[op.get<std::string>("name")] = op.operand(0);
  }
  return variant;
}

std::string DescribeScalars(const Attrs& results) {
  std::string text;
  for (const auto& [name, attr] : results) {
    if (attr.AsTensor().elements() == 1) text += Str(", ", name, " = ", attr.AsTensor().at(0));
  }
  return text;
}

int64_t PeakResidentBytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

Worker* Worker::Current() {
  static Worker* const worker = WorkerLink::Current() == nullptr ? nullptr : new Worker(*WorkerLink::Current());
  return worker;
}

Worker::Worker(WorkerLink& link) : link_(link), rank_(link.rank()) {
  google::InstallFailureSignalHandler();
  if (!TakeJob()) Fail(Code::kAborted, "the launcher has gone");
}

bool Worker::TakeJob() {
  const std::optional<LaunchFiles> files = link_.NextJob();
  if (!files) return false;
  files_ = *files;
  job_ = Job::FromAttrs(ReadRecord(files_.job()).fields);
  progress_ = {[this](const std::string& phase) { Announce(phase); },
               [this](const std::string& text) {
                 if (rank_ == 0) std::ofstream(files_.printed(), std::ios::app) << text;
               }};
  return true;
}

bool Worker::Serve(const std::function<Record()>& work) {
  bool went_well = Attempt(work);
  while (TakeJob()) went_well = Attempt(work);
  return went_well;
}

bool Worker::Attempt(const std::function<Record()>& work) {
  Announce("setting up");
  Record outcome;
  TdmError* error = CatchErrors([&] {
    for (const std::string& plugin : job_.options.plugins) LoadPlugin(plugin);
    outcome = work();
    AppendRecord(files_.outcome(rank_), outcome);
  });
  if (error == nullptr) return true;
  const std::string message = Api().error_message(error);
  TANDEM_LOG(TDM_LOG_ERROR, message);
  unlink(files_.outcome(rank_).c_str());
  AppendRecord(files_.outcome(rank_), {{{"error", message},
                                        {"code", Api().error_code(error)},
                                        {"bad_input", progress_.reading_input},
                                        {"step", progress_.step}}});
  Api().error_destroy(error);
  return false;
}

bool Worker::RunBody(const std::function<void()>& body) {
  return Serve([&] {
    progress_.reading_input = false;
    Announce("running the test");
    body();
    return Record();
  });
}

bool Worker::RunModel(const Model& own, const Alignment& align) {
  return Serve([&] {
    ExecutorOptions settings = executor_options();
    settings.experimental.set("connect_at_once", job_.world_size > 1);
    if (job_.trial.empty()) return RunSteps(Executor(settings), own);
    const judge::Ruling ruling = judge::Judge(job_, settings, progress_, own, align);
    return Record{{{"ruling", rank_ == 0 ? Pack(ruling) : Attr()}}};
  });
}

Module Worker::CompileFor(const Module& module, const Attrs& feeds, bool prints) {
  Announce("compiling");
  RequireFed(job_, module, feeds);
  CompileOptions options = CompileOptionsFor(job_, rank_, module, feeds);
  if (prints) PrintPasses(job_.options.print, progress_.print, options);
  try {
    return Compile(module, options).module;
  } catch (const Error& error) {
    progress_.reading_input = !IsPassFault(error);
    throw;
  }
}

Attrs Worker::RunProgram(const Executor& executor, Program program, const Attrs& feeds) {
  try {
    return executor.Run(program, feeds);
  } catch (const Error& error) {
    // A model that is too large for the device is past a limit, like any other input that is refused.
    progress_.reading_input = error.code() == Code::kResourceExhausted;
    throw;
  }
}

Record Worker::RunSteps(const Executor& executor, const Model& own) {
  const LoadedModel model = ModelOfJob(job_, rank_, own);
  const Feeds source(job_, rank_, model);
  // By the feeds' shapes.
  std::map<std::string, Variant> variants;
  const Variant* variant = nullptr;

  for (int64_t step = 0; step < job_.options.steps; ++step) {
    progress_.reading_input = true;
    progress_.step = -1;
    const Attrs feeds = source.ForStep(step);
    const std::string key = ShapeSignature(feeds);
    if (!variants.contains(key)) variants.emplace(key, Index(CompileFor(model.module, feeds, step == 0)));
    variant = &variants.at(key);
    if (step == 0) {
      Announce("running the startup program");
      const std::string& checkpoint = job_.options.load;
      if (!checkpoint.empty()) LoadCheckpoint(checkpoint, model.module, variant->module, executor.scope());
      progress_.reading_input = false;
      RunProgram(executor, variant->module.startup(), FeedsFor(variant->module.startup(), source.ForStartup()));
    }

    progress_.reading_input = false;
    progress_.step = step;
    Announce(Str("running step ", step, " of 0 to ", job_.options.steps - 1));
    const Attrs own_feeds = FeedsFor(variant->module.main(), feeds);
    const auto start = std::chrono::steady_clock::now();
    const Attrs results = RunProgram(executor, variant->module.main(), own_feeds);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (rank_ == 0) TANDEM_LOG(TDM_LOG_INFO, "Step ", step, " took ", elapsed.count(), " s", DescribeScalars(results));
    Record record{{{"seconds", elapsed.count()}}};
    for (const auto& [name, tensor] : results) {
      record.shards.push_back(MakeShard(name, tensor.AsTensor(), variant->outputs.at(name)));
    }
    AppendRecord(files_.fetched(rank_), record);
  }

  progress_.step = -1;
  Announce("writing its results");
  Record outcome{{{"cost", Pack(CostOf(variant->module, executor.statistics().get<int64_t>("temporary_bytes")))},
                  {"absent_fetches", AbsentFetches(job_, model.module)},
                  {"peak_rss_bytes", PeakResidentBytes()},
                  {"statistics", executor.statistics()},
                  {"profile", executor.TakeProfile()}}};
  if (job_.keep_variables) outcome.shards = VariableShards(variant->module, executor.scope());
  return outcome;
}

}  // namespace tandem::harness
