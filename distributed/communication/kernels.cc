#include "distributed/communication/kernels.h"

#include <utility>

#include "distributed/communication/attributes.h"
#include "tandem/collectives.h"

namespace tandem::communication {
namespace {

// An op's call to the communicator, complete but for the addresses.
class Call {
 public:
  Call(Op op, int kind) : label_(ToString(op)), ranks_(op.program().module().Group(RingOf(op))), group_(op) {
    collective_.size = TDM_END_OF(TdmCollective, label);
    collective_.kind = kind;
    collective_.reduction = ReductionOf(op);
    collective_.root = op.get<int>("root", 0);
    if (op.has("reason")) label_ += ": " + op.get<std::string>("reason");
  }

  int members() const { return static_cast<int>(ranks_.size()); }
  int rank_of(int member) const { return ranks_[member]; }
  int self() const { return std::max(group_.self(), 0); }
  void AppendToLabel(const char* text) { label_ += text; }

  void Add(DType dtype, int64_t count, int peer = 0, bool sends = false) {
    transfers_.push_back({nullptr, nullptr, count, static_cast<int32_t>(dtype), peer, sends ? 1 : 0});
  }
  void Add(Value value, int peer = 0, bool sends = false) { Add(value.dtype(), value.type().elements(), peer, sends); }

  Call& Bind(int transfer, const void* source, void* destination) {
    transfers_[transfer].source = source;
    transfers_[transfer].destination = destination;
    return *this;
  }

  void Run(const TdmConnection* connection, void* stream) {
    collective_.group = ranks_.data();
    collective_.group_size = members();
    collective_.transfers = transfers_.data();
    collective_.transfer_count = static_cast<int32_t>(transfers_.size());
    collective_.label = label_.c_str();
    ThrowIfError(connection->communicator->run(connection->self, &collective_, stream));
  }
  void Run(const Launch& launch, const Memory& memory) { Run(launch.c().communicator, memory.StreamFor(launch)); }

 private:
  std::string label_;
  std::vector<int32_t> ranks_;
  Group group_;
  std::vector<TdmTransfer> transfers_;
  TdmCollective collective_{};
};

// A communicator wants the members' parts one after another. In a tensor that is parted along an inner axis, they take
// turns instead.
class Parts {
 public:
  Parts(const Memory& memory, const Type& whole, int axis, int members)
      : memory_(&memory),
        members_(members),
        turns_(ElementCount(Shape(whole.shape.begin(), whole.shape.begin() + axis))) {
    if (turns_ > 1 && members > 1) run_bytes_ = whole.bytes() / turns_ / members;
  }

  // 0 if the two layouts are the same.
  int64_t buffer_bytes() const { return members_ * turns_ * run_bytes_; }

  // Returns where the parts lie one after another.
  const void* Separate(const Launch& launch, const void* whole, char* buffer) const {
    if (run_bytes_ == 0) return whole;
    memory_->Transpose(launch, static_cast<const char*>(whole), turns_, members_, run_bytes_, buffer);
    return buffer;
  }

  // Where the parts must arrive for Interleave.
  void* Arrival(void* whole, char* buffer) const { return run_bytes_ == 0 ? whole : buffer; }
  void Interleave(const Launch& launch, const char* buffer, void* whole) const {
    if (run_bytes_ != 0) memory_->Transpose(launch, buffer, members_, turns_, run_bytes_, static_cast<char*>(whole));
  }

 private:
  const Memory* memory_;
  int64_t members_;
  int64_t turns_;
  int64_t run_bytes_ = 0;
};

// For the collectives whose results have the types of their operands.
Kernel PrepareInPlace(const Memory& memory, const KernelSetup& setup, int kind) {
  const Op op = setup.op();
  const int count = op.operand_count();
  Call call(op, kind);
  for (int i = 0; i < count; ++i) {
    call.Add(op.operand(i));
    setup.MayOverwrite(i, i);
  }
  const bool gets_zeros = kind == TDM_REDUCE && op.get<int>("root") != call.self();
  const int64_t zero_bytes = gets_zeros ? op.result().type().bytes() : 0;
  return [=, &memory](const Launch& launch) mutable {
    for (int i = 0; i < count; ++i) call.Bind(i, launch.operand(i), launch.result(i));
    call.Run(launch, memory);
    if (zero_bytes > 0) memory.Zero(launch, launch.result(), zero_bytes);
  };
}

// For all_gather and reduce_scatter, whose tensors are all transfers of one call.
Kernel PrepareGatherOrScatter(const Memory& memory, const KernelSetup& setup, int kind) {
  // The buffers of tensors of different element types lie in one workspace.
  constexpr int64_t kAlignment = 64;
  const Op op = setup.op();
  const bool gathers = kind == TDM_ALL_GATHER;
  const int count = op.operand_count();
  const std::vector<int> axes = OperandAxes(op);
  Call call(op, kind);
  std::vector<Parts> parts;
  std::vector<int64_t> offsets = {0};
  for (int i = 0; i < count; ++i) {
    call.Add(gathers ? op.operand(i) : op.result(i));
    parts.emplace_back(memory, (gathers ? op.result(i) : op.operand(i)).type(), axes[i], call.members());
    offsets.push_back(offsets.back() + (parts.back().buffer_bytes() + kAlignment - 1) / kAlignment * kAlignment);
  }
  setup.set_workspace_bytes(offsets.back());
  return [=, &memory](const Launch& launch) mutable {
    const auto buffer = [&](int i) { return launch.workspace<char>() + offsets[i]; };
    for (int i = 0; i < count; ++i) {
      if (gathers) {
        call.Bind(i, launch.operand(i), parts[i].Arrival(launch.result(i), buffer(i)));
      } else {
        call.Bind(i, parts[i].Separate(launch, launch.operand(i), buffer(i)), launch.result(i));
      }
    }
    call.Run(launch, memory);
    for (int i = 0; gathers && i < count; ++i) parts[i].Interleave(launch, buffer(i), launch.result(i));
  };
}

// It parts its operand along one axis, and joins its result along another.
Kernel PrepareEvenAllToAll(const Memory& memory, const KernelSetup& setup) {
  const Op op = setup.op();
  const Type operand = op.operand(0).type();
  Call call(op, TDM_ALL_TO_ALL);
  const Parts outgoing(memory, operand, AxisOf(op, "split_axis"), call.members());
  const Parts incoming(memory, op.result().type(), AxisOf(op, "concat_axis"), call.members());
  call.Add(operand.dtype, operand.elements() / call.members());
  setup.set_workspace_bytes(outgoing.buffer_bytes() + incoming.buffer_bytes());
  setup.MayOverwrite(0, 0);
  return [=, &memory](const Launch& launch) mutable {
    char* departures = launch.workspace<char>();
    char* arrivals = departures + outgoing.buffer_bytes();
    call.Bind(0, outgoing.Separate(launch, launch.operand(0), departures), incoming.Arrival(launch.result(), arrivals));
    call.Run(launch, memory);
    incoming.Interleave(launch, arrivals, launch.result());
  };
}

// An all_to_all whose parts differ in size is an exchange with every member. Its messages have the axis first, so that
// each is one run of memory.
Kernel PrepareUnevenAllToAll(const Memory& memory, const KernelSetup& setup) {
  const Op op = setup.op();
  const int axis = AxisOf(op, "split_axis");
  const Type sent = op.operand(0).type();
  const Type received = op.result().type();
  const int64_t outer = ElementCount(Shape(sent.shape.begin(), sent.shape.begin() + axis));
  const int64_t inner = ElementCount(Shape(sent.shape.begin() + axis + 1, sent.shape.end()));
  const int64_t run_bytes = inner * SizeOf(sent.dtype);
  Call call(op, TDM_EXCHANGE);
  // The offset in bytes of each send, and then of each receive.
  std::vector<int64_t> offsets;
  for (const bool sends : {true, false}) {
    int64_t start = 0;
    for (int peer = 0; const int64_t size : op.get<Shape>(sends ? "send_sizes" : "recv_sizes")) {
      call.Add(sent.dtype, size * outer * inner, peer++, sends);
      offsets.push_back(std::exchange(start, start + size) * outer * run_bytes);
    }
  }
  const int64_t departure_bytes = outer > 1 ? sent.bytes() : 0;
  const int64_t arrival_bytes = outer > 1 ? received.bytes() : 0;
  setup.set_workspace_bytes(departure_bytes + arrival_bytes);
  return [=, &memory](const Launch& launch) mutable {
    const char* departures = launch.operand<char>(0);
    if (departure_bytes > 0) {
      memory.Transpose(launch, departures, outer, sent.shape[axis], run_bytes, launch.workspace<char>());
      departures = launch.workspace<char>();
    }
    char* arrivals = arrival_bytes > 0 ? launch.workspace<char>() + departure_bytes : launch.result<char>();
    for (int peer = 0, members = call.members(); peer < members; ++peer) {
      call.Bind(peer, departures + offsets[peer], nullptr);
      call.Bind(members + peer, nullptr, arrivals + offsets[members + peer]);
    }
    call.Run(launch, memory);
    if (arrival_bytes > 0) {
      memory.Transpose(launch, arrivals, received.shape[axis], outer, run_bytes, launch.result<char>());
    }
  };
}

Kernel PrepareAllToAll(const Memory& memory, const KernelSetup& setup) {
  return IsUneven(setup.op()) ? PrepareUnevenAllToAll(memory, setup) : PrepareEvenAllToAll(memory, setup);
}

// What the two sides of a dynamic message swap first. It goes both ways, so that both learn if their element types
// differ, and as u64, which no tensor does.
class Handshake {
 public:
  Handshake(Op op, const Type& type) : call_(op, TDM_EXCHANGE), peer_(op.get<int>("peer")), sends_(op.is("send")) {
    call_.AppendToLabel(", the header of its dynamic_shape");
    call_.Add(DType::kU64, kHeaderWords, peer_, true);
    call_.Add(DType::kU64, kHeaderWords, peer_, false);
    own_ = {sends_ ? kSenderMark : kReceiverMark, static_cast<int64_t>(type.dtype), type.rank(), {}};
    std::copy(type.shape.begin(), type.shape.end(), own_.dims);
  }

  // The headers are in the host's memory, whatever the device.
  void Run(const TdmConnection* connection) {
    call_.Bind(0, &own_, nullptr).Bind(1, nullptr, &theirs_).Run(connection, nullptr);
    const int self = call_.rank_of(call_.self());
    const int peer = call_.rank_of(peer_);
    Require(theirs_.mark != own_.mark, "rank ", self, " and rank ", peer, " both ", sends_ ? "send" : "recv",
            " first, which makes a wait cycle; swap the two ops on one of them");
    Require(theirs_.mark == (sends_ ? kReceiverMark : kSenderMark) && theirs_.dtype >= TDM_BOOL &&
                theirs_.dtype <= TDM_F64 && theirs_.rank >= 0 && theirs_.rank <= TDM_MAX_RANK,
            "what came from rank ", peer, " is no header; set dynamic_shape on both sides");
    Require(theirs_.dtype == own_.dtype, "rank ", self, sends_ ? " sends " : " expects ",
            static_cast<DType>(own_.dtype), ", but rank ", peer, sends_ ? " expects " : " sends ",
            static_cast<DType>(theirs_.dtype), "; give the recv the dtype of the send");
  }

  Type PeerType() const {
    const Type type{static_cast<DType>(theirs_.dtype), Shape(theirs_.dims, theirs_.dims + theirs_.rank)};
    type.Validate();
    Require(IsKnown(type.shape), "rank ", call_.rank_of(peer_), " announced the impossible type ", type);
    return type;
  }

 private:
  struct Header {
    int64_t mark;
    int64_t dtype;
    int64_t rank;
    int64_t dims[TDM_MAX_RANK];
  };
  static constexpr int64_t kHeaderWords = sizeof(Header) / sizeof(int64_t);
  static constexpr int64_t kSenderMark = 0x54444d'53454e44;    // "TDMSEND"
  static constexpr int64_t kReceiverMark = 0x54444d'52454356;  // "TDMRECV"

  Call call_;
  int peer_;
  bool sends_;
  Header own_{};
  Header theirs_{};
};

// The operands go to `send_peers`, and the results come from `recv_peers`.
Kernel PrepareMessages(const Memory& memory, Op op, const std::vector<int>& send_peers,
                       const std::vector<int>& recv_peers) {
  const int sends = op.operand_count();
  const int receives = op.result_count();
  Call call(op, TDM_EXCHANGE);
  for (int i = 0; i < sends; ++i) call.Add(op.operand(i), send_peers[i], true);
  for (int i = 0; i < receives; ++i) call.Add(op.result(i), recv_peers[i], false);
  return [=, &memory](const Launch& launch) mutable {
    for (int i = 0; i < sends; ++i) call.Bind(i, launch.operand(i), nullptr);
    for (int i = 0; i < receives; ++i) call.Bind(sends + i, nullptr, launch.result(i));
    call.Run(launch, memory);
  };
}

Kernel PrepareSend(const Memory& memory, const KernelSetup& setup) {
  const Op op = setup.op();
  Kernel send = PrepareMessages(memory, op, {op.get<int>("peer")}, {});
  if (!IsDynamic(op)) return send;
  return [send, handshake = Handshake(op, op.operand(0).type())](const Launch& launch) mutable {
    handshake.Run(launch.c().communicator);
    send(launch);
  };
}

Kernel PrepareRecv(const Memory& memory, const KernelSetup& setup) {
  return PrepareMessages(memory, setup.op(), {}, {setup.op().get<int>("peer")});
}

Kernel PrepareExchange(const Memory& memory, const KernelSetup& setup) {
  const Op op = setup.op();
  return PrepareMessages(memory, op, op.get<std::vector<int>>("send_peers", {}),
                         op.get<std::vector<int>>("recv_peers", {}));
}

}  // namespace

Types ReceiveShape(Op op, const std::vector<Tensor>& /*operands*/, const TdmConnection* connection) {
  Handshake handshake(op, {op.result().dtype(), {}});
  handshake.Run(connection);
  return {handshake.PeerType()};
}

void AddKernels(Registrar& registrar, const std::string& target, const Memory& memory) {
  const auto add = [&](const char* name, auto prepare, auto... arguments) {
    AddKernel(registrar, target, name,
              [=, &memory](const KernelSetup& setup) { return prepare(memory, setup, arguments...); });
  };
  add("all_reduce", PrepareInPlace, TDM_ALL_REDUCE);
  add("broadcast", PrepareInPlace, TDM_BROADCAST);
  add("reduce", PrepareInPlace, TDM_REDUCE);
  add("barrier", PrepareInPlace, TDM_BARRIER);
  add("all_gather", PrepareGatherOrScatter, TDM_ALL_GATHER);
  add("reduce_scatter", PrepareGatherOrScatter, TDM_REDUCE_SCATTER);
  add("all_to_all", PrepareAllToAll);
  add("send", PrepareSend);
  add("recv", PrepareRecv);
  add("exchange", PrepareExchange);
}

}  // namespace tandem::communication
