#include "distributed/communicators/mpi/lanes.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

namespace tandem::communicators::mpi {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// One for the fingerprints and one for the bytes.
constexpr int kTagsPerRank = 2;

// MPI works only while it is polled. A wait polls at full speed for about a network's round trip, and then ever less.
void Pause(Seconds waited) {
  constexpr Seconds kSpinTime(200e-6);
  constexpr Seconds kLongestSleep(1e-3);
  if (waited < kSpinTime) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min(waited / 32, kLongestSleep));
}

// For memory that MPI may yet read or write.
void KeepForEver(std::shared_ptr<void> memory) {
  static std::mutex mutex;
  static auto& kept = *new std::vector<std::shared_ptr<void>>;
  const std::lock_guard lock(mutex);
  kept.push_back(std::move(memory));
}

}  // namespace

struct Lanes::Lane {
  enum class Stage : uint8_t { kIdle, kUnposted, kAwaitsFingerprint, kMoving };
  struct Memory {
    uint64_t fingerprint = 0;
    std::vector<char> bytes;
  };

  Progress progress{};
  Stage stage = Stage::kIdle;
  int64_t bytes = 0;
  std::shared_ptr<Memory> memory = std::make_shared<Memory>();
  Request fingerprint_request;
  Request bytes_request;
};

Lanes::Lanes(const std::string& rendezvous, int rank, int world_size, double timeout_seconds)
    : rank_(rank),
      timeout_seconds_(timeout_seconds),
      roster_(rendezvous, rank),
      addresses_(world_size),
      lanes_(size_t{2} * world_size) {
  // This first notice has no address yet. It lets a rank that gives up say which ranks have not come.
  Show(Presence::kJoined, "");
  if (!AwaitStart(timeout_seconds)) throw roster_.ShareFailure(LateStart());
  addresses_[rank] = NewAddress(kTagsPerRank * world_size);
  Show(Presence::kJoined, "");
}

Error Lanes::LateStart() const {
  roster_.Refresh();
  std::vector<int> missing;
  for (int rank = 0; rank < std::ssize(addresses_); ++rank) {
    if (roster_.Read(rank).presence == Presence::kNotJoined) missing.push_back(rank);
  }
  const std::string cause =
      missing.empty() ? Str("all ", addresses_.size(),
                            " ranks have come, so see that MPI's launcher started no other process, and that the hosts "
                            "reach each other")
                      : Str(NameRanks(missing),
                            " did not come; under MPI, all processes must create their first executors together");
  return {Code::kDeadlineExceeded, Str("rank ", rank_, " waited ", timeout_seconds_, " s for MPI to start: ", cause)};
}

Lanes::~Lanes() {
  for (Lane* lane : busy_) {
    KeepForEver(lane->memory);
    lane->progress.fingerprint.reset();
  }
  try {
    Show(Presence::kClosed, "");
  } catch (const Error& error) {
    TANDEM_LOG(1, error.what());
  }
}

bool Lanes::is_idle(int peer, bool sends) const {
  const std::unique_ptr<Lane>& lane = lanes_[2 * peer + (sends ? 1 : 0)];
  return !lane || lane->stage == Lane::Stage::kIdle;
}

void Lanes::ThrowIfFailed() const {
  if (failure_) throw Error(*failure_);
}

char* Lanes::Begin(int peer, bool sends, uint64_t fingerprint, int64_t bytes) {
  std::unique_ptr<Lane>& lane = lanes_[2 * peer + (sends ? 1 : 0)];
  if (!lane) lane = std::make_unique<Lane>();
  if (std::ssize(lane->memory->bytes) < bytes) lane->memory->bytes.resize(bytes);
  lane->progress = {peer, sends, lane->progress.messages_done, fingerprint};
  lane->stage = Lane::Stage::kUnposted;
  lane->bytes = bytes;
  busy_.push_back(lane.get());
  return lane->memory->bytes.data();
}

bool Lanes::Locate(int peer) {
  if (addresses_[peer].process >= 0) return true;
  roster_.Refresh();
  const Address address = roster_.Read(peer).address;
  if (address.process < 0) return false;
  if (address.world != addresses_[rank_].world) {
    Fail(Code::kFailedPrecondition, "ranks ", rank_, " and ", peer,
         " are not in one MPI job; start them with mpirun, or with srun --mpi=pmix");
  }
  addresses_[peer] = address;
  return true;
}

bool Lanes::Advance(Lane& lane) {
  const auto [peer, sends, messages_done, fingerprint] = lane.progress;
  if (!Locate(peer)) return false;
  const int process = addresses_[peer].process;
  const int tag = addresses_[sends ? peer : rank_].first_tag + kTagsPerRank * (sends ? rank_ : peer);
  Lane::Memory& memory = *lane.memory;
  if (lane.stage == Lane::Stage::kUnposted && sends) {
    memory.fingerprint = fingerprint.value_or(0);
    lane.fingerprint_request.Send(&memory.fingerprint, sizeof memory.fingerprint, process, tag);
    lane.bytes_request.Send(memory.bytes.data(), lane.bytes, process, tag + 1);
    lane.stage = Lane::Stage::kMoving;
  } else if (lane.stage == Lane::Stage::kUnposted) {
    lane.fingerprint_request.Receive(&memory.fingerprint, sizeof memory.fingerprint, process, tag);
    lane.stage = Lane::Stage::kAwaitsFingerprint;
  }
  if (!lane.fingerprint_request.IsDone() || memory.fingerprint != fingerprint) return false;
  if (lane.stage == Lane::Stage::kAwaitsFingerprint) {
    lane.bytes_request.Receive(memory.bytes.data(), lane.bytes, process, tag + 1);
    lane.stage = Lane::Stage::kMoving;
  }
  if (!lane.bytes_request.IsDone()) return false;
  lane.progress = {peer, sends, messages_done + 1, std::nullopt};
  lane.stage = Lane::Stage::kIdle;
  return true;
}

void Lanes::AwaitAny(const std::function<std::string()>& activity) {
  try {
    Wait(activity);
  } catch (const Error& error) {
    failure_ = error;
    failure_ = roster_.ShareFailure(error);
    ThrowIfFailed();
  }
}

void Lanes::Wait(const std::function<std::string()>& activity) {
  // Later probes come at growing intervals, to spare the file system.
  constexpr Seconds kFirstProbe(0.05);
  constexpr Seconds kLongestInterval(1);
  const Clock::time_point start = Clock::now();
  bool is_shown = false;
  for (Seconds next_probe = kFirstProbe;;) {
    bool has_moved = false;
    for (Lane* lane : busy_) has_moved |= Advance(*lane);
    if (has_moved) break;
    const Seconds waited = Clock::now() - start;
    Pause(waited);
    if (waited < next_probe) continue;
    next_probe = waited + std::min(waited / 4, kLongestInterval);
    if (timeout_seconds_ > 0) next_probe = std::min(next_probe, Seconds(timeout_seconds_));
    if (!std::exchange(is_shown, true)) Show(Presence::kJoined, activity());
    ThrowIfInVain(waited.count());
  }
  std::erase_if(busy_, [](const Lane* lane) { return lane->stage == Lane::Stage::kIdle; });
  if (is_shown) Show(Presence::kJoined, "");
}

void Lanes::Show(Presence presence, std::string activity) const {
  Notice notice{presence, addresses_[rank_], {}, std::move(activity)};
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (lane) notice.progress.push_back(lane->progress);
  }
  roster_.Show(notice);
}

void Lanes::ThrowIfInVain(double waited_seconds) const {
  roster_.Refresh();
  std::vector<Notice> notices;
  notices.reserve(addresses_.size());
  for (int rank = 0; rank < std::ssize(addresses_); ++rank) notices.push_back(roster_.Read(rank));
  if (const std::optional<Error> failure = roster_.ReadFailure()) throw Error(*failure);
  if (const int gone = FindDeserter(notices, rank_); gone >= 0) {
    Fail(Code::kAborted, ExplainLoss(StatesOf(notices), rank_, gone));
  }
  if (IsDeadlocked(notices, rank_)) Fail(Code::kInvalidArgument, ExplainDeadlock(StatesOf(notices), rank_));
  if (timeout_seconds_ > 0 && waited_seconds >= timeout_seconds_) {
    Fail(Code::kDeadlineExceeded, ExplainTimeout(StatesOf(notices), rank_, timeout_seconds_));
  }
}

}  // namespace tandem::communicators::mpi
