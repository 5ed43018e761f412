#include "check/worker/save_schedule.h"

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "tandem/ops/communication.h"

namespace tandem::harness {
namespace {

std::atomic<bool> was_terminated;

}  // namespace

SaveSchedule::SaveSchedule(const Job& job, const Executor& executor, const JobFiles& files, int rank)
    : job_(job), executor_(executor), stop_file_(files.stop()) {
  if (!job_.saves_midway) return;
  struct sigaction action{};
  action.sa_handler = [](int) { was_terminated = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, &earlier_action_);
  if (job_.world_size == 1) return;
  agreement_.set("rank", rank);
  agreement_.set("world_size", job_.world_size);
  // A main program would count as a step of the profile.
  const Program program = agreement_.startup();
  program.Output("all", AllReduce(program.Input("own", {DType::kI64, {3}}), "max"));
}

SaveSchedule::~SaveSchedule() {
  if (job_.saves_midway) sigaction(SIGTERM, &earlier_action_, nullptr);
}

SaveSchedule::Decision SaveSchedule::After(int64_t steps_taken) {
  constexpr double kSecondsBetweenMeetings = 0.1;
  if (steps_taken == job_.request.steps) return job_.keeps_variables ? Decision::kSave : Decision::kGoOn;
  if (!job_.saves_midway) return Decision::kGoOn;
  bool saves = job_.save_every_steps > 0 && steps_taken % job_.save_every_steps == 0;
  if (steps_taken == next_meeting_) {
    const double step_seconds = (Now() - last_meeting_time_) / static_cast<double>(steps_taken - last_meeting_);
    const auto steps_to_next = static_cast<int64_t>(std::clamp(kSecondsBetweenMeetings / step_seconds, 1.0, 1e4));
    const bool stops = was_terminated || std::filesystem::exists(stop_file_);
    const bool is_due = job_.save_every_seconds > 0 && Now() - last_save_time_ >= job_.save_every_seconds;
    const std::vector<int64_t> agreed = Greatest({stops ? 1 : 0, is_due ? 1 : 0, -steps_to_next});
    if (agreed[0] != 0) return Decision::kSaveAndStop;
    saves |= agreed[1] != 0;
    next_meeting_ = steps_taken - agreed[2];
    last_meeting_ = steps_taken;
    last_meeting_time_ = Now();
  }
  if (saves) last_save_time_ = Now();
  return saves ? Decision::kSave : Decision::kGoOn;
}

std::vector<int64_t> SaveSchedule::Greatest(const std::vector<int64_t>& own) const {
  if (job_.world_size == 1) return own;
  const auto all =
      executor_.Run(agreement_.startup(), {{"own", Tensor::Of({std::ssize(own)}, own)}}).get<Tensor>("all");
  return {all.data<int64_t>(), all.data<int64_t>() + own.size()};
}

}  // namespace tandem::harness
