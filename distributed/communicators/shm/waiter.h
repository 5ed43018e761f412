// Waiting for other ranks, and finding out when that is in vain.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_WAITER_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_WAITER_H_

#include <chrono>
#include <functional>
#include <string>

#include "distributed/communicators/shm/segment.h"
#include "tandem/error.h"

namespace tandem::communicators::shm {

class Condition {
 public:
  virtual bool Holds() = 0;
  // The ranks whose part is missing. While the condition does not hold, only they can make it.
  virtual RankSet Awaited() = 0;
  // One line that says what this rank is in, then optionally a line for each tensor.
  virtual std::string Activity() const = 0;

 protected:
  ~Condition() = default;
};

// A wait spins briefly and then sleeps. Now and then a sleeper shows the others what it waits for, and looks for
// ranks that have gone and for cycles. Calls that do not match simply never complete, and so are reported as a cycle.
// The first failure is the whole job's: every rank throws it, from then on.
class Waiter {
 public:
  static constexpr int kAnyRank = kMaxRanks;

  // A `timeout_seconds` of 0 is no limit.
  Waiter(const Segment& segment, double timeout_seconds);

  // `waker` is the one rank that can make the condition hold, or kAnyRank.
  void Await(Condition& condition, int waker);

  // Follows each sequentially consistent store that `rank` may be waiting for.
  void Notify(int rank) const {
    const uint32_t listening = segment_.seat(rank).listening;
    if (listening == segment_.rank() + 1U || listening == kAnyRank + 1) Ring(rank);
  }

  void ThrowIfFailed() const;

 private:
  using Clock = std::chrono::steady_clock;

  void Ring(int rank) const;
  // If so, spinning would be in the way of the other rank.
  bool SharesCore() const;
  bool Spin(Condition& condition) const;
  void Sleep(Condition& condition, int waker);
  void ShowStuck(const Condition& condition, const RankSet& awaited, uint32_t bell);
  // `explain` is called on one rank of the job only.
  [[noreturn]] void FailJob(Code code, const std::function<std::string()>& explain) const;

  const Segment& segment_;
  double timeout_seconds_;
  Clock::duration probe_interval_;
  uint32_t long_waits_ = 0;
  int core_ = 0;
};

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_WAITER_H_
