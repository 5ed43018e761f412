#include "testing/harness/fixture.h"

#include <signal.h>

#include <algorithm>

#include "tandem/compile.h"
#include "tandem/embed.h"
#include "testing/harness/harness.h"
#include "testing/harness/packing.h"
#include "testing/harness/verdict_text.h"
#include "testing/harness/worker.h"
#include "testing/reproduce/investigate.h"

namespace tandem::harness {
namespace {

// What each of the current test's calls has come to so far. Workers replay these on the way to their own call.
std::vector<Attrs>& History() {
  static auto* history = new std::vector<Attrs>;
  return *history;
}

template <class Result>
Result Replay(const Attrs& call) {
  if (call.has("error")) Fail(static_cast<Code>(call.get<int>("code")), call.get<std::string>("error"));
  return Unpack<Result>(call.attr("result"));
}

WorkerCommand ThisTest() {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  // Long enough for the other ranks to notice a lost peer and run their tear-downs.
  constexpr double kGraceSeconds = 1.5;
  return {{OwnExecutable(), Str("--gtest_filter=", test.test_suite_name(), ".", test.name())},
          {{"history", History()}},
          kGraceSeconds};
}

// GoogleTest takes this exception as the end of a test's body, and goes on to the tear-downs.
[[noreturn]] void LeaveTestBody() {
  throw ::testing::AssertionException({::testing::TestPartResult::kSuccess, __FILE__, __LINE__, "the worker is done"});
}

template <class Result>
Result Dispatch(const std::function<Result()>& launch, const std::function<bool(Worker&)>& work) {
  if (Worker* worker = Worker::Current()) {
    const auto earlier = worker->job().extra.get<std::vector<Attrs>>("history");
    const size_t call = History().size();
    History().emplace_back();
    if (call < earlier.size()) return Replay<Result>(earlier[call]);
    if (call == earlier.size() && !work(*worker)) ADD_FAILURE() << "This rank failed.";
    LeaveTestBody();
  }
  try {
    Result result = launch();
    History().push_back({{"result", Pack(result)}});
    return result;
  } catch (const Error& error) {
    History().push_back({{"error", error.what()}, {"code", static_cast<int>(error.code())}});
    throw;
  } catch (const Interrupted& interruption) {
    raise(interruption.signal);
    Fail(Code::kCancelled, "interrupted");
  }
}

}  // namespace

PassTest::PassTest() { History().clear(); }

bool PassTest::InWorker() { return Worker::Current() != nullptr; }

CheckResult PassTest::Check(const Model& model, const CheckOptions& options) {
  return Dispatch<CheckResult>(
      [&] {
        CheckResult result = reproduce::Investigate(options, {ThisTest(), model.build != nullptr}, model);
        if (result.verdict != options.expect) {
          ADD_FAILURE() << "Expected the verdict '" << ToString(options.expect) << "', but with SEED=" << result.seed
                        << " it is " << VerdictText(result);
        }
        for (const std::string& violation : result.unmet) ADD_FAILURE() << violation;
        return result;
      },
      [&](Worker& worker) { return worker.RunModel(model, options.align); });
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
  return Dispatch<RunResult>([&] { return harness::Run(options, {ThisTest(), model.build != nullptr, true}); },
                             [&](Worker& worker) { return worker.RunModel(model); });
}

LaunchResult PassTest::RunOnRanks(const LaunchOptions& options,
                                  const std::function<void(const ExecutorOptions&)>& body) {
  RunOptions run;
  static_cast<LaunchOptions&>(run) = options;
  return Dispatch<LaunchResult>(
      [&] { return Launcher(ThisTest()).LaunchOnce(Job::Resolve(run, true), "run"); },
      [&](Worker& worker) { return worker.RunBody([&] { body(worker.executor_options()); }); });
}

}  // namespace tandem::harness
