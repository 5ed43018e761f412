// The GoogleTest fixture. docs/writing-a-pass.md shows it in use.
//
// Each call below starts one worker process a rank. A worker is this test binary again, running only the current test:
// it goes through the suite's and the test's set-up and the test's body up to that call, does its rank's work there,
// and leaves through the tear-downs, after a failure too. So a test must reach its calls in the same order every time;
// in a worker, the earlier ones return what they returned in the test's own process.
#ifndef TESTING_HARNESS_FIXTURE_H_
#define TESTING_HARNESS_FIXTURE_H_

#include <gtest/gtest.h>

#include <functional>

#include "tandem/executor.h"
#include "testing/harness/options.h"

namespace tandem::harness {

class PassTest : public ::testing::Test {
 protected:
  PassTest();

  // The model of the calls that are given none. By default it is the one that the options name.
  virtual Model GetModel() { return {}; }

  // Runs the model without and with the passes. The test fails unless the verdict is `options.expect` and
  // `options.asserts` hold.
  // Throws Error for bad options, and if the side without the passes cannot run.
  CheckResult Check(const CheckOptions& options) { return Check(GetModel(), options); }
  static CheckResult Check(const Model& model, const CheckOptions& options);

  // As Check, but the test first fails, with nothing run, unless solving conflicts keeps all of `options.passes` in
  // their order.
  CheckResult CheckPassConflicts(const CheckOptions& options) { return CheckPassConflicts(GetModel(), options); }
  static CheckResult CheckPassConflicts(const Model& model, const CheckOptions& options);

  // Runs the model once, with the passes. The caller checks `ok`.
  RunResult RunModel(const RunOptions& options) { return RunModel(GetModel(), options); }
  static RunResult RunModel(const Model& model, const RunOptions& options);

  // Calls `body` in every worker, with that rank's executor options. It fails the launch by throwing, by crashing or by
  // a failed expectation. The caller checks `ok`.
  static LaunchResult RunOnRanks(const LaunchOptions& options, const std::function<void(const ExecutorOptions&)>& body);

  // Whether this process is a worker.
  static bool InWorker();
};

}  // namespace tandem::harness

#endif  // TESTING_HARNESS_FIXTURE_H_
