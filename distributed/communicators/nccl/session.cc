#include "distributed/communicators/nccl/session.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "distributed/communicators/common/explain.h"

namespace tandem::communicators::nccl {
namespace {

constexpr int kOldestVersion = NCCL_VERSION(2, 27, 0);
constexpr auto kPatrolInterval = std::chrono::milliseconds(20);
// Long enough to send what a finished call has left in NCCL's buffers.
constexpr double kCloseSeconds = 5;

ncclResult_t StateOf(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t result = ncclCommGetAsyncError(comm, &state);
  return result == ncclSuccess ? state : result;
}

}  // namespace

Session::Session(const Member& self) : self_(self) {
  int version = 0;
  if (ncclGetVersion(&version) != ncclSuccess || version < kOldestVersion) {
    Fail(Code::kUnavailable, "NCCL ", version / 10000, ".", version / 100 % 100,
         " is too old; put 2.27 or later on LD_LIBRARY_PATH");
  }
  // This variable, or NCCL's configuration file, would override `blocking`, and then no deadline would hold.
  static std::once_flag once;
  std::call_once(once, [] { setenv("NCCL_COMM_BLOCKING", "0", /*replace=*/1); });
  patrol_ = std::thread(&Session::Patrol, this);
}

Session::~Session() {
  Lock lock(mutex_);
  closing_ = true;
  closing_changed_.notify_one();
  lock.unlock();
  patrol_.join();

  const Deadline deadline(kCloseSeconds);
  for (auto next = comms_.begin(); next != comms_.end(); next = comms_.erase(next)) {
    ncclResult_t state = ncclCommFinalize(next->second);
    for (; state == ncclInProgress && !deadline.has_passed(); deadline.Pause()) state = StateOf(next->second);
    if (state != ncclSuccess) break;
    if (const ncclResult_t result = ncclCommDestroy(next->second); result != ncclSuccess) {
      TANDEM_LOG(1, "ncclCommDestroy gave: ", ncclGetErrorString(result));
    }
  }
  watched_.clear();
  Abort(Error(Code::kCancelled, "the communicator is closed"));
}

void Session::ThrowIfFailed() {
  const Lock lock(mutex_);
  if (failure_) throw Error(*failure_);
}

Error Session::Failure(ncclResult_t result, const std::string& what) const {
  const bool is_about_peer = result == ncclRemoteError || result == ncclSystemError;
  return {is_about_peer ? Code::kAborted : Code::kInternal,
          Str("NCCL failed on rank ", self_.rank, " in ", what, ": ", ncclGetErrorString(result), ": ",
              ncclGetLastError(nullptr), "; NCCL_DEBUG=WARN tells more")};
}

Error Session::Timeout(const std::string& what) const {
  return {Code::kDeadlineExceeded, Str("rank ", self_.rank, " waited ", self_.timeout, " s in ", what,
                                       "; a peer is slow, has left or makes another call")};
}

ncclComm_t Session::Find(const Group& group) {
  const Lock lock(mutex_);
  const auto known = comms_.find(group);
  return known == comms_.end() ? nullptr : known->second;
}

ncclComm_t Session::Join(const Group& group, int position, const ncclUniqueId& id) {
  Lock lock(mutex_);
  if (failure_) throw Error(*failure_);
  current_ = Str("the start of a communicator among ", NameRanks({group.begin(), group.end()}));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  const ncclResult_t result = ncclCommInitRankConfig(&comm, static_cast<int>(group.size()), id, position, &config);
  if (comm != nullptr) comms_[group] = comm;
  Settle(lock, comm, result == ncclSuccess ? ncclInProgress : result);
  return comm;
}

// The communicators do not block, so any call may go on in a thread of NCCL's. Until it is done, nothing else may touch
// the communicator or the stream.
void Session::Settle(Lock& lock, ncclComm_t comm, ncclResult_t result) {
  const Deadline deadline(self_.timeout);
  while (result == ncclInProgress && !failure_ && (result = StateOf(comm)) == ncclInProgress) {
    if (deadline.has_passed()) Abort(Timeout(current_));
    lock.unlock();
    deadline.Pause();
    lock.lock();
  }
  if (result != ncclSuccess && !failure_) Abort(Failure(result, current_));
  if (failure_) throw Error(*failure_);
}

void Session::Submit(ncclComm_t comm, const std::function<ncclResult_t()>& body) {
  Lock lock(mutex_);
  if (failure_) throw Error(*failure_);
  ncclResult_t result = ncclGroupStart();
  if (result == ncclSuccess) {
    const ncclResult_t of_body = body();
    result = ncclGroupEnd();
    if (of_body != ncclSuccess && of_body != ncclInProgress) result = of_body;
  }
  Settle(lock, comm, result);
}

cuda::OwnedEvent Session::TakeEvent() {
  if (idle_events_.empty()) return cuda::NewEvent();
  cuda::OwnedEvent event = std::move(idle_events_.back());
  idle_events_.pop_back();
  return event;
}

void Session::Watch(ncclComm_t comm, const cuda::StreamContext& where, std::string what,
                    const std::function<void()>& queue) {
  Lock lock(mutex_);
  if (failure_) throw Error(*failure_);
  DropFinished();
  if (!watched_.empty() && watched_.back().where.stream != where.stream) {
    TANDEM_CUDA(cudaStreamWaitEvent, where.stream, watched_.back().finished.get(), cudaEventWaitDefault);
  }
  current_ = what;
  Watched call{comm, where, std::move(what), TakeEvent(), TakeEvent()};
  // CUDA blocks a thread whose stream is too far behind, and the patrol must be able to free it.
  lock.unlock();
  try {
    TANDEM_CUDA(cudaEventRecord, call.started.get(), where.stream);
    queue();
    TANDEM_CUDA(cudaEventRecord, call.finished.get(), where.stream);
  } catch (const Error& error) {
    // Part of the call may be on the stream, where nothing would watch it.
    lock.lock();
    Abort(error);
    throw;
  }
  lock.lock();
  if (failure_) throw Error(*failure_);
  watched_.push_back(std::move(call));
}

void Session::DropFinished() {
  while (!watched_.empty() && cuda::HasHappened(watched_.front().finished.get())) {
    idle_events_.push_back(std::move(watched_.front().started));
    idle_events_.push_back(std::move(watched_.front().finished));
    watched_.pop_front();
  }
}

void Session::Inspect() {
  DropFinished();
  if (watched_.empty()) return;
  Watched& call = watched_.front();
  const ncclResult_t state = StateOf(call.comm);
  if (state != ncclSuccess && state != ncclInProgress) return Abort(Failure(state, call.what));
  if (!call.deadline && cuda::HasHappened(call.started.get())) call.deadline.emplace(self_.timeout);
  if (call.deadline && call.deadline->has_passed()) Abort(Timeout(call.what));
}

void Session::Patrol() {
  cuda::LogIfFailed(cudaSetDevice(self_.gpu));
  Lock lock(mutex_);
  while (!closing_changed_.wait_for(lock, kPatrolInterval, [&] { return closing_; })) {
    try {
      Inspect();
    } catch (const Error& error) {
      Abort(error);
    }
  }
}

// An aborted call ends as if it had succeeded, so the device must learn first that its result is not to be used.
void Session::Abort(const Error& error) {
  if (failure_) return;
  failure_ = error;
  const auto queued = std::ranges::find_if(watched_, [](const Watched& call) {
    return call.where.device != nullptr && cudaEventQuery(call.finished.get()) != cudaSuccess;
  });
  if (queued != watched_.end()) {
    queued->where.device->raise(queued->where.device, static_cast<int32_t>(error.code()), error.what());
  }
  // Kept until after the abort, as destroying an event can wait for a stuck kernel.
  const auto abandoned = std::exchange(watched_, {});
  if (comms_.empty()) return;
  // As one group, since each abort waits for its own kernels, which may stand behind those of another communicator.
  ncclGroupStart();
  for (const auto& [group, comm] : comms_) ncclCommAbort(comm);
  if (const ncclResult_t result = ncclGroupEnd(); result != ncclSuccess) {
    TANDEM_LOG(1, "ncclCommAbort gave: ", ncclGetErrorString(result));
  }
  comms_.clear();
}

}  // namespace tandem::communicators::nccl
