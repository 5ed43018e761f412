#include "testing/harness/worker_link.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "testing/files/file.h"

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

WorkerLink* WorkerLink::Current() {
  static WorkerLink* const link = [] {
    const int rank = TakeNumber(kWorkerRankVariable);
    return rank < 0 ? nullptr : new WorkerLink(rank, TakeNumber(kWorkerSocketVariable));
  }();
  return link;
}

WorkerLink::WorkerLink(int rank, int socket) : rank_(rank), socket_(socket) { fcntl(socket_, F_SETFD, FD_CLOEXEC); }

std::optional<LaunchFiles> WorkerLink::NextJob() {
  if (std::exchange(has_job_, false)) {
    // What the job printed belongs in its own log.
    std::fflush(stdout);
    files::WriteFully(socket_, "\n", kSocketName);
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
  if (!phase.empty()) files::WriteFully(socket_, phase + "\n", kSocketName);
}

}  // namespace tandem::harness
