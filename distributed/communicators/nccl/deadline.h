// The limit on one wait for other ranks.
#ifndef DISTRIBUTED_COMMUNICATORS_NCCL_DEADLINE_H_
#define DISTRIBUTED_COMMUNICATORS_NCCL_DEADLINE_H_

#include <chrono>
#include <thread>

namespace tandem::communicators::nccl {

class Deadline {
 public:
  // From now. 0 is no limit.
  explicit Deadline(double seconds) : seconds_(seconds) {}

  bool has_passed() const { return seconds_ > 0 && elapsed() > seconds_; }

  // Between two polls. Most waits are over in microseconds, and the others must not take a core.
  void Pause() const {
    if (elapsed() < kEagerSeconds) return std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

 private:
  static constexpr double kEagerSeconds = 1e-3;

  double elapsed() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

  double seconds_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tandem::communicators::nccl

#endif  // DISTRIBUTED_COMMUNICATORS_NCCL_DEADLINE_H_
