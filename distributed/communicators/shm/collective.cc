#include "distributed/communicators/shm/collective.h"

#include <algorithm>

#include "distributed/communicators/common/reduce.h"
#include "distributed/communicators/common/window.h"

namespace tandem::communicators::shm {
namespace {

// Up to this many bytes read by each member, the second round of a shared-out reduction costs more than it saves.
// Between two members it saves nothing.
constexpr int64_t kMaxDirectBytes = 32 << 10;

class Collective final : Condition {
 public:
  Collective(const Call& call, Mailbox& mailbox, Waiter& waiter)
      : call_(call), mailbox_(mailbox), waiter_(waiter), fingerprint_(call.Fingerprint()) {}

  void Run() {
    const bool scatters = call_.kind() == TDM_REDUCE_SCATTER || call_.kind() == TDM_ALL_TO_ALL;
    const int sections = scatters ? call_.size() - 1 : 1;
    Window window(call_.transfers(), mailbox_.slot_bytes() / kCacheLine / sections * kCacheLine);
    if (!scatters && call_.transfers().size() == 1) max_chunk_bytes_ = BytesOf(call_.transfers()[0]);
    do {
      if (scatters) {
        Scatter(window);
      } else if (call_.kind() == TDM_ALL_GATHER) {
        AllGather(window);
      } else if (call_.kind() == TDM_BROADCAST) {
        Broadcast(window);
      } else if (call_.kind() == TDM_BARRIER) {
        Round([](char*) {}, [] {});
      } else if (call_.kind() == TDM_ALL_REDUCE && call_.size() > 2 &&
                 window.bytes() * call_.size() > kMaxDirectBytes) {
        ReduceInShares(window);
      } else {
        ReduceDirectly(window);
      }
    } while (window.Advance());
  }

 private:
  static constexpr int kOwnSlot = -1;

  // Each member that wants the result computes all of it.
  void ReduceDirectly(const Window& window) {
    const bool has_root = call_.kind() == TDM_REDUCE;
    const bool is_root = has_root && call_.root() == call_.self();
    Round(
        [&](char* slot) {
          if (!is_root) Stage(window, slot);
        },
        [&] {
          if (!has_root || is_root) window.ForEachPiece([&](const Piece& piece) { Reduce(piece, 0); });
        });
  }

  // Each member computes a share of the result, and a second round hands the shares to all.
  void ReduceInShares(const Window& window) {
    const auto start = [&](int member) { return RoundUpToLine(window.bytes() * member / call_.size()); };
    const int64_t begin = start(call_.self());
    const int64_t end = start(call_.self() + 1);
    Round([&](char* slot) { Stage(window, slot); },
          [&] { window.ForEachPiece(begin, end, [&](const Piece& piece) { Reduce(piece, 0); }); });
    Round(
        [&](char* slot) {
          window.ForEachPiece(
              begin, end, [&](const Piece& piece) { Copy(slot + piece.in_window, piece.destination(), piece.bytes); });
        },
        [&] {
          ForEachOther([&](int member) {
            window.ForEachPiece(start(member), start(member + 1),
                                [&](const Piece& piece) { Fetch(piece, 0, chunks_[member]); });
          });
        });
  }

  void AllGather(const Window& window) {
    Round([&](char* slot) { Stage(window, slot); },
          [&] {
            window.ForEachPiece([&](const Piece& piece) {
              Copy(piece.destination(call_.self()), piece.source(), piece.bytes);
              ForEachOther([&](int member) { Fetch(piece, member, chunks_[member]); });
            });
          });
  }

  void Broadcast(const Window& window) {
    const bool is_root = call_.root() == call_.self();
    Round(
        [&](char* slot) {
          if (is_root) Stage(window, slot);
        },
        [&] {
          window.ForEachPiece([&](const Piece& piece) {
            if (is_root) return Copy(piece.destination(), piece.source(), piece.bytes);
            Fetch(piece, 0, chunks_[call_.root()]);
          });
        });
  }

  // A chunk has a section for each member but its writer.
  static int64_t Section(const Window& window, int writer, int reader) {
    return (reader > writer ? reader - 1 : reader) * window.bytes();
  }

  void Scatter(const Window& window) {
    const int self = call_.self();
    Round(
        [&](char* slot) {
          ForEachOther([&](int member) { Stage(window, slot + Section(window, self, member), member); });
        },
        [&] {
          ForEachOther([&](int member) { chunks_[member] += Section(window, member, self); });
          window.ForEachPiece([&](const Piece& piece) {
            if (call_.kind() == TDM_REDUCE_SCATTER) return Reduce(piece, self);
            Copy(piece.destination(self), piece.source(self), piece.bytes);
            ForEachOther([&](int member) { Fetch(piece, member, chunks_[member]); });
          });
        });
  }

  static void Stage(const Window& window, char* chunk, int block = 0) {
    window.ForEachPiece([&](const Piece& piece) { Copy(chunk + piece.in_window, piece.source(block), piece.bytes); });
  }

  static void Fetch(const Piece& piece, int block, const char* chunk) {
    Copy(piece.destination(block), chunk + piece.in_window, piece.bytes);
  }

  // This member's addend is in `block` of its source, and the others' are in their chunks.
  void Reduce(const Piece& piece, int block) const {
    const char* inputs[kMaxRanks];
    ForEachOther([&](int member) { inputs[member] = chunks_[member] + piece.in_window; });
    inputs[call_.self()] = piece.source(block);
    const DType dtype = TypeOf(piece.transfer);
    ReduceElements(dtype, call_.reduction(), {inputs, size_t(call_.size())}, piece.destination(),
                   piece.bytes / SizeOf(dtype));
  }

  template <class Visitor>
  void ForEachOther(const Visitor& visit) const {
    for (int member = call_.size() - 1; member >= 0; --member) {
      if (member != call_.self()) visit(member);
    }
  }

  // `write` fills this member's chunk, and `read` finds the others' in `chunks_`. Its own, once posted, may
  // be traded away and overwritten.
  template <class Writer, class Reader>
  void Round(const Writer& write, const Reader& read) {
    awaited_member_ = kOwnSlot;
    waiter_.Await(*this, Waiter::kAnyRank);
    write(mailbox_.slot());
    Meet();
    read();
    if (call_.size() == 2) mailbox_.TradeSlots(call_.rank_of(1 - call_.self()));
    ForEachOther([&](int member) { mailbox_.Release(call_.rank_of(member)); });
  }

  void Meet() {
    chunks_[call_.self()] = nullptr;
    ForEachOther([&](int member) { mailbox_.Post(call_.rank_of(member), fingerprint_, max_chunk_bytes_); });
    mailbox_.NextSlot();
    ForEachOther([&](int member) {
      awaited_member_ = member;
      waiter_.Await(*this, call_.rank_of(member));
    });
  }

  const char* Peek(int member) const { return mailbox_.Peek(call_.rank_of(member), fingerprint_); }

  bool Holds() override {
    if (awaited_member_ == kOwnSlot) return mailbox_.IsSlotFree();
    chunks_[awaited_member_] = Peek(awaited_member_);
    return chunks_[awaited_member_] != nullptr;
  }
  RankSet Awaited() override {
    if (awaited_member_ == kOwnSlot) return mailbox_.SlotHolders();
    RankSet ranks;
    ForEachOther([&](int member) { ranks[call_.rank_of(member)] = Peek(member) == nullptr; });
    return ranks;
  }
  std::string Activity() const override { return call_.Describe(); }

  const Call& call_;
  Mailbox& mailbox_;
  Waiter& waiter_;
  uint64_t fingerprint_;
  int64_t max_chunk_bytes_ = kMaxSlotBytes;
  int awaited_member_ = kOwnSlot;
  const char* chunks_[kMaxRanks];
};

}  // namespace

void RunCollective(const Call& call, Mailbox& mailbox, Waiter& waiter) {
  if (call.size() == 1) return RunAlone(call);
  Collective(call, mailbox, waiter).Run();
}

}  // namespace tandem::communicators::shm
