#include "plugins/devices/common/thread_pool.h"

#include <chrono>
#include <exception>

#include "tandem/error.h"

namespace tandem::devices {
namespace {

constexpr uint32_t kHiring = uint32_t{1} << 31;
// Long enough to bridge the gap between two kernels, and short enough not to starve another rank.
constexpr std::chrono::microseconds kSpinTime(100);

// Returns the new value.
uint32_t AwaitChange(const std::atomic<uint32_t>& word, uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (word == old && std::chrono::steady_clock::now() < deadline) __builtin_ia32_pause();
  word.wait(old);
  return word;
}

}  // namespace

ThreadPool::ThreadPool(int thread_count)
    : c_{TDM_END_OF(TdmThreadPool, run), this, thread_count,
         [](void* self, int64_t task_count, decltype(Job::body) body, void* closure) {
           static_cast<ThreadPool*>(self)->Run({task_count, body, closure});
         }} {}

ThreadPool::~ThreadPool() {
  closing_ = true;
  ++news_;
  news_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::Run(const Job& job) {
  if (job.task_count <= 1 || c_.thread_count == 1 || busy_.exchange(true)) {
    for (int64_t task = 0; task < job.task_count; ++task) job.body(job.closure, task, 0);
    return;
  }
  if (!started_) StartWorkers();
  job_ = job;
  next_task_.store(0, std::memory_order_relaxed);
  crew_ = kHiring;
  ++news_;
  news_.notify_all();
  TakeTasks(0);
  for (uint32_t crew = crew_ -= kHiring; crew != 0;) crew = AwaitChange(crew_, crew);
  busy_ = false;
}

void ThreadPool::StartWorkers() {
  started_ = true;
  try {
    for (int thread = 1; thread < c_.thread_count; ++thread) workers_.emplace_back(&ThreadPool::Work, this, thread);
  } catch (const std::exception& error) {
    TANDEM_LOG(TDM_LOG_WARNING, "going on with ", workers_.size() + 1, " of ", c_.thread_count,
               " threads: ", error.what());
  }
}

void ThreadPool::Work(int thread) {
  for (uint32_t seen = news_; !closing_; seen = AwaitChange(news_, seen)) {
    if (!JoinCrew()) continue;
    TakeTasks(thread);
    if (--crew_ == 0) crew_.notify_one();
  }
}

bool ThreadPool::JoinCrew() {
  for (uint32_t crew = crew_; (crew & kHiring) != 0;) {
    if (crew_.compare_exchange_weak(crew, crew + 1)) return true;
  }
  return false;
}

void ThreadPool::TakeTasks(int thread) {
  const Job job = job_;
  for (int64_t task = 0; (task = next_task_.fetch_add(1, std::memory_order_relaxed)) < job.task_count;) {
    job.body(job.closure, task, thread);
  }
}

}  // namespace tandem::devices
