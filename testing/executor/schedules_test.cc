// Random programs give one result, whatever the device, the schedule and the plan.
#include "testing/executor/executor_fixture.h"
#include "testing/executor/interpreter.h"
#include "testing/executor/random_program.h"

namespace tandem::test {
namespace {

// Each step's fetches, then its variables.
using History = std::vector<std::vector<Tensor>>;

History Interpreted(const RandomProgram& program) {
  History history;
  Attrs variables = program.initial_variables;
  for (const RandomProgram::Step& step : program.steps) {
    const std::map<std::string, Tensor> values = Interpret(program.module.main(), step.feeds, variables);
    std::vector<Tensor>& seen = history.emplace_back();
    for (const std::string& name : step.fetches) seen.push_back(values.at(name));
    for (const auto& [name, value] : variables) seen.push_back(value.AsTensor());
  }
  return history;
}

History Executed(const RandomProgram& program, const ExecutorOptions& options) {
  const Executor executor(options);
  for (const auto& [name, value] : program.initial_variables) executor.scope().Set(name, value.AsTensor());
  History history;
  for (const RandomProgram::Step& step : program.steps) {
    const std::vector<Fetch> fetches(step.fetches.begin(), step.fetches.end());
    std::vector<Tensor>& seen = history.emplace_back(executor.Run(program.module.main(), step.feeds, fetches));
    for (const auto& [name, value] : program.initial_variables) seen.push_back(executor.scope().Get(name));
  }
  return history;
}

// Names the first tensor that differs; empty if there is none.
std::string Difference(const RandomProgram& program, const ExecutorOptions& options, const History& expected) {
  const auto describe = [&](const std::string& what) { return Str(what, "\n", program.module.ToText()); };
  try {
    const History actual = Executed(program, options);
    for (size_t step = 0; step < expected.size(); ++step) {
      std::vector<std::string> names = program.steps[step].fetches;
      for (const auto& [name, value] : program.initial_variables) names.push_back(name);
      for (size_t i = 0; i < names.size(); ++i) {
        if (actual[step][i] == expected[step][i]) continue;
        return describe(Str("in step ", step, ", ", names[i], " of ", names, " is ", actual[step][i].values(), ", not ",
                            expected[step][i].values()));
      }
    }
  } catch (const Error& error) {
    return describe(error.what());
  }
  return "";
}

TEST(SchedulesTest, AThousandOnSimEqualTheSequentialResultAndTheInterpreters) {
  for (int seed = 0; seed < 1000; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const History expected = Interpreted(program);
    ASSERT_EQ(Difference(program, {.device = "sim", .sequential = true}, expected), "") << "sequential, seed " << seed;
    ASSERT_EQ(Difference(program, {.device = "sim", .seed = seed}, expected), "") << "seed " << seed;
  }
}

TANDEM_SUITE_ON_EACH_DEVICE(RandomProgramsTest);

TEST_P(RandomProgramsTest, EqualTheInterpretersResultUnderEachOption) {
  for (int seed = 1000; seed < 1300; ++seed) {
    const RandomProgram program = GenerateProgram(seed);
    const ExecutorOptions options = {.device = GetParam(),
                                     .threads = 1 + seed % 2,
                                     .seed = seed,
                                     .check_nan = seed % 5 == 0,
                                     .max_cached_plans = seed % 3 == 0 ? 1 : 16,
                                     .profile_stop = seed % 7 == 0 ? 2 : 0};
    ASSERT_EQ(Difference(program, options, Interpreted(program)), "") << "seed " << seed;
  }
}

}  // namespace
}  // namespace tandem::test
