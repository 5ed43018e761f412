// The part of NCCL that Tandem uses, over files, so that ranks may be threads or processes. It takes the worst that
// NCCL allows: every group is in progress for a while, every send waits for its receive, and a call that does not
// match, or whose peer has left, ends only when it is aborted. It refuses what Tandem must not ask of NCCL.
#include <nccl.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "distributed/communicators/common/reduce.h"
#include "distributed/communicators/nccl/fold.h"
#include "testing/fake_gpu/fake_runtime.h"

namespace {

namespace fs = std::filesystem;
using tandem::DType;
using tandem::Str;

// What a communicator's queued work shares with it.
struct Link {
  fs::path folder;
  int rank;
  int size;
  std::atomic<bool> aborted = false;
  std::atomic<bool> lost_peer = false;
  // How many messages each channel has had.
  std::map<std::string, int> counts = {};

  fs::path Next(const char* kind, int from, int to) {
    const std::string channel = Str(kind, "-", from, "-", to);
    return folder / Str(channel, "-", counts[channel]++);
  }
};

struct Message {
  fs::path file;
  int peer;
  const char* from;
  char* to;
  size_t bytes;
};

// One NCCL call. `finish` runs once its messages have come.
struct Operation {
  std::vector<Message> messages;
  std::function<void()> finish = [] {};
};

void Write(const fs::path& path, const char* data, size_t bytes) {
  const fs::path draft = path.string() + ".draft";
  std::ofstream(draft, std::ios::binary).write(data, static_cast<std::streamsize>(bytes));
  fs::rename(draft, path);
}

// False if the communicator is aborted first.
bool Await(Link& link, int peer, const std::function<bool()>& is_done) {
  for (; !link.aborted; std::this_thread::sleep_for(std::chrono::microseconds(500))) {
    const bool has_left = fs::exists(link.folder / Str("left-", peer));
    if (is_done()) return true;
    if (has_left) link.lost_peer = true;
  }
  return false;
}

void Perform(Link& link, const std::vector<Operation>& operations) {
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (const Operation& operation : operations) {
    for (const Message& message : operation.messages) (message.to == nullptr ? sends : receives).push_back(message);
  }
  for (const Message& send : sends) Write(send.file, send.from, send.bytes);
  for (const Message& receive : receives) {
    std::error_code absent;
    if (!Await(link, receive.peer, [&] { return fs::file_size(receive.file, absent) == receive.bytes; })) return;
    std::ifstream(receive.file, std::ios::binary).read(receive.to, static_cast<std::streamsize>(receive.bytes));
    fs::remove(receive.file);
  }
  for (const Message& send : sends) {
    if (!Await(link, send.peer, [&] { return !fs::exists(send.file); })) return;
  }
  for (const Operation& operation : operations) operation.finish();
}

}  // namespace

struct ncclComm {
  std::shared_ptr<Link> link;
  int gpu;
  // Polled by ncclCommGetAsyncError until it gives something other than ncclInProgress.
  std::function<ncclResult_t()> in_progress = {};
  bool is_finalized = false;
  // The peers that it has had a message with.
  std::set<int> connected = {};
};

namespace {

struct OpenGroup {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Operation> operations;
  std::set<int> sends_to;
  std::set<int> receives_from;
};
thread_local std::optional<OpenGroup> open_group;

ncclResult_t Add(ncclComm_t comm, cudaStream_t stream, Operation operation) {
  if (!open_group || comm->in_progress || comm->is_finalized) return ncclInvalidUsage;
  if (open_group->comm != nullptr && (open_group->comm != comm || open_group->stream != stream))
    return ncclInvalidUsage;
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->operations.push_back(std::move(operation));
  return ncclSuccess;
}

constexpr DType kTypes[] = {DType::kI8,  DType::kU8,  DType::kI32, DType::kU32, DType::kI64,
                            DType::kU64, DType::kF16, DType::kF32, DType::kF64, DType::kBF16};

// Every rank sends every rank its whole input. `use` gets them all, in the order of the ranks.
ncclResult_t Collective(const std::string& kind, const void* from, size_t bytes, void* to, size_t result_bytes,
                        ncclComm_t comm, cudaStream_t stream, const std::function<void(const char*)>& use) {
  using tandem::fake::IsOnDevice;
  if (bytes == 0 || !IsOnDevice(from, bytes) || (result_bytes > 0 && !IsOnDevice(to, result_bytes))) {
    return ncclInvalidArgument;
  }
  Link& link = *comm->link;
  const auto inputs = std::make_shared<std::vector<char>>(bytes * link.size);
  Operation operation{{}, [=] { use(inputs->data()); }};
  for (int peer = 0; peer < link.size; ++peer) {
    // Both ends of a message to oneself are in this call.
    const fs::path outgoing = link.Next("collective", link.rank, peer);
    const fs::path incoming = peer == link.rank ? outgoing : link.Next("collective", peer, link.rank);
    operation.messages.push_back({outgoing.string() + kind, peer, static_cast<const char*>(from), nullptr, bytes});
    operation.messages.push_back({incoming.string() + kind, peer, nullptr, inputs->data() + peer * bytes, bytes});
  }
  return Add(comm, stream, std::move(operation));
}

// Gives this rank part number `part` of `parts`, or nothing if that is negative.
ncclResult_t Reduction(const char* kind, const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                       int part, int parts, ncclComm_t comm, cudaStream_t stream) {
  constexpr int kReductions[] = {TDM_SUM, TDM_PRODUCT, TDM_MAX, TDM_MIN};
  const DType dtype = kTypes[type];
  if (op == ncclAvg || (IsFloat(dtype) && (op == ncclMax || op == ncclMin))) return ncclInvalidArgument;
  const size_t bytes = count * SizeOf(dtype);
  return Collective(Str(kind, int{type}, int{op}), from, bytes * parts, to, part < 0 ? 0 : bytes, comm, stream,
                    [=, size = comm->link->size](const char* inputs) {
                      if (part < 0) return;
                      std::vector<const char*> addends(size);
                      for (int rank = 0; rank < size; ++rank) addends[rank] = inputs + (rank * parts + part) * bytes;
                      tandem::communicators::ReduceElements(dtype, kReductions[op], addends, static_cast<char*>(to),
                                                            static_cast<int64_t>(count));
                    });
}

std::string Setting(const char* variable, const std::string& otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : value;
}

// Tells how far the start of a communicator has come. Each member leaves a file with its machine and its GPU.
ncclResult_t StateOfStart(const fs::path& folder, int size) {
  std::set<std::string> machines;
  std::set<std::string> gpus;
  for (int member = 0; member < size; ++member) {
    std::string machine;
    std::string gpu;
    if (!(std::ifstream(folder / Str("place-", member)) >> machine >> gpu)) return ncclInProgress;
    machines.insert(machine);
    gpus.insert(gpu);
  }
  // The loopback reaches no other machine, so the members never connect.
  if (machines.size() > 1 && Setting("NCCL_SOCKET_IFNAME", "") == "lo") return ncclInProgress;
  return std::ssize(gpus) == size ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t Leave(ncclComm_t comm) {
  comm->link->aborted = true;
  Write(comm->link->folder / Str("left-", comm->link->rank), "", 0);
  delete comm;
  return ncclSuccess;
}

}  // namespace

cudaError_t tandem::communicators::nccl::QueueFold(const Fold& fold, cudaStream_t stream) {
  return fake::Queue(stream, [fold] {
    for (int64_t element = 0; element < fold.count; ++element) fold.Compute(element);
  });
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote error" : "misuse"; }
const char* ncclGetLastError(ncclComm_t) { return "the fake says so"; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION(2, 27, 0);
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  Str("fake-nccl-", random(), "-", random()).copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  const std::string machine = tandem::fake::BootId();
  static const std::string host = Setting("NCCL_HOSTID", machine);
  const char* scratch = std::getenv("TEST_TMPDIR");
  // The variable overrides the configuration, and a communicator that blocks can keep no deadline.
  const bool blocks = Setting("NCCL_COMM_BLOCKING", Str(config->blocking)) != "0";
  if (scratch == nullptr || blocks) return ncclInvalidUsage;
  const fs::path folder = fs::path(scratch) / id.internal;
  fs::create_directories(folder);
  ncclComm_t comm = *result = new ncclComm{std::shared_ptr<Link>(new Link{folder, rank, size}), 0};
  cudaGetDevice(&comm->gpu);
  const std::string place = Str(machine, " ", host, ":", comm->gpu);
  Write(folder / Str("place-", rank), place.data(), place.size());
  comm->in_progress = [folder, size] { return StateOfStart(folder, size); };
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = comm->link->lost_peer ? ncclRemoteError : ncclSuccess;
  if (comm->in_progress && (*state = comm->in_progress()) != ncclInProgress) comm->in_progress = nullptr;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  comm->is_finalized = true;
  comm->in_progress = [] { return ncclSuccess; };
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->is_finalized || comm->in_progress) std::abort();
  return Leave(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return Leave(comm); }

ncclResult_t ncclGroupStart() {
  if (open_group) return ncclInvalidUsage;
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (!open_group) return ncclInvalidUsage;
  const OpenGroup group = std::move(*open_group);
  open_group.reset();
  if (group.comm == nullptr) return ncclSuccess;
  // NCCL connects a pair in its first group, which fails or hangs unless both ranks use the same directions there.
  for (const std::set<int>* peers : {&group.sends_to, &group.receives_from}) {
    for (const int peer : *peers) {
      const bool has_both = group.sends_to.contains(peer) && group.receives_from.contains(peer);
      if (group.comm->connected.insert(peer).second && !has_both) return ncclInternalError;
    }
  }
  group.comm->in_progress = [group, link = group.comm->link, polls = 0]() mutable {
    if (++polls < 2) return ncclInProgress;
    const cudaError_t status = tandem::fake::Queue(group.stream, [link, group] { Perform(*link, group.operations); });
    return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
  };
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const size_t bytes = count * SizeOf(kTypes[type]);
  if (!tandem::fake::IsOnDevice(from, bytes)) return ncclInvalidArgument;
  const fs::path file = comm->link->Next("message", comm->link->rank, peer);
  if (open_group) open_group->sends_to.insert(peer);
  return Add(comm, stream, {{{file, peer, static_cast<const char*>(from), nullptr, bytes}}});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = count * SizeOf(kTypes[type]);
  if (!tandem::fake::IsOnDevice(to, bytes)) return ncclInvalidArgument;
  const fs::path file = comm->link->Next("message", peer, comm->link->rank);
  if (open_group) open_group->receives_from.insert(peer);
  return Add(comm, stream, {{{file, peer, nullptr, static_cast<char*>(to), bytes}}});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = count * SizeOf(kTypes[type]);
  const size_t all = bytes * comm->link->size;
  return Collective("gather", from, bytes, to, all, comm, stream, [=](auto* inputs) { std::memcpy(to, inputs, all); });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = count * SizeOf(kTypes[type]);
  return Collective(Str("broadcast", root), comm->link->rank == root ? from : to, bytes, to, bytes, comm, stream,
                    [=](const char* inputs) { std::memcpy(to, inputs + root * bytes, bytes); });
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return Reduction("all", from, to, count, type, op, 0, 1, comm, stream);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Reduction("one", from, to, count, type, op, comm->link->rank == root ? 0 : -1, 1, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return Reduction("scatter", from, to, count, type, op, comm->link->rank, comm->link->size, comm, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
