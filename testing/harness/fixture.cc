#include "testing/harness/fixture.h"

#include <algorithm>

#include "check/api/check.h"
#include "check/worker/worker.h"
#include "tandem/compile.h"
#include "tandem/embed.h"
#include "tools/cli/surroundings.h"

namespace tandem::harness {
namespace {

// What each of the current test's calls has come to so far. Workers replay these on the way to their own call.
std::vector<Attrs>& History() {
  static auto* history = new std::vector<Attrs>;
  return *history;
}

// The workers are this test binary, which runs only the current test.
WorkerProgram ThisTest(const Model& model, bool has_alignment) {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  WorkerProgram program = ThisProgram();
  program.arguments.push_back(Str("--gtest_filter=", test.test_suite_name(), ".", test.name()));
  // A worker must not take itself for the test that Bazel started.
  for (const char* prefix : {"GTEST_", "XML_OUTPUT_FILE=", "TESTBRIDGE_", "TEST_PREMATURE_EXIT_FILE=", "TEST_SHARD_",
                             "TEST_TOTAL_SHARDS="}) {
    std::erase_if(program.environment, [&](const std::string& variable) { return variable.starts_with(prefix); });
  }
  program.has_model = model.build != nullptr;
  program.has_alignment = has_alignment;
  program.extra = {{"history", History()}};
  // This is long enough for the other ranks to notice a lost peer and run their tear-downs.
  program.grace_seconds = 1.5;
  return program;
}

ModelBuilder BuilderOf(const Model& model) {
  if (!model.build) return nullptr;
  return [&model](const Module& module, const Attrs& arguments) -> decltype(LoadedModel::batch) {
    model.build(module, arguments);
    if (!model.read_batch) return nullptr;
    return [&model, module, arguments](int64_t step) {
      const std::vector<Tensor> batch = model.read_batch(module, arguments, step);
      const std::vector<Op> inputs = InputsOf(module.main());
      Require(batch.size() == inputs.size(), "batch ", step, " has ", batch.size(), " tensors, but the model has ",
              inputs.size(), " inputs");
      Attrs feeds;
      for (size_t i = 0; i < batch.size(); ++i) feeds.set(inputs[i].get<std::string>("name"), batch[i]);
      return feeds;
    };
  };
}

// In the test's own process this calls `launch`. In a worker it replays an earlier call or, for the call that started
// the worker, does `work` and leaves the test's body.
template <class Result>
Result Dispatch(Request request, const Model& model, bool has_alignment,
                const std::function<Result(const Request&, const Context&)>& launch,
                const std::function<bool(Worker&)>& work) {
  if (Worker* worker = Worker::Current()) {
    const auto earlier = worker->job().extra.get<std::vector<Attrs>>("history");
    const size_t index = History().size();
    History().emplace_back();
    if (index < earlier.size()) {
      const Attrs& call = earlier[index];
      if (call.has("error")) Fail(static_cast<Code>(call.get<int>("code")), call.get<std::string>("error"));
      return internal::MessageFromAttr<Result>(call.attr("result"));
    }
    if (index == earlier.size() && !work(*worker)) ADD_FAILURE() << "This rank failed.";
    // GoogleTest takes this exception as the end of a test's body, and goes on to the tear-downs.
    throw ::testing::AssertionException(
        {::testing::TestPartResult::kSuccess, __FILE__, __LINE__, "the worker is done"});
  }
  try {
    cli::ApplyEnvironment(request);
    cli::Terminal terminal(request);
    Result result = launch(request, terminal.ContextFor(ThisTest(model, has_alignment)));
    History().push_back({{"result", internal::MessageToAttr(result)}});
    return result;
  } catch (const Error& error) {
    History().push_back({{"error", error.what()}, {"code", static_cast<int>(error.code())}});
    throw;
  } catch (const Cancelled& cancelled) {
    Fail(Code::kCancelled, "the test ", cancelled.how);
  }
}

}  // namespace

PassTest::PassTest() { History().clear(); }

bool PassTest::InWorker() { return Worker::Current() != nullptr; }

CheckResult PassTest::Check(const Model& model, const CheckOptions& options) {
  const auto launch = [](const Request& request, const Context& context) {
    CheckResult result = RunCheck(request, context);
    if (result.verdict != request.expect) {
      ADD_FAILURE() << "Expected the verdict '" << ToString(request.expect) << "', but with SEED=" << result.seed
                    << " it is " << result.text;
    }
    for (const std::string& violation : result.unmet) ADD_FAILURE() << violation;
    WriteReport(request, result);
    return result;
  };
  Request request = options;
  request.measured &= options.tolerance.rtol == Tolerance().rtol && options.tolerance.atol == Tolerance().atol;
  return Dispatch<CheckResult>(request, model, options.align != nullptr, launch,
                               [&](Worker& worker) { return worker.Serve(BuilderOf(model), options.align); });
}

CheckResult PassTest::CheckPassConflicts(const Model& model, const CheckOptions& options) {
  for (const std::string& plugin : options.plugins) LoadPlugin(plugin);
  const PassManager manager({.passes = options.passes, .device = options.device, .auto_solve_conflict = true});
  const std::vector<std::string> solved = manager.passes();
  if (solved == options.passes) return Check(model, options);

  CheckResult result;
  result.verdict = Verdict::kUntested;
  if (solved.size() < options.passes.size()) {
    result.message = Str("The passes conflict: solving leaves only ", solved);
  } else {
    const auto [runs, listed] = std::ranges::mismatch(solved, options.passes);
    result.message = Str("The passes are out of order: at position ", runs - solved.begin(), ", '", *runs,
                         "' runs in place of '", *listed, "'");
  }
  for (const PassNotice& notice : manager.notices()) result.message += "\n  " + notice.message;
  ADD_FAILURE() << result.message;
  return result;
}

RunResult PassTest::RunModel(const Model& model, const RunOptions& options) {
  return Dispatch<RunResult>(
      {options}, model, false,
      [](const Request& request, const Context& context) { return harness::RunModel(request, context, true); },
      [&](Worker& worker) { return worker.Serve(BuilderOf(model)); });
}

LaunchResult PassTest::RunOnRanks(const LaunchOptions& options,
                                  const std::function<void(const ExecutorOptions&)>& body) {
  const auto launch = [](const Request& request, const Context& context) -> LaunchResult {
    Launcher launcher(context, request);
    try {
      JobResult result = launcher.Launch(ResolveJob({request}, true, nullptr), "run", /*is_last=*/true);
      result.message = WithLogs(result, launcher.files("run"));
      return result;
    } catch (const MachineFault& fault) {
      return fault.failure();
    }
  };
  return Dispatch<LaunchResult>({{options}}, {}, false, launch, [&](Worker& worker) {
    return worker.ServeWith([&] { body(worker.executor_options()); });
  });
}

}  // namespace tandem::harness
