#include "distributed/communicators/mpi/runtime.h"

#include <dlfcn.h>
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>
#include <random>
#include <thread>

#include "tandem/error.h"

namespace tandem::communicators::mpi {
namespace {

constexpr int kUnusedTag = 0;

// Calls take turns, which every transport of Open MPI supports.
std::mutex mutex;
// Apart from whatever an embedding program does with MPI.
MPI_Comm world = MPI_COMM_NULL;

void RequireSuccess(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(status, text, &length);
  Fail(Code::kAborted, "MPI could not ", action, ": ", text);
}

// A transfer may count as done here while MPI still holds a last word for the other side, which it sends only when it
// is next called. Without this thread, that could be never.
std::jthread& Flusher() {
  static auto& flusher = *new std::jthread([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      const std::lock_guard lock(mutex);
      int has_message = 0;
      MPI_Iprobe(MPI_ANY_SOURCE, kUnusedTag, world, &has_message, MPI_STATUS_IGNORE);
    }
  });
  return flusher;
}

// Called as MPI ends, whoever ends it.
int StopFlusher(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  Flusher() = {};
  return MPI_SUCCESS;
}

const std::shared_future<Address>& Started();

void Finalize() {
  // A start that is stuck is still inside MPI.
  if (Started().wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (world != MPI_COMM_NULL) Flusher() = {};
  if (has_ended == 0) MPI_Finalize();
}

// Open MPI would look where it was built to be installed.
void PointToFiles() {
  // The texts of its messages are borrowed from mpirun.
  if (const char* libraries = std::getenv("OMPI_LIBDIR_LOC")) {
    setenv("OPAL_PKGDATADIR", Str(libraries, "/../share/openmpi").c_str(), 0);
  }
  Dl_info library{};
  if (dladdr(MPI_COMM_WORLD, &library) == 0) return;
  const std::string path = library.dli_fname;
  setenv("PMIX_MCA_mca_base_component_path", path.substr(0, path.rfind('/')).c_str(), 0);
}

Address Start() {
  int is_started = 0;
  int level = 0;
  MPI_Initialized(&is_started);
  if (is_started == 0) {
    PointToFiles();
    // Without these, a process aborts when another dies, or cannot exit afterwards.
    setenv("OMPI_MCA_mpi_ft_enable", "1", 0);
    setenv("OMPI_MCA_async_mpi_finalize", "1", 0);
    RequireSuccess(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level), "start");
    std::atexit(Finalize);
  }
  MPI_Query_thread(&level);
  if (level < MPI_THREAD_SERIALIZED) Fail(Code::kFailedPrecondition, "start MPI with MPI_THREAD_SERIALIZED or more");
  RequireSuccess(MPI_Comm_dup(MPI_COMM_WORLD, &world), "make a communicator");
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  Address address;
  MPI_Comm_rank(world, &address.process);
  std::random_device random;
  address.world = uint64_t{random()} << 32 | random();
  RequireSuccess(MPI_Bcast(&address.world, 1, MPI_UINT64_T, 0, world), "reach the other processes");
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, StopFlusher, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  Flusher();
  return address;
}

// MPI's start has no timeout, so it runs on a thread that can be left behind. The first call begins it.
const std::shared_future<Address>& Started() {
  static const auto& started = *new std::shared_future<Address>([] {
    std::packaged_task<Address()> task(Start);
    std::future<Address> result = task.get_future();
    std::thread(std::move(task)).detach();
    return result;
  }());
  return started;
}

}  // namespace

bool AwaitStart(double timeout_seconds) {
  // A longer time would overflow the clock.
  constexpr double kLongestSeconds = 1e9;
  const std::chrono::duration<double> limit(timeout_seconds > 0 ? std::min(timeout_seconds, kLongestSeconds)
                                                                : kLongestSeconds);
  return Started().wait_for(limit) == std::future_status::ready;
}

Address NewAddress(int tags) {
  const std::lock_guard lock(mutex);
  static Address next = Started().get();
  int* last_tag = nullptr;
  int is_known = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&last_tag), &is_known);
  if (next.first_tag == kUnusedTag || next.first_tag > *last_tag - tags) next.first_tag = kUnusedTag + 1;
  const Address address = next;
  next.first_tag += tags;
  return address;
}

Request::~Request() {
  if (handle_ == nullptr) return;
  const std::lock_guard lock(mutex);
  auto* request = static_cast<MPI_Request>(handle_);
  if (receives_) MPI_Cancel(&request);
  MPI_Request_free(&request);
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it looks for the wait in the same function.
void Request::Send(const void* bytes, int64_t count, int process, int tag) {
  const std::lock_guard lock(mutex);
  MPI_Request request = MPI_REQUEST_NULL;
  RequireSuccess(MPI_Issend(bytes, static_cast<int>(count), MPI_BYTE, process, tag, world, &request), "send");
  handle_ = request;
  receives_ = false;
}

void Request::Receive(void* bytes, int64_t count, int process, int tag) {
  const std::lock_guard lock(mutex);
  MPI_Request request = MPI_REQUEST_NULL;
  RequireSuccess(MPI_Irecv(bytes, static_cast<int>(count), MPI_BYTE, process, tag, world, &request), "receive");
  handle_ = request;
  receives_ = true;
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

bool Request::IsDone() {
  if (handle_ == nullptr) return true;
  const std::lock_guard lock(mutex);
  auto* request = static_cast<MPI_Request>(handle_);
  int is_done = 0;
  const int status = MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
  if (request == MPI_REQUEST_NULL) handle_ = nullptr;
  RequireSuccess(status, "finish a transfer");
  return is_done != 0;
}

}  // namespace tandem::communicators::mpi
