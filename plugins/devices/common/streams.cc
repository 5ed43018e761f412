#include "plugins/devices/common/streams.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tandem::devices {

bool Streams::Stream::has_work() const {
  const Task* task = front();
  return task != nullptr &&
         (std::holds_alternative<LaunchWork>(task->action) || std::holds_alternative<CopyWork>(task->action));
}

void Streams::Stream::Pop() {
  ++finished_;
  // Moving the rest down only when it is the smaller part keeps the cost of a task constant.
  if (++head_ * 2 >= queue_.size()) {
    queue_.erase(queue_.begin(), queue_.begin() + static_cast<ptrdiff_t>(std::exchange(head_, 0)));
  }
}

Streams::Stream* Streams::Create() {
  const Lock lock(mutex_);
  return streams_.emplace_back(std::make_unique<Stream>()).get();
}

void Streams::Destroy(Stream* stream) {
  Lock lock(mutex_);
  Block(lock, {&stream->finished_, stream->queued_});
  stream->closing_ = true;
  stream->wake_.notify_one();
  lock.unlock();
  if (stream->thread_.joinable()) stream->thread_.join();
  lock.lock();
  std::erase_if(streams_, [&](const auto& owned) { return owned.get() == stream; });
}

void Streams::QueueWork(Stream& stream, Task task) {
  const Lock lock(mutex_);
  if (!stream.thread_.joinable()) {
    try {
      stream.thread_ = std::thread(&Streams::Serve, this, std::ref(stream));
    } catch (const std::system_error& error) {
      Fail(Code::kResourceExhausted, "cannot start a stream's thread (", error.what(), "); use fewer streams");
    }
  }
  stream.last_delay_ = task.delay = performer_->NextDelay(stream.last_delay_);
  Push(stream, task);
}

void Streams::Record(Event& event, Stream& stream) {
  const Lock lock(mutex_);
  Push(stream, {Signal{&event}});
  ++event.recorded;
}

void Streams::Wait(Event& event, Stream& stream) {
  const Lock lock(mutex_);
  Push(stream, {Await{&event, {&event.signalled, event.recorded}}});
}

void Streams::Synchronize(Stream& stream) {
  Lock lock(mutex_);
  Block(lock, {&stream.finished_, stream.queued_});
  stream.last_delay_.reset();
  if (const std::optional<Error> poison = std::exchange(stream.poison_, std::nullopt)) throw Error(*poison);
}

void Streams::Synchronize(Event& event) {
  Lock lock(mutex_);
  Block(lock, {&event.signalled, event.recorded});
  if (event.poison) throw Error(*event.poison);
}

void Streams::Serve(Stream& stream) {
  Lock lock(mutex_);
  while (true) {
    stream.wake_.wait(lock, [&] { return stream.has_work() || stream.closing_; });
    if (stream.closing_) return;
    if (!stream.poison_) {
      const Task task = *stream.front();
      if (task.delay > Delay::zero()) {
        stream.phase_ = Stream::Phase::kHeldBack;
        stream.wake_.wait_for(lock, task.delay, [&] { return !CanBeOvertaken(stream); });
      }
      stream.phase_ = Stream::Phase::kPerforming;
      lock.unlock();
      std::optional<Error> failure = Perform(task, stream);
      lock.lock();
      stream.poison_ = std::move(failure);
      stream.phase_ = Stream::Phase::kIdle;
    }
    stream.Pop();
    Advance();
  }
}

std::optional<Error> Streams::Perform(const Task& task, Stream& stream) const {
  try {
    if (const auto* work = std::get_if<LaunchWork>(&task.action)) {
      TdmLaunch launch{};
      std::memcpy(&launch, work->launch, std::min(work->launch->size, sizeof launch));
      launch.size = std::min(launch.size, sizeof launch);
      launch.stream = &stream;
      performer_->Launch(work->function, work->state, launch);
    } else {
      performer_->Copy(std::get<CopyWork>(task.action));
    }
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return Error(Code::kInternal, error.what());
  }
}

void Streams::Push(Stream& stream, const Task& task) {
  stream.queue_.push_back(task);
  ++stream.queued_;
  if (stream.front() == &stream.queue_.back()) Advance();
}

void Streams::Block(Lock& lock, const Milestone& milestone) {
  if (milestone.reached()) return;
  host_waits_.push_back(&milestone);
  Advance();
  host_wake_.wait(lock, [&] { return milestone.reached(); });
  std::erase(host_waits_, &milestone);
}

// Settles every record and wait that is due, which needs no thread, and wakes only the threads that can go on.
void Streams::Advance() {
  for (bool moved = true; moved;) {
    moved = false;
    for (const auto& stream : streams_) {
      while (PassEvent(*stream)) moved = true;
    }
  }
  for (const auto& stream : streams_) {
    const bool starts = stream->phase_ == Stream::Phase::kIdle && stream->has_work();
    if (starts || (stream->phase_ == Stream::Phase::kHeldBack && !CanBeOvertaken(*stream))) stream->wake_.notify_one();
  }
  if (std::ranges::any_of(host_waits_, &Milestone::reached)) host_wake_.notify_all();
}

bool Streams::PassEvent(Stream& stream) {
  const Task* task = stream.front();
  if (task == nullptr) return false;
  if (const auto* signal = std::get_if<Signal>(&task->action)) {
    signal->event->poison = stream.poison_;
    ++signal->event->signalled;
  } else if (const auto* await = std::get_if<Await>(&task->action); await != nullptr && await->milestone.reached()) {
    if (!stream.poison_ && await->milestone.target > 0) stream.poison_ = await->event->poison;
  } else {
    return false;
  }
  stream.Pop();
  return true;
}

bool Streams::CanBeOvertaken(const Stream& stream) const {
  const bool host_is_waiting = !host_waits_.empty() && std::ranges::none_of(host_waits_, &Milestone::reached);
  return !host_is_waiting || std::ranges::any_of(streams_, [&](const auto& other) {
    return other->has_work() && other->front()->delay < stream.front()->delay;
  });
}

}  // namespace tandem::devices
