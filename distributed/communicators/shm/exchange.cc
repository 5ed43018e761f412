#include "distributed/communicators/shm/exchange.h"

#include <algorithm>

namespace tandem::communicators::shm {
namespace {

class Exchange final : Condition {
 public:
  Exchange(const Call& call, Mailbox& mailbox) : call_(call), mailbox_(mailbox) {}

  void Run(Waiter& waiter) {
    RankSet opened[2];
    for (const TdmTransfer& message : call_.transfers()) {
      RankSet& peers = opened[message.sends != 0 ? 1 : 0];
      if (message.peer == call_.self() || peers[message.peer]) continue;
      peers[message.peer] = true;
      lanes_[lane_count_++] = Begin(message);
    }
    while (lane_count_ > 0) waiter.Await(*this, Waiter::kAnyRank);
  }

 private:
  // The message that is under way with one peer in one direction.
  struct Lane {
    const TdmTransfer* message;
    uint64_t fingerprint;
    int64_t bytes_done;
  };

  int PeerOf(const Lane& lane) const { return call_.rank_of(lane.message->peer); }

  Lane Begin(const TdmTransfer& message) {
    const Lane lane{&message, call_.Fingerprint(message), 0};
    if (message.sends == 0) mailbox_.Request(PeerOf(lane), lane.fingerprint);
    return lane;
  }

  // False if the peer is not ready. An empty message is one empty chunk.
  bool MoveChunk(Lane& lane) {
    const TdmTransfer& message = *lane.message;
    const int peer = PeerOf(lane);
    const int64_t bytes = std::min(mailbox_.slot_bytes(), BytesOf(message) - lane.bytes_done);
    if (message.sends != 0) {
      if (!mailbox_.IsRequested(peer, lane.fingerprint) || !mailbox_.IsSlotFree()) return false;
      Copy(mailbox_.slot(), SourceOf(message) + lane.bytes_done, bytes);
      mailbox_.Post(peer, lane.fingerprint, bytes);
      mailbox_.NextSlot();
    } else {
      const char* chunk = mailbox_.Peek(peer, lane.fingerprint);
      if (chunk == nullptr) return false;
      Copy(DestinationOf(message) + lane.bytes_done, chunk, bytes);
      mailbox_.Release(peer);
    }
    lane.bytes_done += bytes;
    return true;
  }

  // Moves what can be moved, and says whether anything was.
  bool Holds() override {
    bool moved = false;
    for (int i = lane_count_ - 1; i >= 0; --i) {
      Lane& lane = lanes_[i];
      if (!MoveChunk(lane)) continue;
      moved = true;
      if (lane.bytes_done < BytesOf(*lane.message)) continue;
      const bool sends = lane.message->sends != 0;
      if (sends) mailbox_.MarkServed(PeerOf(lane));
      const TdmTransfer* next = FindMessage(call_, lane.message + 1, lane.message->peer, sends);
      lane = next != nullptr ? Begin(*next) : lanes_[--lane_count_];
    }
    return moved;
  }

  RankSet Awaited() override {
    RankSet ranks;
    for (const Lane& lane : std::span(lanes_, lane_count_)) {
      ranks[PeerOf(lane)] = true;
      if (lane.message->sends != 0) ranks |= mailbox_.SlotHolders();
    }
    return ranks;
  }

  std::string Activity() const override {
    std::string what;
    for (const Lane& lane : std::span(lanes_, lane_count_)) {
      what += Str(what.empty() ? "" : " and ", DescribeMessage(call_, *lane.message));
    }
    return call_.Describe(what);
  }

  const Call& call_;
  Mailbox& mailbox_;
  Lane lanes_[2 * kMaxRanks];
  int lane_count_ = 0;
};

}  // namespace

void RunExchange(const Call& call, Mailbox& mailbox, Waiter& waiter) {
  DeliverToSelf(call);
  Exchange(call, mailbox).Run(waiter);
}

}  // namespace tandem::communicators::shm
