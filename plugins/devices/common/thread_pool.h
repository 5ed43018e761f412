// The threads that kernels share their work among.
#ifndef PLUGINS_DEVICES_COMMON_THREAD_POOL_H_
#define PLUGINS_DEVICES_COMMON_THREAD_POOL_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "tandem/c/runtime.h"

namespace tandem::devices {

// Implements TdmThreadPool. The caller is thread 0, and never waits for a worker that has not taken a task, so a
// crowded machine slows a job down but does not stall it. A job that finds the pool busy runs on its caller alone.
class ThreadPool {
 public:
  // The workers start with the first job.
  explicit ThreadPool(int thread_count);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  const TdmThreadPool* c() const { return &c_; }

 private:
  struct Job {
    int64_t task_count;
    void (*body)(void* closure, int64_t task, int32_t thread);
    void* closure;
  };

  void Run(const Job& job);
  void StartWorkers();
  void Work(int thread);
  bool JoinCrew();
  void TakeTasks(int thread);

  TdmThreadPool c_;
  std::vector<std::thread> workers_;
  bool started_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<bool> closing_ = false;
  // Changes whenever the workers have something to look at.
  alignas(64) std::atomic<uint32_t> news_ = 0;
  // The number of workers inside `job_`, plus a flag while more may join. `job_` changes only while this is 0.
  alignas(64) std::atomic<uint32_t> crew_ = 0;
  Job job_{};
  alignas(64) std::atomic<int64_t> next_task_ = 0;
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_THREAD_POOL_H_
