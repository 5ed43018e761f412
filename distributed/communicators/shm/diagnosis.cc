#include "distributed/communicators/shm/diagnosis.h"

#include <algorithm>
#include <bit>

#include "tandem/error.h"

namespace tandem::communicators::shm {
namespace {

std::vector<int> AwaitedBy(const Seat& seat) {
  std::vector<int> ranks;
  for (int word = 0; word < kMaxRanks / 64; ++word) {
    for (uint64_t bits = seat.awaited[word]; bits != 0; bits &= bits - 1) {
      ranks.push_back(64 * word + std::countr_zero(bits));
    }
  }
  return ranks;
}

// Empty unless the rank is in a long wait.
std::string ActivityOf(Seat& seat) {
  if (seat.stuck == 0 || seat.activity_locked.exchange(true)) return "";
  std::string activity = seat.activity;
  seat.activity_locked = false;
  return activity;
}

}  // namespace

bool IsDeadlocked(const Segment& segment) {
  std::vector<int> ranks = {segment.rank()};
  std::vector<uint64_t> waits;
  RankSet reached;
  reached[segment.rank()] = true;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Seat& seat = segment.seat(ranks[i]);
    waits.push_back(seat.stuck);
    if (waits.back() == 0) return false;
    for (const int rank : AwaitedBy(seat)) {
      if (!reached[rank]) ranks.push_back(rank);
      reached[rank] = true;
    }
  }
  // If none has moved or been rung since, there was a moment at which all were stuck with nothing on its way.
  for (size_t i = 0; i < ranks.size(); ++i) {
    const Seat& seat = segment.seat(ranks[i]);
    if (seat.bell != static_cast<uint32_t>(waits[i]) || seat.stuck != waits[i]) return false;
  }
  // A rank that died in a wait still looks stuck.
  return std::all_of(ranks.begin(), ranks.end(), [&](int rank) { return segment.Probe(rank) == Presence::kJoined; });
}

std::vector<RankState> StatesOfAll(const Segment& segment) {
  std::vector<RankState> states;
  states.reserve(segment.world_size());
  for (int rank = 0; rank < segment.world_size(); ++rank) {
    Seat& seat = segment.seat(rank);
    states.push_back({segment.Probe(rank), AwaitedBy(seat), ActivityOf(seat), seat.listening != 0});
  }
  return states;
}

}  // namespace tandem::communicators::shm
