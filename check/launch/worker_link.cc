#include "check/launch/worker_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "absl/strings/escaping.h"
#include "check/messages/wire.h"
#include "io/file.h"

namespace tandem::harness {
namespace {

constexpr const char* kSocketName = "the connection to the launcher";

}  // namespace

struct PhaseBoard::Shared {
  static constexpr size_t kRoom = 2048;
  // The version is odd while the bytes are being written.
  std::atomic<uint64_t> version;
  std::atomic<size_t> size;
  std::atomic<char> bytes[kRoom];
};

int PhaseBoard::Create() {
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

void PhaseBoard::Post(Phase phase) const {
  for (std::string* text : {&phase.pass, &phase.situation}) text->resize(std::min(text->size(), Shared::kRoom / 3));
  const std::string bytes = Serialize(phase);
  ++shared_->version;
  shared_->size = bytes.size();
  for (size_t i = 0; i < bytes.size(); ++i) shared_->bytes[i].store(bytes[i], std::memory_order_release);
  ++shared_->version;
}

std::optional<Phase> PhaseBoard::ReadIfChanged() {
  constexpr int kTries = 100;
  for (int attempt = 0; attempt < kTries && shared_->version != seen_; ++attempt) {
    const uint64_t version = shared_->version;
    const std::string bytes(shared_->bytes, shared_->bytes + std::min<size_t>(shared_->size, Shared::kRoom));
    if (version % 2 != 0 || version != shared_->version) continue;
    seen_ = version;
    return Parse<Phase>(bytes);
  }
  return std::nullopt;
}

std::string Describe(const Phase& phase) {
  constexpr const char* kRoles[] = {"", " without the passes", " with the passes", " unsharded", " without the passes"};
  if (phase.activity.empty()) return "starting";
  return Str(phase.activity, phase.pass.empty() ? "" : ", in the pass " + phase.pass,
             phase.in_float64 ? " in float64" : "", kRoles[static_cast<int>(phase.role)],
             phase.situation.empty() ? "" : " (" + phase.situation + ")");
}

WorkerLink::WorkerLink(int rank, int socket, int board) : rank_(rank), socket_(socket), board_(board) {
  fcntl(socket_, F_SETFD, FD_CLOEXEC);
  close(board);
}

std::optional<JobFiles> WorkerLink::NextJob() {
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
  return JobFiles{folder};
}

void WorkerLink::Send(std::string_view message) const {
  io::WriteFully(socket_, absl::Base64Escape(message) + "\n", kSocketName);
}

void WorkerLink::Done() const {
  // What the job printed belongs in its own log.
  std::fflush(nullptr);
  Send("");
}

void RethrowAsBadInput() {
  try {
    internal::Throw(internal::CurrentExceptionToError());
  } catch (const Error& error) {
    throw BadInput(error);
  }
}

JobResult CurrentFailure(const WorkerLink& link) {
  JobResult failure{{.ok = false, .failed_rank = link.rank()}, link.phase()};
  try {
    throw;
  } catch (const BadInput&) {
    failure.bad_input = true;
  } catch (const io::DiskFull&) {
    failure.is_machine_fault = true;
  } catch (...) {
    failure.failed_step = link.phase().step;
  }
  TdmError* error = internal::CurrentExceptionToError();
  failure.code = static_cast<Code>(Api().error_code(error));
  failure.message = Api().error_message(error);
  Api().error_destroy(error);
  return failure;
}

}  // namespace tandem::harness
