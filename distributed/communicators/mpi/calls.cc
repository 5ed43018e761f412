#include "distributed/communicators/mpi/calls.h"

#include "distributed/communicators/common/reduce.h"
#include "distributed/communicators/common/window.h"

namespace tandem::communicators::mpi {
namespace {

// About what a rank sends in one round, to all members together.
constexpr int64_t kRoundBytes = 8 << 20;
// Up to this many bytes sent by each member, the second round of a shared-out reduction costs more than it saves.
constexpr int64_t kMaxDirectBytes = 64 << 10;

// Positions in a window.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

class Collective {
 public:
  Collective(const Call& call, Lanes& lanes)
      : call_(call),
        lanes_(lanes),
        window_(call.transfers(), Capacity(call)),
        fingerprint_(call.Fingerprint()),
        received_(call.size()),
        addends_(call.size()) {}

  void Run() {
    do {
      const bool is_large = window_.bytes() * call_.size() > kMaxDirectBytes;
      if (SharesOut(call_) && is_large) {
        ReduceInShares();
      } else {
        SendWholeWindows();
      }
    } while (window_.Advance());
  }

 private:
  static bool SharesOut(const Call& call) { return call.kind() == TDM_ALL_REDUCE && call.size() > 2; }
  static int64_t Capacity(const Call& call) {
    return SharesOut(call) ? kRoundBytes : RoundUpToLine(kRoundBytes / call.size());
  }

  void SendWholeWindows() {
    const int kind = call_.kind();
    const int self = call_.self();
    const bool scatters = kind == TDM_REDUCE_SCATTER || kind == TDM_ALL_TO_ALL;
    const Range whole{0, window_.bytes()};
    const auto range = [&](int from, int to) {
      const bool is_needless =
          (kind == TDM_BROADCAST && from != call_.root()) || (kind == TDM_REDUCE && to != call_.root());
      return is_needless ? Range() : whole;
    };
    Round(range, [&](const Piece& piece, int to) { return piece.source(scatters ? to : 0); });
    window_.ForEachPiece([&](const Piece& piece) {
      const auto from = [&](int member) {
        return member == self ? piece.source(scatters ? self : 0) : received_[member] + piece.in_window;
      };
      if (kind == TDM_BROADCAST) {
        Copy(piece.destination(), from(call_.root()), piece.bytes);
      } else if (kind == TDM_ALL_GATHER || kind == TDM_ALL_TO_ALL) {
        // Its own part first, as the source may be where another's goes.
        Copy(piece.destination(self), from(self), piece.bytes);
        ForEachOther([&](int member) { Copy(piece.destination(member), from(member), piece.bytes); });
      } else if (kind != TDM_REDUCE || call_.root() == self) {
        Reduce(piece, from(self), piece.in_window);
      }
    });
  }

  // Each member computes a share of the result, and a second round hands the shares to all.
  void ReduceInShares() {
    const auto start = [&](int member) { return RoundUpToLine(window_.bytes() * member / call_.size()); };
    const auto share = [&](int member) { return Range{start(member), start(member + 1)}; };
    const Range own = share(call_.self());
    Round([&](int, int to) { return share(to); }, [](const Piece& piece, int) { return piece.source(); });
    window_.ForEachPiece(own.begin, own.end,
                         [&](const Piece& piece) { Reduce(piece, piece.source(), piece.in_window - own.begin); });
    Round([&](int from, int) { return share(from); }, [](const Piece& piece, int) { return piece.destination(); });
    ForEachOther([&](int member) {
      window_.ForEachPiece(start(member), start(member + 1), [&](const Piece& piece) {
        Copy(piece.destination(), received_[member] + piece.in_window - start(member), piece.bytes);
      });
    });
  }

  // Every member sends every other `range(from, to)` of the window, which may be empty, and finds the others' in
  // `received_`. `origin(piece, to)` is where this member has a piece.
  void Round(const std::function<Range(int from, int to)>& range,
             const std::function<const char*(const Piece& piece, int to)>& origin) {
    ForEachOther([&](int member) {
      const Range in = range(member, call_.self());
      const Range out = range(call_.self(), member);
      received_[member] = lanes_.Receive(call_.rank_of(member), fingerprint_, in.end - in.begin);
      char* message = lanes_.Send(call_.rank_of(member), fingerprint_, out.end - out.begin);
      window_.ForEachPiece(out.begin, out.end, [&](const Piece& piece) {
        Copy(message + piece.in_window - out.begin, origin(piece, member), piece.bytes);
      });
    });
    while (!lanes_.is_idle()) lanes_.AwaitAny([this] { return call_.Describe(); });
  }

  // The others' addends are `offset` bytes into their messages.
  void Reduce(const Piece& piece, const char* own, int64_t offset) {
    ForEachOther([&](int member) { addends_[member] = received_[member] + offset; });
    addends_[call_.self()] = own;
    const DType dtype = TypeOf(piece.transfer);
    ReduceElements(dtype, call_.reduction(), addends_, piece.destination(), piece.bytes / SizeOf(dtype));
  }

  // From the next member round, so that not all begin with the same one.
  template <class Visitor>
  void ForEachOther(const Visitor& visit) const {
    for (int step = 1; step < call_.size(); ++step) visit((call_.self() + step) % call_.size());
  }

  const Call& call_;
  Lanes& lanes_;
  Window window_;
  uint64_t fingerprint_;
  // By member.
  std::vector<const char*> received_;
  std::vector<const char*> addends_;
};

class Exchange {
 public:
  Exchange(const Call& call, Lanes& lanes) : call_(call), lanes_(lanes) {}

  void Run() {
    DeliverToSelf(call_);
    for (const TdmTransfer& message : call_.transfers()) {
      if (message.peer != call_.self() && IsIdle(message)) BeginChunk(cursors_.emplace_back(Cursor{&message}));
    }
    while (!cursors_.empty()) {
      lanes_.AwaitAny([this] { return Activity(); });
      for (Cursor& cursor : cursors_) {
        if (IsIdle(*cursor.message)) EndChunk(cursor);
      }
      std::erase_if(cursors_, [](const Cursor& cursor) { return cursor.message == nullptr; });
    }
  }

 private:
  // The chunk that is under way with one peer in one direction. An empty message is one empty chunk.
  struct Cursor {
    const TdmTransfer* message;
    int64_t offset = 0;
    const char* received = nullptr;

    int64_t bytes() const { return std::min(kRoundBytes, BytesOf(*message) - offset); }
  };

  bool IsIdle(const TdmTransfer& message) const {
    return lanes_.is_idle(call_.rank_of(message.peer), message.sends != 0);
  }

  void BeginChunk(Cursor& cursor) {
    const TdmTransfer& message = *cursor.message;
    const int peer = call_.rank_of(message.peer);
    const uint64_t fingerprint = call_.Fingerprint(message);
    if (message.sends != 0) {
      Copy(lanes_.Send(peer, fingerprint, cursor.bytes()), SourceOf(message) + cursor.offset, cursor.bytes());
    } else {
      cursor.received = lanes_.Receive(peer, fingerprint, cursor.bytes());
    }
  }

  void EndChunk(Cursor& cursor) {
    const TdmTransfer& message = *cursor.message;
    if (message.sends == 0) Copy(DestinationOf(message) + cursor.offset, cursor.received, cursor.bytes());
    cursor.offset += cursor.bytes();
    if (cursor.offset == BytesOf(message))
      cursor = {FindMessage(call_, &message + 1, message.peer, message.sends != 0)};
    if (cursor.message != nullptr) BeginChunk(cursor);
  }

  std::string Activity() const {
    std::string what;
    for (const Cursor& cursor : cursors_)
      what += Str(what.empty() ? "" : " and ", DescribeMessage(call_, *cursor.message));
    return call_.Describe(what);
  }

  const Call& call_;
  Lanes& lanes_;
  std::vector<Cursor> cursors_;
};

}  // namespace

void RunCall(const Call& call, Lanes& lanes) {
  if (call.kind() == TDM_EXCHANGE) return Exchange(call, lanes).Run();
  Collective(call, lanes).Run();
}

}  // namespace tandem::communicators::mpi
