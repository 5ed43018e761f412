// A checked call, and what the ranks must agree on about it.
#ifndef DISTRIBUTED_COMMUNICATORS_COMMON_CALL_H_
#define DISTRIBUTED_COMMUNICATORS_COMMON_CALL_H_

#include <cstring>
#include <functional>
#include <span>
#include <string>

#include "tandem/c/runtime.h"
#include "tandem/type.h"

namespace tandem::communicators {

class Call {
 public:
  // Throws InvalidArgument unless `rank` can make this call.
  Call(const TdmCollective& collective, int rank, int world_size);

  int kind() const { return collective_.kind; }
  int reduction() const { return collective_.reduction; }
  int root() const { return collective_.root; }
  std::span<const TdmTransfer> transfers() const { return {collective_.transfers, size_t(collective_.transfer_count)}; }

  // A member is a position in the group.
  int size() const { return collective_.group_size; }
  int self() const { return self_; }
  int rank_of(int member) const { return collective_.group[member]; }

  // Equal on ranks that agree: on the whole of a collective, or on one message of an exchange.
  uint64_t Fingerprint() const;
  uint64_t Fingerprint(const TdmTransfer& message) const;

  // One line that says what this rank is in, then optionally a line for each tensor: for a collective, and for an
  // exchange that is at `what`.
  std::string Describe() const;
  std::string Describe(const std::string& what) const;

 private:
  bool reduces() const { return kind() == TDM_ALL_REDUCE || kind() == TDM_REDUCE_SCATTER || kind() == TDM_REDUCE; }
  bool has_root() const { return kind() == TDM_BROADCAST || kind() == TDM_REDUCE; }

  const TdmCollective& collective_;
  int self_ = -1;
  uint64_t group_fingerprint_ = 0;
};

inline DType TypeOf(const TdmTransfer& transfer) { return static_cast<DType>(transfer.dtype); }
inline int64_t BytesOf(const TdmTransfer& transfer) { return transfer.count * SizeOf(TypeOf(transfer)); }
inline const char* SourceOf(const TdmTransfer& transfer) { return static_cast<const char*>(transfer.source); }
inline char* DestinationOf(const TdmTransfer& transfer) { return static_cast<char*>(transfer.destination); }
// "4 f32 elements".
std::string DescribeElements(const TdmTransfer& transfer);

// "send of 4 f32 elements to rank 1".
std::string DescribeMessage(const Call& call, const TdmTransfer& message);

// The first message of an exchange from `start` on that has this peer and direction, or null.
const TdmTransfer* FindMessage(const Call& call, const TdmTransfer* start, int peer, bool sends);

// The two are equal or disjoint, and may be null if `bytes` is 0.
inline void Copy(char* to, const char* from, int64_t bytes) {
  if (bytes > 0 && to != from) std::memcpy(to, from, bytes);
}

using CopyFunction = std::function<void(char* to, const char* from, int64_t bytes)>;

// Does the part of an exchange that stays on this rank.
void DeliverToSelf(const Call& call, const CopyFunction& copy = Copy);
// Does a call whose group has one member.
void RunAlone(const Call& call, const CopyFunction& copy = Copy);

}  // namespace tandem::communicators

#endif  // DISTRIBUTED_COMMUNICATORS_COMMON_CALL_H_
