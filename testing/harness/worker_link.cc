#include "testing/harness/worker_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "io/file.h"

namespace tandem::harness {
namespace {

constexpr const char* kSocketName = "the connection to the launcher";

// So that the worker's own children do not take themselves for workers.
int TakeNumber(const char* variable) {
  const char* value = std::getenv(variable);
  const int number = value == nullptr ? -1 : std::stoi(value);
  unsetenv(variable);
  return number;
}

}  // namespace

struct PhaseBoard::Shared {
  static constexpr size_t kRoom = 240;
  // Odd while the text is being written.
  std::atomic<uint64_t> version;
  // Ended by a zero byte, if there is room.
  std::atomic<char> text[kRoom];
};

int PhaseBoard::NewDescriptor() {
  const int descriptor = memfd_create("tandem-phase", MFD_CLOEXEC);
  if (descriptor >= 0 && ftruncate(descriptor, sizeof(Shared)) == 0) return descriptor;
  const int number = errno;
  if (descriptor >= 0) close(descriptor);
  Fail(Code::kResourceExhausted, "cannot make memory to share with a worker: ", std::strerror(number));
}

PhaseBoard::PhaseBoard(int descriptor)
    : shared_(static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0))) {
  if (shared_ == MAP_FAILED) Fail(Code::kResourceExhausted, "cannot map ", kSocketName, ": ", std::strerror(errno));
}

PhaseBoard::~PhaseBoard() { munmap(shared_, sizeof(Shared)); }

void PhaseBoard::Post(std::string_view phase) const {
  phase.remove_prefix(phase.size() - std::min(phase.size(), Shared::kRoom));
  ++shared_->version;
  for (size_t i = 0; i <= phase.size() && i < Shared::kRoom; ++i) {
    shared_->text[i].store(i < phase.size() ? phase[i] : '\0', std::memory_order_release);
  }
  ++shared_->version;
}

std::optional<std::string> PhaseBoard::TakeNews() {
  constexpr int kTries = 100;
  for (int attempt = 0; attempt < kTries && shared_->version != seen_; ++attempt) {
    const uint64_t version = shared_->version;
    std::string phase;
    for (size_t i = 0; i < Shared::kRoom && shared_->text[i] != '\0'; ++i) phase += shared_->text[i];
    if (version % 2 != 0 || version != shared_->version) continue;
    seen_ = version;
    return phase;
  }
  return std::nullopt;
}

WorkerLink* WorkerLink::Current() {
  static WorkerLink* const link = [] {
    const int rank = TakeNumber(kWorkerRankVariable);
    return rank < 0 ? nullptr
                    : new WorkerLink(rank, TakeNumber(kWorkerSocketVariable), TakeNumber(kWorkerBoardVariable));
  }();
  return link;
}

WorkerLink::WorkerLink(int rank, int socket, int board) : rank_(rank), socket_(socket), board_(board) {
  fcntl(socket_, F_SETFD, FD_CLOEXEC);
  close(board);
}

std::optional<LaunchFiles> WorkerLink::NextJob() {
  if (std::exchange(has_job_, false)) {
    // What the job printed belongs in its own log.
    std::fflush(stdout);
    io::WriteFully(socket_, "\n", kSocketName);
  }
  // The launcher sends no job before the last is done, so this cannot read too far.
  std::string folder;
  while (!folder.ends_with('\0')) {
    char chunk[1024];
    const ssize_t count = read(socket_, chunk, sizeof chunk);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return std::nullopt;
    folder.append(chunk, count);
  }
  folder.pop_back();
  has_job_ = true;
  return LaunchFiles{folder};
}

void WorkerLink::Announce(std::string phase) const {
  std::replace(phase.begin(), phase.end(), '\n', ' ');
  if (!phase.empty()) board_.Post(phase);
}

}  // namespace tandem::harness
