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

// Starts MPI if need be, which waits for the other processes to do so, and sets `tags` tags aside.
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
