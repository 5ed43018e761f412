// The memory that a job's ranks share: its layout, how they find it, and who is still there.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_SEGMENT_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_SEGMENT_H_

#include <atomic>
#include <bitset>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "distributed/communicators/common/explain.h"
#include "distributed/communicators/common/window.h"

namespace tandem::communicators::shm {

inline constexpr int kMaxRanks = 256;
inline constexpr int kSlotsPerRank = 2;
inline constexpr int64_t kMaxSlotBytes = 256 << 10;

using RankSet = std::bitset<kMaxRanks>;

// Everything below starts as zeros, and a page takes memory only once it is used.

// Announces a chunk. It holds all that a reader of a tiny chunk needs, as each line that changes cores costs as much as
// the rest of such a call.
struct alignas(kCacheLine) Notice {
  static constexpr int64_t kInline = -1;

  // Counts from 1.
  std::atomic<uint64_t> number;
  uint64_t fingerprint;
  // The link's `released`, as it was.
  uint64_t released;
  // The number of the slot that has the chunk, or kInline.
  int64_t slot;
  char inline_bytes[32];
};
static_assert(sizeof(Notice) == kCacheLine);

// What one rank tells one other; see Mailbox. Only the first writes it.
struct Link {
  Notice notices[kSlotsPerRank];
  std::atomic<uint64_t> released;
  std::atomic<uint64_t> requested;
  uint64_t request_fingerprint;
};

// What one rank shows all others; see Waiter.
struct alignas(2 * kCacheLine) Seat {
  // A futex, which others raise to wake the rank.
  std::atomic<uint32_t> bell;
  // While it may be asleep: the rank that should wake it, plus 1, or kMaxRanks + 1 for any. Otherwise 0.
  std::atomic<uint32_t> listening;
  std::atomic<Presence> presence;
  // The core that it last ran on, plus 1.
  std::atomic<int> core;
  // 0 unless it is in a long wait; then a number for that wait in the high half, and in the low half the value of
  // `bell` at which it last found nothing to do.
  std::atomic<uint64_t> stuck;
  std::atomic<uint64_t> awaited[kMaxRanks / 64];
  std::atomic<bool> activity_locked;
  char activity[32 << 10];
};

// The job's first failure.
struct alignas(2 * kCacheLine) Failure {
  std::atomic<bool> claimed;
  // Non-zero once `message` is written.
  std::atomic<int32_t> code;
  char message[128 << 10];
};

// Owns a file descriptor; a negative one is none.
class File {
 public:
  explicit File(int descriptor = -1) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();
  explicit operator bool() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// One rank's hold on the segment. The segment has no name, so it goes with its last holder, however that ends.
class Segment {
 public:
  // Waits for no other rank. The n-th Segment that a rank makes in a folder meets the n-th of the other ranks.
  Segment(const std::string& rendezvous, int rank, int world_size);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  int rank() const { return rank_; }
  int world_size() const { return world_size_; }

  // At most 32 MiB for all slots together.
  int64_t slot_bytes() const { return world_size_ <= kMaxRanks / 4 ? kMaxSlotBytes : kMaxSlotBytes / 4; }

  Failure& failure() const { return *failure_; }
  Seat& seat(int rank) const { return seats_[rank]; }
  Link& link(int from, int to) const { return links_[from * world_size_ + to]; }
  // There are kSlotsPerRank for each rank.
  char* slot(int64_t number) const { return slots_ + number * slot_bytes(); }

  // Takes a system call.
  Presence Probe(int rank) const;

 private:
  // False if this rank has already been through that roster.
  bool Join(const std::string& roster_path);
  // Makes a new segment if `file` is none.
  void Attach(File file);

  int rank_;
  int world_size_;
  File file_;
  std::shared_ptr<char> mapping_;
  Failure* failure_ = nullptr;
  Seat* seats_ = nullptr;
  Link* links_ = nullptr;
  char* slots_ = nullptr;
};

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_SEGMENT_H_
