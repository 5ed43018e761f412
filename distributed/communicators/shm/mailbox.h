// Passing chunks of bytes between ranks, without ever waiting.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_

#include <vector>

#include "distributed/communicators/shm/segment.h"
#include "distributed/communicators/shm/waiter.h"

namespace tandem::shm {

// A rank writes a chunk into one of its own slots, and posts it to any number of readers, who release it when they
// have read it. So memory grows with the ranks, not with their pairs or groups. Chunks between two ranks arrive in
// order, and each bears the fingerprint of its call: a reader in another call does not see it.
class Mailbox {
 public:
  Mailbox(const Segment& segment, const Waiter& waiter) : segment_(segment), waiter_(waiter) {
    for (std::vector<Reader>& readers : readers_) readers.reserve(segment.world_size());
  }

  // Whether the outgoing slot may be written.
  bool IsSlotFree() {
    std::vector<Reader>& readers = readers_[slot_];
    while (!readers.empty() && HasReleased(readers.back())) readers.pop_back();
    return readers.empty();
  }
  RankSet SlotHolders() const {
    RankSet holders;
    for (const Reader& reader : readers_[slot_]) holders[reader.rank] = !HasReleased(reader);
    return holders;
  }
  char* slot() const { return segment_.slot(segment_.rank(), slot_); }
  void Post(int reader, uint64_t fingerprint) {
    Link& link = To(reader);
    const uint64_t chunk = link.posted.load(std::memory_order_relaxed);
    link.fingerprints[chunk % kSlotsPerRank] = fingerprint;
    link.slots[chunk % kSlotsPerRank] = slot_;
    link.posted = chunk + 1;
    waiter_.Notify(reader);
    readers_[slot_].push_back({reader, chunk});
  }
  // Follows a chunk's last Post.
  void NextSlot() { slot_ = (slot_ + 1) % kSlotsPerRank; }

  // The oldest unreleased chunk from `writer`, or null if there is none with this fingerprint.
  const char* Peek(int writer, uint64_t fingerprint) const {
    const Link& link = From(writer);
    const uint64_t chunk = To(writer).released.load(std::memory_order_relaxed);
    if (link.posted == chunk || link.fingerprints[chunk % kSlotsPerRank] != fingerprint) return nullptr;
    return segment_.slot(writer, link.slots[chunk % kSlotsPerRank]);
  }
  void Release(int writer) {
    ++To(writer).released;
    waiter_.Notify(writer);
  }

  // A message from one rank to another is posted only on request, so that a slot never waits for an absent reader.
  // The next request follows the release of the message's last chunk.
  void Request(int writer, uint64_t fingerprint) {
    To(writer).request_fingerprint = fingerprint;
    ++To(writer).requested;
    waiter_.Notify(writer);
  }
  bool IsRequested(int reader, uint64_t fingerprint) const {
    return From(reader).requested != To(reader).served && From(reader).request_fingerprint == fingerprint;
  }
  void MarkServed(int reader) { ++To(reader).served; }

 private:
  struct Reader {
    int rank;
    uint64_t chunk;
  };

  Link& To(int rank) const { return segment_.link(segment_.rank(), rank); }
  const Link& From(int rank) const { return segment_.link(rank, segment_.rank()); }
  bool HasReleased(const Reader& reader) const { return From(reader.rank).released > reader.chunk; }

  const Segment& segment_;
  const Waiter& waiter_;
  uint8_t slot_ = 0;
  std::vector<Reader> readers_[kSlotsPerRank];
};

}  // namespace tandem::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_
