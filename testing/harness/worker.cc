#include "testing/harness/worker.h"

#include <glog/logging.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "tandem/embed.h"
#include "testing/harness/checkpoint.h"
#include "testing/harness/feeds.h"

namespace tandem::harness {
namespace {

// A compiled module, with what each step needs of it.
struct Variant {
  Module module;
  std::vector<std::string> inputs;
  std::map<std::string, Value> outputs;
};

std::vector<std::string> InputNames(Program program) {
  std::vector<std::string> names;
  for (const Op input : InputsOf(program)) names.push_back(input.get<std::string>("name"));
  return names;
}

Variant Index(const Module& module) {
  Variant variant{module, InputNames(module.main()), {}};
  for (const Op op : module.main().ops()) {
    if (op.is("output")) variant.outputs[op.get<std::string>("name")] = op.operand(0);
  }
  return variant;
}

// A rank of a pipeline has only some of the model's inputs.
Attrs Only(const std::vector<std::string>& names, const Attrs& feeds) {
  Attrs kept;
  for (const std::string& name : names) kept.set(name, feeds.attr(name));
  return kept;
}

// With no fetches, everything that is read counts. The executor has the last word; this only makes it a usage error.
void RequireFed(const Job& job, const Module& module, const Attrs& feeds) {
  if (!job.options.fetches.empty()) return;
  for (const Op input : InputsOf(module.main())) {
    const auto name = input.get<std::string>("name");
    Require(feeds.has(name.c_str()) || input.has("default") || input.result().use_count() == 0, "the input '", name,
            "' of type ", input.result().type(), " is not fed; give it with --feed");
  }
}

// The fetches that another rank may have instead.
std::vector<std::string> AbsentFetches(const Job& job, const Module& module) {
  if (job.world_size == 1 || job.options.fetches.empty() || !IsWrittenPerRank(module)) return {};
  const Variant own = Index(module);
  std::vector<std::string> absent = job.options.fetches;
  std::erase_if(absent, [&](const std::string& name) {
    return own.outputs.contains(name) || module.main().Find(name.starts_with('%') ? name.substr(1) : name);
  });
  return absent;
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

CompileOptions CompileOptionsFor(const Job& job, int rank, const Module& module, const Attrs& feeds) {
  CompileOptions options{job.options.passes, rank, job.world_size, job.options.device, "", ShapesOf(feeds)};
  if (!job.options.fetches.empty()) options.fetches = job.options.fetches;
  for (const std::string& name : AbsentFetches(job, module)) std::erase(*options.fetches, name);
  return options;
}

bool IsPassFault(const Job& job, const Error& error) {
  const std::string_view message = error.what();
  return std::any_of(job.options.passes.begin(), job.options.passes.end(), [&](const std::string& spec) {
    const std::string start = Str("the pass '", SplitSpec(spec).first, "'");
    return message.starts_with(start + ":") || message.starts_with(start + " left");
  });
}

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
  reading_input_ = true;
  step_ = -1;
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
  AppendRecord(
      files_.outcome(rank_),
      {{{"error", message}, {"code", Api().error_code(error)}, {"bad_input", reading_input_}, {"step", step_}}});
  Api().error_destroy(error);
  return false;
}

bool Worker::RunBody(const std::function<void()>& body) {
  return Serve([&] {
    reading_input_ = false;
    Announce("running the test");
    body();
    return Record();
  });
}

bool Worker::RunModel(const Model& own) {
  return Serve([&] { return RunSteps(own); });
}

Compiled Worker::CompileFor(const Module& module, const Attrs& feeds) {
  Announce("compiling");
  RequireFed(job_, module, feeds);
  try {
    return Compile(module, CompileOptionsFor(job_, rank_, module, feeds));
  } catch (const Error& error) {
    reading_input_ = !IsPassFault(job_, error);
    throw;
  }
}

Record Worker::RunSteps(const Model& own) {
  for (const auto* specs : {&job_.options.passes, &job_.other_passes})
    std::for_each(specs->begin(), specs->end(), CheckPassSpec);
  ExecutorOptions settings = executor_options();
  settings.experimental.set("connect_at_once", job_.world_size > 1);
  const Executor executor(settings);
  const LoadedModel model = LoadModel(job_, rank_, own);
  const Feeds source(job_, rank_, model);
  // By the feeds' shapes.
  std::map<std::string, Variant> variants;
  const Variant* variant = nullptr;
  std::vector<int> changing_passes;
  // Loading drops much of the startup program, and with it whatever a pass did there.
  Attr loaded_module_hash;

  for (int64_t step = 0; step < job_.options.steps; ++step) {
    reading_input_ = true;
    step_ = -1;
    const Attrs feeds = source.ForStep(step);
    std::string key;
    for (const auto& [name, shape] : ShapesOf(feeds)) key += Str(name, shape.As<Shape>());
    if (!variants.contains(key)) {
      const Compiled compiled = CompileFor(model.module, feeds);
      for (const PassReport& pass : compiled.passes) {
        if (pass.index >= 0 && pass.changed) changing_passes.push_back(pass.index);
      }
      variants.emplace(key, Index(compiled.module));
    }
    variant = &variants.at(key);
    if (step == 0) {
      Announce("running the startup program");
      const std::string& checkpoint = job_.options.load;
      if (!checkpoint.empty()) {
        LoadCheckpoint(checkpoint, model.module, variant->module, executor.scope());
        loaded_module_hash = static_cast<int64_t>(std::hash<std::string>()(variant->module.ToText()));
      }
      reading_input_ = false;
      executor.Run(variant->module.startup(), Only(InputNames(variant->module.startup()), source.ForStartup()));
    }

    reading_input_ = false;
    step_ = step;
    Announce(Str("running step ", step, " of 0 to ", job_.options.steps - 1));
    const auto start = std::chrono::steady_clock::now();
    const Attrs results = executor.Run(variant->module.main(), Only(variant->inputs, feeds));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (rank_ == 0) TANDEM_LOG(TDM_LOG_INFO, "Step ", step, " took ", elapsed.count(), " s", DescribeScalars(results));
    Record record{{{"seconds", elapsed.count()}}};
    for (const auto& [name, tensor] : results) {
      record.shards.push_back(MakeShard(name, tensor.AsTensor(), variant->outputs.at(name)));
    }
    AppendRecord(files_.fetched(rank_), record);
  }

  step_ = -1;
  Announce("writing its results");
  Record outcome{{{"changing_passes", changing_passes},
                  {"loaded_module_hash", loaded_module_hash},
                  {"absent_fetches", AbsentFetches(job_, model.module)},
                  {"peak_rss_bytes", PeakResidentBytes()},
                  {"statistics", executor.statistics()},
                  {"profile", executor.TakeProfile()}}};
  if (job_.keep_variables) outcome.shards = VariableShards(variant->module, executor.scope());
  return outcome;
}

}  // namespace tandem::harness
