// Collects the timed events of the runs inside the profile's window.
#ifndef CORE_EXECUTOR_PROFILER_H_
#define CORE_EXECUTOR_PROFILER_H_

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "tandem/attr.h"

namespace tandem::core {

class Profiler {
 public:
  explicit Profiler(const Attrs& options)
      : start_(options.get<int64_t>("profile_start", 0)),
        stop_(options.get<int64_t>("profile_stop", 0)),
        host_(options.get("profile_host", true)),
        device_(options.get("profile_device", true)) {}

  static int64_t Now() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

  // Only main programs count as steps.
  void BeginRun(bool is_step) {
    active_ = is_step && step_ >= start_ && step_ < stop_;
    if (is_step) ++step_;
  }
  bool active() const { return active_; }
  int64_t step() const { return step_ - 1; }

  void Add(bool on_host, const char* category, const std::string& name, const std::string& track,
           const std::string& detail, int64_t start, int64_t end) {
    if (!active_ || !(on_host ? host_ : device_)) return;
    events_.push_back(
        {{"name", name}, {"category", category}, {"track", track}, {"detail", detail}, {"start", start}, {"end", end}});
  }

  // Something that the executor's own thread has done since `start`.
  void AddOwn(const char* category, const std::string& detail, int64_t start) {
    Add(true, category, category, "executor", detail, start, Now());
  }

  std::vector<Attrs> Take() { return std::exchange(events_, {}); }

 private:
  int64_t start_;
  int64_t stop_;
  bool host_;
  bool device_;
  int64_t step_ = 0;
  bool active_ = false;
  std::vector<Attrs> events_;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_PROFILER_H_
