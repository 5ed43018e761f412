// The process's one use of the MPI library. Any thread may call these.
#ifndef DISTRIBUTED_COMMUNICATORS_MPI_RUNTIME_H_
#define DISTRIBUTED_COMMUNICATORS_MPI_RUNTIME_H_

#include <cstdint>

namespace tandem::communicators::mpi {

// Where one of a job's ranks receives. Several ranks may be threads of one MPI process.
struct Address {
  // Processes can reach each other only if this is equal.
  uint64_t world = 0;
  int process = -1;
  int first_tag = 0;
};

// Starts MPI if need be, which waits for all of its processes to do so. Returns false if that takes longer than
// `timeout_seconds`, unless those are 0. The start then goes on in the background, since MPI cannot cancel it.
bool AwaitStart(double timeout_seconds);

// Sets `tags` tags aside. MPI must have started.
Address NewAddress(int tags);

// A send or a receive. One that is dropped while it is under way may still use its buffer, for ever.
class Request {
 public:
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  // It is done only once the other side has begun to receive.
  void Send(const void* bytes, int64_t count, int process, int tag);
  void Receive(void* bytes, int64_t count, int process, int tag);
  // Also lets MPI work. Throws Aborted if the transfer has failed.
  bool IsDone();

 private:
  // An MPI_Request, which Open MPI makes a pointer; null if nothing is under way.
  void* handle_ = nullptr;
  bool receives_ = false;
};

}  // namespace tandem::communicators::mpi

#endif  // DISTRIBUTED_COMMUNICATORS_MPI_RUNTIME_H_
