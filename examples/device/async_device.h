// A small device. Its memory comes from the heap, and a stream is a chain of futures.
#ifndef EXAMPLES_DEVICE_ASYNC_DEVICE_H_
#define EXAMPLES_DEVICE_ASYNC_DEVICE_H_

#include <cstring>
#include <functional>
#include <future>
#include <new>
#include <utility>

#include "tandem/device.h"

namespace example {

class AsyncDevice {
 public:
  explicit AsyncDevice(const tandem::DeviceOptions& /*options*/) {}

  size_t memory_bytes() const { return size_t{1} << 30; }
  void* Allocate(size_t bytes) const {
    if (bytes > memory_bytes()) tandem::Fail(tandem::Code::kResourceExhausted, "cannot allocate ", bytes, " bytes");
    return operator new(bytes, kAlignment);
  }
  void Free(void* memory, size_t /*bytes*/) const { operator delete(memory, kAlignment); }

  struct Event {
    explicit Event(AsyncDevice& /*device*/) {}
    void Synchronize() const { Finish(work); }

    std::shared_future<void> work;
  };

  class Stream {
   public:
    explicit Stream(AsyncDevice& /*device*/) {}
    ~Stream() {
      if (last_.valid()) last_.wait();
    }

    void Launch(TdmLaunchFunction function, void* state, TdmLaunch launch) {
      launch.stream = this;
      Queue([=] { tandem::ThrowIfError(function(state, &launch)); });
    }
    void Copy(int32_t /*direction*/, void* destination, const void* source, size_t bytes) {
      Queue([=] { std::memmove(destination, source, bytes); });
    }
    void Record(Event& event) const { event.work = last_; }
    void Wait(Event& event) {
      Queue([work = event.work] { Finish(work); });
    }
    void Synchronize() { Finish(std::exchange(last_, {})); }

   private:
    // A task first waits for the one before it. If that one threw, so does this one, which poisons the stream.
    void Queue(std::function<void()> task) {
      last_ = std::async(std::launch::async, [before = last_, task = std::move(task)]() mutable {
        Finish(std::exchange(before, {}));
        task();
      });
    }

    std::shared_future<void> last_;
  };

 private:
  static constexpr std::align_val_t kAlignment{64};

  // Waits for the work, if there is any, and throws what it threw.
  static void Finish(const std::shared_future<void>& work) {
    if (work.valid()) work.get();
  }
};

}  // namespace example

#endif  // EXAMPLES_DEVICE_ASYNC_DEVICE_H_
