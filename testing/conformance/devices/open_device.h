// A device as tests drive it: straight through its C table, with errors as exceptions.
#ifndef TESTING_CONFORMANCE_DEVICES_OPEN_DEVICE_H_
#define TESTING_CONFORMANCE_DEVICES_OPEN_DEVICE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/plugin.h"

namespace tandem::test {

// Owns what it creates.
class OpenDevice {
 public:
  using Body = std::function<void(const TdmLaunch&)>;

  explicit OpenDevice(const std::string& name, int threads = 1, int64_t seed = 0)
      : table(GetEntry<TdmDevice>(TDM_INTERFACE_DEVICE, name)) {
    ThrowIfError(table.open(Attr(Attrs{{"index", 0}, {"threads", threads}, {"seed", seed}}).c(), &self));
  }
  OpenDevice(const OpenDevice&) = delete;
  OpenDevice& operator=(const OpenDevice&) = delete;
  ~OpenDevice() {
    for (void* stream : streams_) table.stream_destroy(stream);
    for (void* event : events_) table.event_destroy(event);
    for (const auto& [memory, bytes] : blocks_) table.free(self, memory, bytes);
    table.close(self);
  }

  template <class T = int>
  T* Allocate(size_t count = 1) {
    void* memory = nullptr;
    ThrowIfError(table.allocate(self, count * sizeof(T), &memory));
    blocks_.emplace_back(memory, count * sizeof(T));
    return static_cast<T*>(memory);
  }
  void* NewStream() {
    void* stream = nullptr;
    ThrowIfError(table.stream_create(self, &stream));
    return streams_.emplace_back(stream);
  }
  void* NewEvent() {
    void* event = nullptr;
    ThrowIfError(table.event_create(self, &event));
    return events_.emplace_back(event);
  }
  const TdmThreadPool& pool() const { return *table.thread_pool(self); }

  // The last of `buffers` is the result, and the others are the operands.
  void Launch(void* stream, std::vector<void*> buffers, Body body, void* workspace = nullptr) {
    Queued& queued = launches_.emplace_back(Queued{std::move(buffers), std::move(body), {}});
    const int32_t results = queued.buffers.empty() ? 0 : 1;
    const auto operands = static_cast<int32_t>(queued.buffers.size()) - results;
    queued.launch = {TDM_END_OF(TdmLaunch, label),
                     queued.buffers.data(),
                     operands,
                     results,
                     workspace,
                     nullptr,
                     &pool(),
                     {},
                     "test"};
    const auto call = [](void* state, const TdmLaunch* launch) {
      return CatchErrors([&] { (*static_cast<Body*>(state))(*launch); });
    };
    ThrowIfError(table.launch(stream, call, &queued.body, &queued.launch));
  }
  void Store(void* stream, int* cell, int value) {
    Launch(stream, {cell}, [value](const TdmLaunch& launch) { *static_cast<int*>(launch.buffers[0]) = value; });
  }
  template <class T>
  void Copy(void* stream, int32_t direction, T* destination, const T* source, size_t count = 1) const {
    ThrowIfError(table.copy(stream, direction, destination, source, count * sizeof(T)));
  }
  // Synchronises the stream.
  template <class T>
  std::vector<T> Download(void* stream, const T* source, size_t count = 1) const {
    std::vector<T> values(count);
    Copy(stream, TDM_DEVICE_TO_HOST, values.data(), source, count);
    Synchronize(stream);
    return values;
  }

  void Record(void* event, void* stream) const { ThrowIfError(table.event_record(event, stream)); }
  void Wait(void* event, void* stream) const { ThrowIfError(table.event_wait(event, stream)); }
  // Makes `later` wait for what is queued on `earlier`.
  void Join(void* earlier, void* later) {
    void* event = NewEvent();
    Record(event, earlier);
    Wait(event, later);
  }
  void Synchronize(void* stream) const { ThrowIfError(table.stream_synchronize(stream)); }
  void SynchronizeEvent(void* event) const { ThrowIfError(table.event_synchronize(event)); }

  const TdmDevice& table;
  void* self = nullptr;

 private:
  struct Queued {
    std::vector<void*> buffers;
    Body body;
    TdmLaunch launch;
  };

  std::deque<Queued> launches_;
  std::vector<void*> streams_;
  std::vector<void*> events_;
  std::vector<std::pair<void*, size_t>> blocks_;
};

}  // namespace tandem::test

#endif  // TESTING_CONFORMANCE_DEVICES_OPEN_DEVICE_H_
