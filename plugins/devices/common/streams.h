// Streams as worker threads, with the events and the poison that TdmDevice describes.
#ifndef PLUGINS_DEVICES_COMMON_STREAMS_H_
#define PLUGINS_DEVICES_COMMON_STREAMS_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <variant>
#include <vector>

#include "tandem/error.h"

namespace tandem::devices {

struct LaunchWork {
  TdmLaunchFunction function;
  void* state;
  const TdmLaunch* launch;
};

struct CopyWork {
  int32_t direction;
  void* destination;
  const void* source;
  size_t bytes;
};

using Delay = std::chrono::microseconds;

// Does the work of streams, on their threads. What it throws poisons the stream.
class Performer {
 public:
  virtual ~Performer() = default;

  // `launch` is the caller's, with its stream filled in.
  virtual void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) = 0;
  virtual void Copy(const CopyWork& copy) = 0;
  // How long to hold back the launch or copy that is being queued, given the delay of the one before it on its stream
  // (none after a synchronisation). A delay ends early once nothing can overtake the work: when the host is waiting,
  // and no other stream is at work with a shorter delay. Calls never overlap.
  virtual Delay NextDelay(std::optional<Delay> /*previous*/) { return Delay::zero(); }
};

// The streams and events of one device. Thread-safe. Queuing allocates only while a queue is longer than ever before.
class Streams {
  // A count that only grows, and the value that someone waits for it to reach.
  struct Milestone {
    const uint64_t* count;
    uint64_t target;
    bool reached() const { return *count >= target; }
  };

 public:
  // Must outlive the queued records and waits that name it.
  struct Event {
    uint64_t recorded = 0;
    uint64_t signalled = 0;
    std::optional<Error> poison = {};
  };

 private:
  struct Signal {
    Event* event;
  };
  struct Await {
    Event* event;
    Milestone milestone;
  };
  struct Task {
    std::variant<LaunchWork, CopyWork, Signal, Await> action;
    Delay delay = Delay::zero();
  };

 public:
  class Stream {
    friend Streams;
    enum class Phase { kIdle, kHeldBack, kPerforming };

    // The oldest unfinished task, or null.
    const Task* front() const { return head_ < queue_.size() ? &queue_[head_] : nullptr; }
    // Whether that task is a launch or a copy.
    bool has_work() const;
    void Pop();

    std::vector<Task> queue_;
    size_t head_ = 0;
    uint64_t queued_ = 0;
    uint64_t finished_ = 0;
    Phase phase_ = Phase::kIdle;
    bool closing_ = false;
    std::optional<Delay> last_delay_;
    std::optional<Error> poison_;
    std::condition_variable wake_;
    // Starts with the first launch or copy.
    std::thread thread_;
  };

  explicit Streams(Performer* performer) : performer_(performer) {}

  Stream* Create();
  // Finishes the queued work first. Every stream must be destroyed before this object is.
  void Destroy(Stream* stream);

  void Queue(Stream& stream, const LaunchWork& launch) { QueueWork(stream, {launch}); }
  void Queue(Stream& stream, const CopyWork& copy) { QueueWork(stream, {copy}); }
  void Record(Event& event, Stream& stream);
  // Waiting for an event that was never recorded does nothing.
  void Wait(Event& event, Stream& stream);

  // These throw the poison.
  void Synchronize(Stream& stream);
  void Synchronize(Event& event);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void QueueWork(Stream& stream, Task task);
  void Serve(Stream& stream);
  std::optional<Error> Perform(const Task& task, Stream& stream) const;

  // These need `mutex_`.
  void Push(Stream& stream, const Task& task);
  void Block(Lock& lock, const Milestone& milestone);
  void Advance();
  static bool PassEvent(Stream& stream);
  bool CanBeOvertaken(const Stream& stream) const;

  Performer* performer_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Stream>> streams_;
  // What the threads outside the device are waiting for.
  std::vector<const Milestone*> host_waits_;
  std::condition_variable host_wake_;
};

}  // namespace tandem::devices

#endif  // PLUGINS_DEVICES_COMMON_STREAMS_H_
