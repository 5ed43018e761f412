#include "distributed/communicators/shm/exchange.h"

#include <algorithm>

namespace tandem::shm {
namespace {

// The first message from `start` on that has this peer and direction, or null.
const TdmTransfer* FindMessage(const Call& call, const TdmTransfer* start, int peer, bool sends) {
  const TdmTransfer* end = call.transfers().data() + call.transfers().size();
  for (const TdmTransfer* message = start; message != end; ++message) {
    if (message->peer == peer && (message->sends != 0) == sends) return message;
  }
  return nullptr;
}

void DeliverToSelf(const Call& call) {
  const TdmTransfer* send = call.transfers().data();
  const TdmTransfer* receive = send;
  for (;; ++send, ++receive) {
    send = FindMessage(call, send, call.self(), true);
    receive = FindMessage(call, receive, call.self(), false);
    if (send == nullptr && receive == nullptr) return;
    if (send == nullptr || receive == nullptr || send->dtype != receive->dtype || send->count != receive->count) {
      Fail(Code::kInvalidArgument, "rank ", call.rank_of(call.self()), " sends itself ",
           send != nullptr ? DescribeElements(*send) : "nothing", ", but expects ",
           receive != nullptr ? DescribeElements(*receive) : "nothing", "; one exchange must hold both sides");
    }
    Copy(DestinationOf(*receive), SourceOf(*send), BytesOf(*send));
  }
}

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
      const bool sends = lane.message->sends != 0;
      what += Str(what.empty() ? "" : " and ", sends ? "send of " : "recv of ", DescribeElements(*lane.message),
                  sends ? " to rank " : " from rank ", PeerOf(lane));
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

}  // namespace tandem::shm
