// Cuts a call's tensors into rounds of a bounded size.
#ifndef DISTRIBUTED_COMMUNICATORS_COMMON_WINDOW_H_
#define DISTRIBUTED_COMMUNICATORS_COMMON_WINDOW_H_

#include <algorithm>
#include <span>

#include "distributed/communicators/common/call.h"

namespace tandem::communicators {

inline constexpr int64_t kCacheLine = 64;

inline int64_t RoundUpToLine(int64_t bytes) { return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine; }

// The part of one tensor that lies in a window.
struct Piece {
  const TdmTransfer& transfer;
  int64_t in_tensor;
  int64_t in_window;
  int64_t bytes;

  // Where a buffer holds a tensor for each member, `block` says whose.
  const char* source(int block = 0) const { return SourceOf(transfer) + block * BytesOf(transfer) + in_tensor; }
  char* destination(int block = 0) const { return DestinationOf(transfer) + block * BytesOf(transfer) + in_tensor; }
};

// Slides over a call's tensors as if they lay end to end, each on a fresh cache line. So small tensors share a round,
// and large ones take several, with no buffer to gather them in.
class Window {
 public:
  Window(std::span<const TdmTransfer> transfers, int64_t capacity) : transfers_(transfers), capacity_(capacity) {
    for (const TdmTransfer& transfer : transfers) remaining_ += RoundUpToLine(BytesOf(transfer));
  }

  int64_t bytes() const { return std::min(capacity_, remaining_); }

  // False at the end.
  bool Advance() {
    remaining_ -= capacity_;
    skipped_ += capacity_;
    while (remaining_ > 0 && skipped_ >= BytesOf(transfers_.front())) {
      skipped_ -= RoundUpToLine(BytesOf(transfers_.front()));
      transfers_ = transfers_.subspan(1);
    }
    return remaining_ > 0;
  }

  // `begin` and `end` are positions in the window, at cache lines.
  template <class Visitor>
  void ForEachPiece(int64_t begin, int64_t end, const Visitor& visit) const {
    int64_t start = -skipped_;
    for (const TdmTransfer& transfer : transfers_) {
      if (start >= end) return;
      const int64_t first = std::max(start, begin);
      const int64_t last = std::min(start + BytesOf(transfer), end);
      if (first < last) visit(Piece{transfer, first - start, first, last - first});
      start += RoundUpToLine(BytesOf(transfer));
    }
  }
  template <class Visitor>
  void ForEachPiece(const Visitor& visit) const {
    ForEachPiece(0, bytes(), visit);
  }

 private:
  std::span<const TdmTransfer> transfers_;
  int64_t capacity_;
  int64_t remaining_ = 0;
  // The bytes of the first of `transfers_` that lie before the window.
  int64_t skipped_ = 0;
};

}  // namespace tandem::communicators

#endif  // DISTRIBUTED_COMMUNICATORS_COMMON_WINDOW_H_
