// The communicator "nccl": Tandem's calls in NCCL's terms. It uses nothing that NCCL 2.27 lacks.
#include <nccl.h>

#include <algorithm>
#include <numeric>

#include "distributed/communicators/common/call.h"
#include "distributed/communicators/nccl/fold.h"
#include "distributed/communicators/nccl/session.h"
#include "tandem/communicator.h"

namespace tandem::communicators::nccl {
namespace {

constexpr int64_t kScratchBytes = 16 << 20;
// Enough for headers and ids, so that those allocate nothing.
constexpr int64_t kHostCallBytes = 1 << 20;
constexpr int64_t kAlignment = 256;
// "TDMGROUP"
constexpr uint64_t kInvitationMark = 0x54444d47524f5550;

int64_t Aligned(int64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

bool Reduces(const Call& call) {
  return call.kind() == TDM_ALL_REDUCE || call.kind() == TDM_REDUCE_SCATTER || call.kind() == TDM_REDUCE;
}

bool GetsResult(const Call& call, int member) { return call.kind() != TDM_REDUCE || member == call.root(); }

// Whether the members must gather the addends and fold them themselves. NCCL has no i16, and a sum of f16 may
// overflow where its mean does not.
bool NeedsFold(const Call& call, const TdmTransfer& transfer) {
  const DType dtype = TypeOf(transfer);
  if (dtype == DType::kI16) return true;
  if (call.reduction() == TDM_MEAN) return !IsFloat(dtype) || dtype == DType::kF16;
  return IsFloat(dtype) && (call.reduction() == TDM_MAX || call.reduction() == TDM_MIN);
}

ncclDataType_t NcclType(const TdmTransfer& transfer) {
  // clang-format off
  switch (TypeOf(transfer)) {
    case DType::kI8: return ncclInt8;
    case DType::kI32: return ncclInt32;
    case DType::kU32: return ncclUint32;
    case DType::kI64: return ncclInt64;
    case DType::kU64: return ncclUint64;
    case DType::kF16: return ncclFloat16;
    case DType::kBF16: return ncclBfloat16;
    case DType::kF32: return ncclFloat32;
    case DType::kF64: return ncclFloat64;
    default: return ncclUint8;
  }
  // clang-format on
}

// A mean is a sum that is divided afterwards: ncclAvg multiplies each addend by a rounded reciprocal.
ncclRedOp_t NcclReduction(const Call& call, const TdmTransfer& transfer) {
  const bool is_bool = TypeOf(transfer) == DType::kBool;
  if (call.reduction() == TDM_MAX) return ncclMax;
  if (call.reduction() == TDM_MIN) return ncclMin;
  if (call.reduction() == TDM_PRODUCT) return is_bool ? ncclMin : ncclProd;
  return is_bool ? ncclMax : ncclSum;
}

// Keeps the first failure among the calls of one NCCL group.
struct FirstFailure {
  void Add(ncclResult_t next) {
    if (result == ncclSuccess && next != ncclInProgress) result = next;
  }
  ncclResult_t result = ncclSuccess;
};

std::string Headline(const Call& call) {
  if (call.kind() != TDM_EXCHANGE) {
    const std::string text = call.Describe();
    return text.substr(0, text.find('\n'));
  }
  const size_t count = call.transfers().size();
  return call.Describe(count == 1 ? DescribeMessage(call, call.transfers()[0])
                                  : Str("exchange of ", count, " messages"));
}

// Queues one call of a group with several members.
//
// Messages go through the world's communicator, since a group's own can start only when all its members make a call.
class Queuer {
 public:
  Queuer(const Call& call, Session& session, ncclComm_t world, ncclComm_t group, char* scratch, cudaStream_t stream)
      : call_(call), session_(session), world_(world), group_(group), scratch_(scratch), stream_(stream) {}

  static bool NeedsOwnCommunicator(const Call& call) {
    if (call.kind() == TDM_EXCHANGE || call.kind() == TDM_ALL_TO_ALL) return false;
    return !Reduces(call) || !std::ranges::all_of(call.transfers(), [&](auto& each) { return NeedsFold(call, each); });
  }

  void Run() const {
    if (call_.kind() == TDM_EXCHANGE) return Exchange();
    if (group_ != nullptr) session_.Submit(group_, [&] { return CallCollectives(); });
    for (const TdmTransfer& transfer : call_.transfers()) {
      if (transfer.count == 0) continue;
      if (call_.kind() == TDM_ALL_TO_ALL) {
        AllToAll(transfer);
      } else if (Reduces(call_) && NeedsFold(call_, transfer)) {
        GatherAndFold(transfer);
      } else if (Reduces(call_) && call_.reduction() == TDM_MEAN && GetsResult(call_, call_.self())) {
        QueueFoldOf(transfer, transfer.destination, 1, transfer.destination, transfer.count);
      }
    }
  }

  static CopyFunction CopyOn(cudaStream_t stream) {
    return [stream](char* to, const char* from, int64_t bytes) {
      if (bytes > 0 && to != from) TANDEM_CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, stream);
    };
  }

 private:
  ncclResult_t CallCollectives() const {
    if (call_.kind() == TDM_BARRIER) return ncclAllReduce(scratch_, scratch_, 1, ncclUint8, ncclMax, group_, stream_);
    FirstFailure first;
    for (const TdmTransfer& transfer : call_.transfers()) {
      if (transfer.count > 0 && !(Reduces(call_) && NeedsFold(call_, transfer))) first.Add(CallCollective(transfer));
    }
    return first.result;
  }

  // What is only moved goes as bytes.
  ncclResult_t CallCollective(const TdmTransfer& transfer) const {
    const void* from = transfer.source;
    void* to = transfer.destination;
    const ncclRedOp_t op = NcclReduction(call_, transfer);
    switch (call_.kind()) {
      case TDM_ALL_GATHER:
        return ncclAllGather(from, to, BytesOf(transfer), ncclUint8, group_, stream_);
      case TDM_BROADCAST:
        return ncclBroadcast(from, to, BytesOf(transfer), ncclUint8, call_.root(), group_, stream_);
      case TDM_ALL_REDUCE:
        return ncclAllReduce(from, to, transfer.count, NcclType(transfer), op, group_, stream_);
      case TDM_REDUCE_SCATTER:
        return ncclReduceScatter(from, to, transfer.count, NcclType(transfer), op, group_, stream_);
      default:
        return ncclReduce(from, to, transfer.count, NcclType(transfer), op, call_.root(), group_, stream_);
    }
  }

  ncclResult_t Send(const char* from, int64_t bytes, int member) const {
    return ncclSend(from, bytes, ncclUint8, call_.rank_of(member), world_, stream_);
  }
  ncclResult_t Receive(char* to, int64_t bytes, int member) const {
    return ncclRecv(to, bytes, ncclUint8, call_.rank_of(member), world_, stream_);
  }

  // Both sides skip an empty message.
  void Exchange() const {
    DeliverToSelf(call_, CopyOn(stream_));
    session_.Submit(world_, [&] {
      FirstFailure first;
      for (const TdmTransfer& message : call_.transfers()) {
        if (message.peer == call_.self() || message.count == 0) continue;
        first.Add(message.sends != 0 ? Send(SourceOf(message), BytesOf(message), message.peer)
                                     : Receive(DestinationOf(message), BytesOf(message), message.peer));
      }
      return first.result;
    });
  }

  // Member m is sent `bytes` from `from + m * stride`, if it gets a result. They arrive at `to`, one after another.
  void Spread(const char* from, int64_t stride, char* to, int64_t bytes) const {
    const bool receives = GetsResult(call_, call_.self());
    if (receives) CopyOn(stream_)(to + call_.self() * bytes, from + call_.self() * stride, bytes);
    session_.Submit(world_, [&] {
      FirstFailure first;
      for (int member = 0; member < call_.size(); ++member) {
        if (member == call_.self()) continue;
        if (GetsResult(call_, member)) first.Add(Send(from + member * stride, bytes, member));
        if (receives) first.Add(Receive(to + member * bytes, bytes, member));
      }
      return first.result;
    });
  }

  // Spreads one part of the tensor after another into the scratch memory, and calls use(offset, bytes) for each.
  template <class Use>
  void SpreadInParts(const TdmTransfer& transfer, int64_t stride, const Use& use) const {
    const int64_t part = kScratchBytes / call_.size() / sizeof(int64_t) * sizeof(int64_t);
    for (int64_t offset = 0; offset < BytesOf(transfer); offset += part) {
      const int64_t bytes = std::min(part, BytesOf(transfer) - offset);
      Spread(SourceOf(transfer) + offset, stride, scratch_, bytes);
      if (GetsResult(call_, call_.self())) use(offset, bytes);
    }
  }

  // Members may differ on whether they work in place, yet their messages must match, so all go through the scratch.
  void AllToAll(const TdmTransfer& transfer) const {
    SpreadInParts(transfer, BytesOf(transfer), [&](int64_t offset, int64_t bytes) {
      for (int member = 0; member < call_.size(); ++member) {
        CopyOn(stream_)(DestinationOf(transfer) + member * BytesOf(transfer) + offset, scratch_ + member * bytes,
                        bytes);
      }
    });
  }

  void GatherAndFold(const TdmTransfer& transfer) const {
    SpreadInParts(transfer, call_.kind() == TDM_REDUCE_SCATTER ? BytesOf(transfer) : 0,
                  [&](int64_t offset, int64_t bytes) {
                    QueueFoldOf(transfer, scratch_, call_.size(), DestinationOf(transfer) + offset,
                                bytes / SizeOf(TypeOf(transfer)));
                  });
  }

  void QueueFoldOf(const TdmTransfer& transfer, const void* inputs, int input_count, void* output,
                   int64_t count) const {
    const Fold fold{transfer.dtype, call_.reduction(), inputs, input_count, call_.size(), output, count};
    TANDEM_CUDA(QueueFold, fold, stream_);
  }

  const Call& call_;
  Session& session_;
  ncclComm_t world_;
  // Null unless the call needs it.
  ncclComm_t group_;
  char* scratch_;
  cudaStream_t stream_;
};

// How many bytes this rank's side of a transfer reads, and how many it writes.
std::pair<int64_t, int64_t> Extents(const Call& call, const TdmTransfer& transfer) {
  const int64_t one = BytesOf(transfer);
  const int64_t all = one * call.size();
  // clang-format off
  switch (call.kind()) {
    case TDM_ALL_GATHER: return {one, all};
    case TDM_REDUCE_SCATTER: return {all, one};
    case TDM_ALL_TO_ALL: return {all, all};
    case TDM_BROADCAST: return {call.self() == call.root() ? one : 0, one};
    case TDM_EXCHANGE: return {transfer.sends != 0 ? one : 0, transfer.sends != 0 ? 0 : one};
    default: return {one, GetsResult(call, call.self()) ? one : 0};
  }
  // clang-format on
}

class Communicator {
 public:
  // One rank alone does without NCCL.
  explicit Communicator(const CommunicatorOptions& options)
      : self_{options.rank, options.world_size, options.device_index, options.timeout} {
    if (self_.world_size == 1) return;
    if (const cudaError_t status = cudaSetDevice(self_.gpu); status != cudaSuccess) {
      cudaGetLastError();
      Fail(Code::kUnavailable, "NCCL needs GPU ", self_.gpu, ", which cannot be used: ", cudaGetErrorString(status));
    }
    scratch_ = cuda::NewDeviceBlock(kScratchBytes);
    host_call_memory_ = cuda::NewDeviceBlock(kHostCallBytes);
    host_calls_ = cuda::NewStream();
    session_.emplace(self_);
    Session::Group everyone(self_.world_size);
    std::iota(everyone.begin(), everyone.end(), 0);
    world_ = session_->Join(everyone, self_.rank, Meet(self_, options.rendezvous));
    ConnectAllPairs(everyone);
  }

  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() {
    if (session_) cuda::LogIfFailed(cudaSetDevice(self_.gpu));
  }

  void Run(const TdmCollective& collective, void* stream) {
    const auto* where = static_cast<const cuda::StreamContext*>(stream);
    if (session_) session_->ThrowIfFailed();
    const Call call(collective, self_.rank, self_.world_size);
    if (call.size() == 1) return where == nullptr ? RunAlone(call) : RunAlone(call, Queuer::CopyOn(where->stream));
    TANDEM_CUDA(cudaSetDevice, self_.gpu);
    ncclComm_t group = Queuer::NeedsOwnCommunicator(call) ? CommunicatorOf(collective, call) : nullptr;
    where == nullptr ? RunOnHostMemory(collective, group) : Queue(call, group, *where);
  }

 private:
  // NCCL connects two ranks in the first group that has a message between them, and both must then ask for the same
  // directions. An `exchange` may meet a plain `send`, so every pair swaps a byte first.
  void ConnectAllPairs(const Session::Group& everyone) {
    std::vector<char> bytes(everyone.size());
    std::vector<TdmTransfer> messages;
    for (const int peer : everyone) {
      if (peer == self_.rank) continue;
      for (const int sends : {0, 1}) messages.push_back({&bytes[peer], &bytes[peer], 1, TDM_U8, peer, sends});
    }
    TdmCollective exchange{};
    exchange.size = sizeof exchange;
    exchange.kind = TDM_EXCHANGE;
    exchange.label = "the start of the job";
    exchange.group = everyone.data();
    exchange.group_size = self_.world_size;
    exchange.transfers = messages.data();
    exchange.transfer_count = static_cast<int32_t>(messages.size());
    RunOnHostMemory(exchange, nullptr);
  }

  // A group's first collective starts its communicator. Members make their calls in one order, so they all get here.
  ncclComm_t CommunicatorOf(const TdmCollective& collective, const Call& call) {
    const Session::Group group(collective.group, collective.group + collective.group_size);
    if (ncclComm_t known = session_->Find(group)) return known;
    struct {
      uint64_t mark;
      ncclUniqueId id;
    } invitation{};
    const bool invites = call.self() == 0;
    if (invites) invitation = {kInvitationMark, NewId()};
    std::vector<TdmTransfer> messages;
    for (int peer = invites ? 1 : 0; peer < (invites ? call.size() : 1); ++peer) {
      messages.push_back({&invitation, &invitation, sizeof invitation, TDM_U8, peer, invites ? 1 : 0});
    }
    TdmCollective exchange = collective;
    exchange.kind = TDM_EXCHANGE;
    exchange.transfers = messages.data();
    exchange.transfer_count = static_cast<int32_t>(messages.size());
    RunOnHostMemory(exchange, nullptr);
    Require(invitation.mark == kInvitationMark, "rank ", call.rank_of(0), " sent a message, but rank ", self_.rank,
            " is in ", Headline(call), "; give both the same order of calls");
    return session_->Join(group, call.self(), invitation.id);
  }

  void Queue(const Call& call, ncclComm_t group, const cuda::StreamContext& where) {
    session_->Watch(group == nullptr ? world_ : group, where, Headline(call),
                    [&] { Queuer(call, *session_, world_, group, scratch_.get(), where.stream).Run(); });
  }

  // Takes the tensors to the GPU and back.
  void RunOnHostMemory(const TdmCollective& collective, ncclComm_t group) {
    const Call call(collective, self_.rank, self_.world_size);
    int64_t total = 0;
    for (const TdmTransfer& transfer : call.transfers()) {
      const auto [read, written] = Extents(call, transfer);
      total += Aligned(read) + Aligned(written);
    }
    const cuda::DeviceBlock larger = total > kHostCallBytes ? cuda::NewDeviceBlock(total) : nullptr;
    char* next = larger ? larger.get() : host_call_memory_.get();
    cudaStream_t stream = host_calls_.get();

    std::vector<TdmTransfer> copies(call.transfers().begin(), call.transfers().end());
    for (TdmTransfer& copy : copies) {
      const auto [read, written] = Extents(call, copy);
      if (read > 0) TANDEM_CUDA(cudaMemcpyAsync, next, copy.source, read, cudaMemcpyHostToDevice, stream);
      copy.source = std::exchange(next, next + Aligned(read));
      copy.destination = std::exchange(next, next + Aligned(written));
    }
    TdmCollective on_gpu = collective;
    on_gpu.transfers = copies.data();
    Queue(Call(on_gpu, self_.rank, self_.world_size), group, {.stream = stream});
    TANDEM_CUDA(cudaStreamSynchronize, stream);
    session_->ThrowIfFailed();
    for (size_t i = 0; i < copies.size(); ++i) {
      const int64_t written = Extents(call, copies[i]).second;
      if (written == 0) continue;
      TANDEM_CUDA(cudaMemcpyAsync, call.transfers()[i].destination, copies[i].destination, written,
                  cudaMemcpyDeviceToHost, stream);
    }
    TANDEM_CUDA(cudaStreamSynchronize, stream);
  }

  Member self_;
  cuda::DeviceBlock scratch_;
  cuda::DeviceBlock host_call_memory_;
  cuda::OwnedStream host_calls_;
  std::optional<Session> session_;
  ncclComm_t world_ = nullptr;
};

}  // namespace
}  // namespace tandem::communicators::nccl

TANDEM_PLUGIN(registrar) {
  tandem::AddCommunicator<tandem::communicators::nccl::Communicator>(
      registrar,
      {.name = "nccl", .summary = "NCCL, for GPUs on one host or several.", .flags = TDM_COMMUNICATOR_QUEUES_ON_GPU});
}
