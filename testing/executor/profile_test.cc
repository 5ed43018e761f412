// The events that the profiler records.
#include <map>
#include <set>

#include "testing/executor/executor_fixture.h"

namespace tandem::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

TANDEM_SUITE_ON_EACH_DEVICE(ProfileTest);

// Runs the startup program and then `steps` steps, and takes the profile.
std::vector<Attrs> Profile(const Executor& executor, int steps) {
  const Module module = ParseModule(R"(
    variable "w" : f32[2]
    startup {
      %w = fill_constant() {shape = [2], dtype = "f32", value = 1.0}
      assign "w" %w
    }
    main {
      %x = input "x" : f32[2]
      %w = read "w"
      %a = add(%x, %w) {loc = "model.py:10"}
      %b = probe.copy(%a) {stream = 1, sleep_ms = 1}
      %c = all_reduce(%b) {stream = 2}
      %y = neg(%c) {device = "cpu"}
      output "y" %y
    })");
  executor.Run(module.startup());
  for (int step = 0; step < steps; ++step) executor.Run(module.main(), {{"x", Floats({1, 2})}});
  return executor.TakeProfile();
}

// In the order in which they started.
std::vector<Attrs> Of(const std::vector<Attrs>& events, const std::set<std::string>& categories) {
  std::multimap<int64_t, Attrs> by_start;
  for (const Attrs& event : events) {
    if (categories.contains(event.get<std::string>("category"))) by_start.emplace(event.get<int64_t>("start"), event);
  }
  std::vector<Attrs> chosen;
  for (const auto& [start, event] : by_start) chosen.push_back(event);
  return chosen;
}

std::vector<std::string> Field(const std::vector<Attrs>& events, const char* name) {
  std::vector<std::string> values;
  for (const Attrs& event : events) values.push_back(event.get<std::string>(name));
  return values;
}

TEST_P(ProfileTest, IsOffByDefault) { EXPECT_THAT(Profile(executor_, 2), IsEmpty()); }

TEST_P(ProfileTest, RecordsOnlyTheWindowAndHandsEachEventOverOnce) {
  executor_ = NewExecutor({.profile_start = 1, .profile_stop = 3});
  const std::vector<Attrs> events = Profile(executor_, 5);
  EXPECT_THAT(Of(events, {"step"}), SizeIs(2));
  EXPECT_THAT(Field(Of(events, {"kernel"}), "name"),
              ElementsAre("add", "probe.copy", "neg", "add", "probe.copy", "neg"));
  EXPECT_THAT(Of(events, {"planning"}), IsEmpty());
  EXPECT_THAT(executor_.TakeProfile(), IsEmpty());
}

TEST_P(ProfileTest, TheFirstStepShowsEveryCategoryWithinTheStep) {
  const std::vector<Attrs> events = Profile(NewExecutor({.profile_stop = 1}), 2);
  EXPECT_THAT(Of(events, {"planning"}), Not(IsEmpty()));
  EXPECT_THAT(Of(events, {"allocation"}), Not(IsEmpty()));
  EXPECT_THAT(Of(events, {"copy"}), SizeIs(on_accelerator() ? 2 : 0));
  EXPECT_THAT(Field(Of(events, {"communication"}), "name"), ElementsAre("all_reduce"));
  const std::vector<Attrs> steps = Of(events, {"step"});
  ASSERT_THAT(steps, SizeIs(1));
  for (const Attrs& event : events) {
    EXPECT_LE(steps[0].get<int64_t>("start"), event.get<int64_t>("start"));
    EXPECT_LE(event.get<int64_t>("start"), event.get<int64_t>("end"));
    EXPECT_LE(event.get<int64_t>("end"), steps[0].get<int64_t>("end"));
  }
}

TEST_P(ProfileTest, OpsAreTimedWhereTheyRunOnATrackForEachStream) {
  const std::vector<Attrs> ops = Of(Profile(NewExecutor({.profile_stop = 1}), 1), {"kernel", "communication"});
  ASSERT_THAT(Field(ops, "name"), ElementsAre("add", "probe.copy", "all_reduce", "neg"));
  for (size_t i = 1; i < ops.size(); ++i) EXPECT_LE(ops[i - 1].get<int64_t>("end"), ops[i].get<int64_t>("start"));
  const std::vector<std::string> tracks = Field(ops, "track");
  EXPECT_THAT(std::set(tracks.begin(), tracks.end()), SizeIs(on_accelerator() ? 4 : 3));
  EXPECT_THAT(ops[0].get<std::string>("detail"), ::testing::HasSubstr("model.py:10"));
}

TEST_P(ProfileTest, HostEventsLeaveOutTheDevices) {
  const std::vector<Attrs> events = Profile(NewExecutor({.profile_stop = 1, .profile_device = false}), 1);
  EXPECT_THAT(Of(events, {"kernel", "communication", "copy"}), SizeIs(on_accelerator() ? 1 : 4));
  EXPECT_THAT(Of(events, {"planning"}), Not(IsEmpty()));
}

TEST_P(ProfileTest, DeviceEventsLeaveOutTheHosts) {
  const std::vector<Attrs> events = Profile(NewExecutor({.profile_stop = 1, .profile_host = false}), 1);
  EXPECT_THAT(Of(events, {"kernel", "communication", "copy"}), SizeIs(on_accelerator() ? 5 : 0));
  EXPECT_THAT(Of(events, {"planning", "allocation"}), IsEmpty());
}

// The times of the ops that did not run would be those of the step before.
TEST_P(ProfileTest, AFailedStepShowsNoOps) {
  executor_ = NewExecutor({.profile_stop = 2});
  const Module module = ParseMain(R"(
    %x = input "x" : f32[1]
    %a = probe.check(%x) {stream = 1}
    %y = neg(%a)
    output "y" %y)");
  Y(module, {{"x", Floats({1})}});
  EXPECT_THAT(Field(Of(executor_.TakeProfile(), {"kernel"}), "name"), ::testing::Contains("neg"));
  EXPECT_THAT([&] { Y(module, {{"x", Floats({-1})}}); }, FailsWith(Code::kInvalidArgument));
  EXPECT_THAT(Of(executor_.TakeProfile(), {"kernel"}), IsEmpty());
}

}  // namespace
}  // namespace tandem::test
