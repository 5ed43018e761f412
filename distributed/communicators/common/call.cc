#include "distributed/communicators/common/call.h"

#include <algorithm>

#include "distributed/communicators/common/explain.h"
#include "distributed/communicators/common/reduce.h"

namespace tandem::communicators {
namespace {

constexpr const char* kKindNames[] = {"all_reduce", "all_gather", "reduce_scatter", "broadcast",
                                      "reduce",     "all_to_all", "barrier"};
constexpr const char* kReductionNames[] = {"sum", "max", "min", "product", "mean"};

// Far beyond any memory, and small enough that no size in bytes overflows.
constexpr int64_t kMaxCount = int64_t{1} << 48;

// The same in every process, which a library's seeded hash is not.
uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash + value + 1) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29);
}

uint64_t Mix(uint64_t hash, const TdmTransfer& transfer) { return Mix(Mix(hash, transfer.dtype), transfer.count); }

}  // namespace

Call::Call(const TdmCollective& collective, int rank, int world_size) : collective_(collective) {
  Require(kind() >= TDM_ALL_REDUCE && kind() <= TDM_EXCHANGE, "unknown kind of collective ", kind());
  int highest = -1;
  for (int member = 0; member < size(); ++member) {
    const int other = rank_of(member);
    Require(other >= 0 && other < world_size, "the group has rank ", other, ", but there are ", world_size, " ranks");
    Require(other > highest || std::count(collective.group, collective.group + member, other) == 0,
            "the group has rank ", other, " twice");
    highest = std::max(highest, other);
    if (other == rank) self_ = member;
    group_fingerprint_ = Mix(group_fingerprint_, other);
  }
  Require(self_ >= 0, "rank ", rank, " is not in the group; only its members may make the call");
  Require(!has_root() || (root() >= 0 && root() < size()), "the root ", root(), " is not in a group of ", size());
  Require(collective.transfer_count >= 0, "a call cannot have ", collective.transfer_count, " tensors");
  for (const TdmTransfer& transfer : transfers()) {
    Require(transfer.dtype >= TDM_BOOL && transfer.dtype <= TDM_F64, "unknown element type number ", transfer.dtype);
    Require(transfer.count >= 0 && transfer.count <= kMaxCount, "a tensor cannot have ", transfer.count, " elements");
    Require(kind() != TDM_EXCHANGE || (transfer.peer >= 0 && transfer.peer < size()), "the peer ", transfer.peer,
            " is not in a group of ", size());
    if (reduces()) RequireReducible(TypeOf(transfer), reduction());
  }
  Require(!reduces() || (reduction() >= TDM_SUM && reduction() <= TDM_MEAN), "unknown reduction ", reduction());
}

uint64_t Call::Fingerprint() const {
  uint64_t hash = Mix(Mix(Mix(group_fingerprint_, kind()), reduces() ? reduction() : 0), has_root() ? root() : 0);
  for (const TdmTransfer& transfer : transfers()) hash = Mix(hash, transfer);
  return hash;
}

uint64_t Call::Fingerprint(const TdmTransfer& message) const { return Mix(Mix(group_fingerprint_, kind()), message); }

std::string Call::Describe() const {
  std::string what = kKindNames[kind()];
  if (reduces()) what += Str(" (", kReductionNames[reduction()], ")");
  if (transfers().size() == 1) what += " of " + DescribeElements(transfers()[0]);
  if (transfers().size() > 1) what += Str(" of ", transfers().size(), " tensors");
  if (has_root()) what += Str(" with root ", root());
  std::string text = Describe(what);
  if (transfers().size() > 1) {
    for (const TdmTransfer& transfer : transfers()) text += "\n" + DescribeElements(transfer);
  }
  return text;
}

std::string Call::Describe(const std::string& what) const {
  std::string text = Str(what, ", among ", NameRanks({collective_.group, collective_.group + size()}));
  if (collective_.label != nullptr) text += Str(" (", collective_.label, ")");
  return text;
}

std::string DescribeElements(const TdmTransfer& transfer) {
  return Str(transfer.count, " ", TypeOf(transfer), transfer.count == 1 ? " element" : " elements");
}

std::string DescribeMessage(const Call& call, const TdmTransfer& message) {
  const bool sends = message.sends != 0;
  return Str(sends ? "send of " : "recv of ", DescribeElements(message), sends ? " to rank " : " from rank ",
             call.rank_of(message.peer));
}

const TdmTransfer* FindMessage(const Call& call, const TdmTransfer* start, int peer, bool sends) {
  const TdmTransfer* end = call.transfers().data() + call.transfers().size();
  for (const TdmTransfer* message = start; message != end; ++message) {
    if (message->peer == peer && (message->sends != 0) == sends) return message;
  }
  return nullptr;
}

void DeliverToSelf(const Call& call, const CopyFunction& copy) {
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
    copy(DestinationOf(*receive), SourceOf(*send), BytesOf(*send));
  }
}

void RunAlone(const Call& call, const CopyFunction& copy) {
  if (call.kind() == TDM_EXCHANGE) return DeliverToSelf(call, copy);
  for (const TdmTransfer& transfer : call.transfers()) {
    copy(DestinationOf(transfer), SourceOf(transfer), BytesOf(transfer));
  }
}

}  // namespace tandem::communicators
