// What the executor's tests share.
#ifndef TESTING_EXECUTOR_EXECUTOR_FIXTURE_H_
#define TESTING_EXECUTOR_EXECUTOR_FIXTURE_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tandem/executor.h"
#include "testing/support/matchers.h"

namespace tandem {

inline void PrintTo(const Tensor& tensor, std::ostream* out) { *out << Str(tensor.type(), tensor.values()); }

namespace test {

inline Tensor Floats(const std::vector<float>& values) { return Tensor::Of<float>({std::ssize(values)}, values); }

// `text` lacks only the version line, and starts with a line break.
inline Module ParseModule(const std::string& text) { return Module::Parse("tandem 2" + text, "test.tdm"); }
inline Module ParseMain(const std::string& ops) { return ParseModule("\nmain {" + ops + "\n}\n"); }

inline int64_t Statistic(const Executor& executor, const char* name) {
  return executor.statistics().get<int64_t>(name);
}

inline std::vector<std::string> TestedDevices() {
  const char* chosen = std::getenv("TANDEM_TEST_DEVICE");
  return chosen == nullptr ? std::vector<std::string>{"cpu", "sim"} : std::vector<std::string>{chosen};
}

// The parameter is the device of the run.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  bool on_accelerator() const { return GetParam() != "cpu"; }
  Executor NewExecutor(ExecutorOptions options = {}) const {
    options.device = GetParam();
    return Executor(options);
  }
  // The output "y".
  Tensor Y(const Module& module, const Attrs& feeds = {}) const {
    return executor_.Run(module.main(), feeds).get<Tensor>("y");
  }
  int64_t Count(const char* statistic) const { return Statistic(executor_, statistic); }

  Executor executor_ = NewExecutor();
};

}  // namespace test
}  // namespace tandem

// NOLINTBEGIN(bugprone-macro-parentheses): a class's name cannot stand in them.
#define TANDEM_SUITE_ON_EACH_DEVICE(Suite) \
  class Suite : public OnEachDevice {};    \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(TestedDevices()), [](const auto& info) { return info.param; })
// NOLINTEND(bugprone-macro-parentheses)

#endif  // TESTING_EXECUTOR_EXECUTOR_FIXTURE_H_
