// Copies between the host's pageable memory and the GPU, through a ring of pinned memory, so that they need not block.
#ifndef PLUGINS_DEVICES_CUDA_STAGING_H_
#define PLUGINS_DEVICES_CUDA_STAGING_H_

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "plugins/devices/cuda/runtime.h"

namespace tandem::cuda {

// The ring is allocated once, as pinning memory can wait behind a collective. A copy that finds it full waits for the
// oldest ones. Thread-safe.
class Staging {
 public:
  static constexpr size_t kRingBytes = 16 << 20;

  // Reads `source` before it returns.
  void Upload(cudaStream_t stream, char* destination, const char* source, size_t bytes) {
    const std::lock_guard lock(mutex_);
    while (IsAwaited(source, bytes)) RetireOldest();
    InPieces(stream, bytes, [&](size_t start, Piece& piece) {
      std::memcpy(piece.pinned, source + start, piece.bytes);
      TANDEM_CUDA(cudaMemcpyAsync, destination + start, piece.pinned, piece.bytes, cudaMemcpyHostToDevice, stream);
    });
  }

  // `destination` is written by the first Deliver after the stream has got here, or earlier.
  void Download(cudaStream_t stream, char* destination, const char* source, size_t bytes) {
    const std::lock_guard lock(mutex_);
    InPieces(stream, bytes, [&](size_t start, Piece& piece) {
      TANDEM_CUDA(cudaMemcpyAsync, piece.pinned, source + start, piece.bytes, cudaMemcpyDeviceToHost, stream);
      piece.destination = destination + start;
    });
  }

  // Completes the downloads that have arrived, on whatever stream: a wait for one stream may imply another's work.
  void Deliver() {
    const std::lock_guard lock(mutex_);
    // Newest first, so that whatever was ordered before a piece that has arrived is seen to have arrived too.
    for (auto piece = pieces_.rbegin(); piece != pieces_.rend(); ++piece) {
      piece->has_arrived = piece->has_arrived || HasHappened(piece->event.get());
    }
    for (Piece& piece : pieces_) {
      if (piece.has_arrived) Complete(piece);
    }
    while (!pieces_.empty() && pieces_.front().has_arrived) RetireOldest();
  }

  // After a fault of the GPU, when the destinations may go away although nothing has arrived.
  void Abandon() {
    const std::lock_guard lock(mutex_);
    for (Piece& piece : pieces_) piece.destination = nullptr;
  }

 private:
  struct Piece {
    char* pinned;
    size_t bytes;
    OwnedEvent event;
    // Of a download that is not complete.
    char* destination = nullptr;
    bool has_arrived = false;
  };
  static constexpr size_t kPieceBytes = kRingBytes / 4;
  static constexpr size_t kAlignment = 256;

  template <class Queue>
  void InPieces(cudaStream_t stream, size_t bytes, const Queue& queue) {
    for (size_t start = 0; start < bytes; start += kPieceBytes) {
      const size_t length = std::min(kPieceBytes, bytes - start);
      Piece piece{Reserve(length), length, TakeEvent()};
      queue(start, piece);
      TANDEM_CUDA(cudaEventRecord, piece.event.get(), stream);
      pieces_.push_back(std::move(piece));
    }
  }

  // Whether a download has yet to write some of these bytes.
  bool IsAwaited(const char* host, size_t bytes) const {
    return std::ranges::any_of(pieces_, [&](const Piece& piece) {
      return piece.destination != nullptr && std::less()(piece.destination, host + bytes) &&
             std::less()(host, piece.destination + piece.bytes);
    });
  }

  char* Reserve(size_t bytes) {
    for (; !pieces_.empty(); RetireOldest()) {
      const size_t oldest = pieces_.front().pinned - ring_.get();
      const size_t newest = pieces_.back().pinned - ring_.get();
      const size_t next = (newest + pieces_.back().bytes + kAlignment - 1) / kAlignment * kAlignment;
      const bool has_wrapped = newest < oldest;
      if (next + bytes <= (has_wrapped ? oldest : kRingBytes)) return ring_.get() + next;
      if (!has_wrapped && bytes <= oldest) break;
    }
    return ring_.get();
  }

  OwnedEvent TakeEvent() {
    if (idle_events_.empty()) return NewEvent();
    OwnedEvent event = std::move(idle_events_.back());
    idle_events_.pop_back();
    return event;
  }

  static void Complete(Piece& piece) {
    if (piece.destination != nullptr) std::memcpy(std::exchange(piece.destination, nullptr), piece.pinned, piece.bytes);
  }

  void RetireOldest() {
    Piece& piece = pieces_.front();
    if (!piece.has_arrived) TANDEM_CUDA(cudaEventSynchronize, piece.event.get());
    Complete(piece);
    idle_events_.push_back(std::move(piece.event));
    pieces_.pop_front();
  }

  std::mutex mutex_;
  PinnedBlock ring_ = NewPinnedBlock(kRingBytes);
  // In the order of issue, which is their order in the ring.
  std::deque<Piece> pieces_;
  std::vector<OwnedEvent> idle_events_;
};

}  // namespace tandem::cuda

#endif  // PLUGINS_DEVICES_CUDA_STAGING_H_
