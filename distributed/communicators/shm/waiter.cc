#include "distributed/communicators/shm/waiter.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "distributed/communicators/shm/diagnosis.h"

namespace tandem::communicators::shm {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// About twice what it costs to sleep and be woken.
constexpr microseconds kSpinTime(50);

// Returns early if `word` is not `expected`, or is woken. `limit` is below a second.
void FutexWait(std::atomic<uint32_t>& word, uint32_t expected, std::chrono::nanoseconds limit) {
  const timespec relative{0, std::max<int64_t>(limit.count(), 0)};
  syscall(SYS_futex, &word, FUTEX_WAIT, expected, &relative, nullptr, 0);
}

// Marks a rank as one that must be woken, for as long as this lives.
class Listening {
 public:
  Listening(Seat& seat, int waker) : seat_(seat) { seat_.listening = waker + 1; }
  ~Listening() {
    // In this order, as a rank that looks stuck must hear of every change.
    seat_.stuck = 0;
    seat_.listening = 0;
  }

 private:
  Seat& seat_;
};

// -1 if all are there, or yet to come.
int FirstGone(const Segment& segment, const RankSet& ranks) {
  for (int rank = 0; rank < segment.world_size(); ++rank) {
    if (ranks[rank] && segment.Probe(rank) >= Presence::kClosed) return rank;
  }
  return -1;
}

}  // namespace

Waiter::Waiter(const Segment& segment, double timeout_seconds)
    : segment_(segment),
      timeout_seconds_(timeout_seconds),
      // A probe's cost grows with the ranks.
      probe_interval_(milliseconds(20 + segment.world_size())) {
  Require(timeout_seconds >= 0, "the timeout is a number of seconds, or 0 for no limit, not ", timeout_seconds);
}

void Waiter::Await(Condition& condition, int waker) {
  if (const int core = sched_getcpu() + 1; core != core_) segment_.seat(segment_.rank()).core = core_ = core;
  if (!condition.Holds() && !Spin(condition)) Sleep(condition, waker);
}

void Waiter::ThrowIfFailed() const {
  const Failure& failure = segment_.failure();
  if (const int32_t code = failure.code; code != 0) throw Error(static_cast<Code>(code), failure.message);
}

void Waiter::Ring(int rank) const {
  std::atomic<uint32_t>& bell = segment_.seat(rank).bell;
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

bool Waiter::SharesCore() const {
  for (int rank = 0; rank < segment_.world_size(); ++rank) {
    if (rank != segment_.rank() && segment_.seat(rank).core == core_) return true;
  }
  return false;
}

bool Waiter::Spin(Condition& condition) const {
  constexpr int kPollsPerClockReading = 64;
  for (Clock::time_point end;;) {
    for (int poll = 0; poll < kPollsPerClockReading; ++poll) {
#ifdef __x86_64__
      __builtin_ia32_pause();
#endif
      if (condition.Holds()) return true;
    }
    const Clock::time_point now = Clock::now();
    if (end == Clock::time_point()) end = SharesCore() ? now : now + kSpinTime;
    if (now >= end) return false;
  }
}

void Waiter::Sleep(Condition& condition, int waker) {
  const int self = segment_.rank();
  Seat& seat = segment_.seat(self);
  const Listening listening(seat, waker);
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_probe = start + probe_interval_;;) {
    const uint32_t bell = seat.bell;
    if (condition.Holds()) return;
    ThrowIfFailed();
    const Clock::time_point now = Clock::now();
    if (now < next_probe) {
      FutexWait(seat.bell, bell, next_probe - now);
      continue;
    }
    next_probe = now + probe_interval_;

    // A rank may do its part and leave at any moment, so its going counts only if the part is missing afterwards.
    const int gone = FirstGone(segment_, condition.Awaited());
    const RankSet awaited = condition.Awaited();
    if (condition.Holds()) return;
    ShowStuck(condition, awaited, bell);
    if (gone >= 0 && awaited[gone])
      FailJob(Code::kAborted, [&] { return ExplainLoss(StatesOfAll(segment_), self, gone); });
    if (IsDeadlocked(segment_))
      FailJob(Code::kInvalidArgument, [&] { return ExplainDeadlock(StatesOfAll(segment_), self); });
    if (timeout_seconds_ > 0 && std::chrono::duration<double>(now - start).count() >= timeout_seconds_) {
      FailJob(Code::kDeadlineExceeded, [&] { return ExplainTimeout(StatesOfAll(segment_), self, timeout_seconds_); });
    }
  }
}

void Waiter::ShowStuck(const Condition& condition, const RankSet& awaited, uint32_t bell) {
  Seat& seat = segment_.seat(segment_.rank());
  if (seat.stuck == 0) {
    const std::string activity = condition.Activity();
    if (seat.activity_locked.exchange(true)) return;
    std::snprintf(seat.activity, sizeof seat.activity, "%s", activity.c_str());
    seat.activity_locked = false;
    long_waits_ = std::max(long_waits_ + 1, 1U);
  }
  for (int word = 0; word < kMaxRanks / 64; ++word) {
    seat.awaited[word] = ((awaited >> (64 * word)) & RankSet(~uint64_t{0})).to_ullong();
  }
  seat.stuck = uint64_t{long_waits_} << 32 | bell;
}

void Waiter::FailJob(Code code, const std::function<std::string()>& explain) const {
  Failure& failure = segment_.failure();
  if (!failure.claimed.exchange(true)) {
    std::snprintf(failure.message, sizeof failure.message, "%s", explain().c_str());
    failure.code = static_cast<int32_t>(code);
    for (int rank = 0; rank < segment_.world_size(); ++rank) Ring(rank);
  }
  // The rank that is writing the message may itself die.
  const Clock::time_point end = Clock::now() + std::chrono::seconds(5);
  std::atomic<uint32_t>& bell = segment_.seat(segment_.rank()).bell;
  while (Clock::now() < end) {
    const uint32_t seen = bell;
    ThrowIfFailed();
    FutexWait(bell, seen, probe_interval_);
  }
  Fail(Code::kAborted, "communication failed, and the rank that noticed stopped before it could say why");
}

}  // namespace tandem::communicators::shm
