// Passing chunks of bytes between ranks, without ever waiting.
#ifndef DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_
#define DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_

#include <cstring>
#include <vector>

#include "distributed/communicators/shm/segment.h"
#include "distributed/communicators/shm/waiter.h"

namespace tandem::communicators::shm {

// A rank writes a chunk into one of its own slots, and posts it to any number of readers, who release it when they
// have read it. So memory grows with the ranks, not with their pairs or groups. Chunks between two ranks arrive in
// order, and each bears the fingerprint of its call: a reader in another call does not see it.
class Mailbox {
 public:
  Mailbox(const Segment& segment, const Waiter& waiter)
      : segment_(segment), waiter_(waiter), peers_(segment.world_size()) {
    for (std::vector<Reader>& readers : readers_) readers.reserve(segment.world_size());
    for (int i = 0; i < kSlotsPerRank; ++i) owned_[i] = segment.rank() * kSlotsPerRank + i;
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
  int64_t slot_bytes() const { return segment_.slot_bytes(); }
  char* slot() const { return segment_.slot(owned_[slot_]); }
  // The chunk lies within the first `bytes` of the slot.
  void Post(int reader, uint64_t fingerprint, int64_t bytes) {
    const uint64_t number = ++peers_[reader].posted;
    Notice& notice = To(reader).notices[number % kSlotsPerRank];
    const bool is_inline = bytes <= std::ssize(notice.inline_bytes);
    if (is_inline) std::memcpy(notice.inline_bytes, slot(), sizeof notice.inline_bytes);
    notice.slot = is_inline ? Notice::kInline : owned_[slot_];
    notice.fingerprint = fingerprint;
    notice.released = peers_[reader].read;
    notice.number = number;
    waiter_.Notify(reader);
    readers_[slot_].push_back({reader, number});
  }
  // Follows a chunk's last Post.
  void NextSlot() { slot_ = (slot_ + 1) % kSlotsPerRank; }

  // The oldest unreleased chunk from `writer`, or null if there is none with this fingerprint.
  const char* Peek(int writer, uint64_t fingerprint) {
    Peer& peer = peers_[writer];
    const Notice& notice = OldestNotice(writer);
    if (notice.number != peer.read + 1 || notice.fingerprint != fingerprint) return nullptr;
    peer.known_released = notice.released;
    return notice.slot == Notice::kInline ? notice.inline_bytes : segment_.slot(notice.slot);
  }
  // For two ranks that have posted chunks of one size to each other alone. Each calls it between reading and Release,
  // and keeps the slot that it read as its outgoing one. That slot's lines are in its cache, and those of the slot that
  // it wrote are now in the other's, from where they would have to be taken back one by one.
  void TradeSlots(int partner) {
    const int64_t theirs = OldestNotice(partner).slot;
    if (theirs == Notice::kInline) return;
    slot_ = (slot_ + kSlotsPerRank - 1) % kSlotsPerRank;
    owned_[slot_] = theirs;
    readers_[slot_].clear();
  }
  void Release(int writer) {
    To(writer).released = ++peers_[writer].read;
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
    return From(reader).requested != peers_[reader].served && From(reader).request_fingerprint == fingerprint;
  }
  void MarkServed(int reader) { ++peers_[reader].served; }

 private:
  struct Reader {
    int rank;
    uint64_t chunk;
  };
  // Counts of chunks, and of messages for `served`.
  struct Peer {
    uint64_t posted = 0;
    uint64_t known_released = 0;
    uint64_t read = 0;
    uint64_t served = 0;
  };

  Link& To(int rank) const { return segment_.link(segment_.rank(), rank); }
  const Link& From(int rank) const { return segment_.link(rank, segment_.rank()); }
  const Notice& OldestNotice(int writer) const {
    return From(writer).notices[(peers_[writer].read + 1) % kSlotsPerRank];
  }
  bool HasReleased(const Reader& reader) const {
    return peers_[reader.rank].known_released >= reader.chunk || From(reader.rank).released >= reader.chunk;
  }

  const Segment& segment_;
  const Waiter& waiter_;
  std::vector<Peer> peers_;
  // The numbers of this rank's slots, and which of them is the outgoing one.
  int64_t owned_[kSlotsPerRank];
  int slot_ = 0;
  std::vector<Reader> readers_[kSlotsPerRank];
};

}  // namespace tandem::communicators::shm

#endif  // DISTRIBUTED_COMMUNICATORS_SHM_MAILBOX_H_
