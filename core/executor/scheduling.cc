// Orders the streams against each other with vector clocks, and lays out the arenas in the same sweep, since reusing
// memory is one of the reasons to wait.
#include <algorithm>

#include "core/executor/arena.h"
#include "core/executor/plan.h"

namespace tandem::core {
namespace {

class Scheduler {
 public:
  Scheduler(Plan& plan, const Devices& devices)
      : plan_(plan),
        devices_(devices),
        nothing_(plan.streams.size(), -1),
        stream_clocks_(plan.streams.size(), nothing_),
        usage_(plan.storages.size(), {-1, -1, nothing_}) {
    for (int device = 0; device <= devices.run; ++device) free_bytes_[device] = devices.at[device]->memory_bytes();
    capacity_ = free_bytes_;
  }

  void Run() {
    for (const Storage& storage : plan_.storages) {
      if (storage.kind == Storage::kTemporary) continue;
      free_bytes_[storage.device] -= storage.bytes;
      RequireFit(storage.device);
    }
    const int count = static_cast<int>(plan_.instructions.size());
    for (int i = 0; i < count; ++i) ForEachStorage(i, [&](int storage) { usage_[storage].last = i; });
    clocks_.reserve(count);
    for (int i = 0; i < count; ++i) Schedule(i);
    plan_.arena_bytes = {arenas_[kHost].size(), arenas_[kAccelerator].size()};
  }

 private:
  struct Usage {
    int writer;
    int last;
    Clock users;
  };

  template <class Visit>
  void ForEachStorage(int position, const Visit& visit) {
    const Instruction& instruction = plan_.instructions[position];
    for (const StorageRef& operand : instruction.operands) visit(operand.storage);
    for (const int result : instruction.results) visit(result);
    if (instruction.workspace >= 0) visit(instruction.workspace);
  }

  void RequireFit(int device) const {
    if (arenas_[device].size() <= free_bytes_[device]) return;
    Fail(Code::kResourceExhausted, "the plan needs at least ",
         capacity_[device] - free_bytes_[device] + arenas_[device].size(), " bytes, but the device '",
         devices_.at[device]->name(), "' has ", capacity_[device], "; use a smaller batch, or shard over more ranks");
  }

  void Write(int index, int position, const Clock& finished, Clock& needed) {
    Storage& storage = plan_.storages[index];
    Usage& usage = usage_[index];
    if (storage.bytes == 0) return;
    if (storage.kind == Storage::kTemporary && usage.writer < 0) {
      storage.offset = arenas_[storage.device].Allocate(storage.bytes, position, finished, needed);
      RequireFit(storage.device);
    }
    MergeInto(needed, usage.users);
    usage.writer = position;
  }

  // Latest first, since waiting for a later instruction often implies an earlier one.
  void AddWaits(Instruction& instruction, Clock needed, Clock& finished) {
    std::sort(needed.rbegin(), needed.rend());
    for (const int other : needed) {
      if (other < 0) break;
      const int stream = plan_.instructions[other].stream;
      if (other <= finished[stream]) continue;
      instruction.waits.push_back(other);
      MergeInto(finished, clocks_[other]);
      // Between devices it is the executor's thread that waits, so all that it issues later comes after.
      if (plan_.streams[stream].device != plan_.streams[instruction.stream].device) {
        MergeInto(stream_clocks_[kInlineStream], clocks_[other]);
      }
    }
  }

  void Schedule(int position) {
    Instruction& instruction = plan_.instructions[position];
    Clock& finished = stream_clocks_[instruction.stream];
    MergeInto(finished, stream_clocks_[kInlineStream]);

    Clock needed = nothing_;
    for (const StorageRef& operand : instruction.operands) {
      const int writer = usage_[operand.storage].writer;
      if (writer < 0) continue;
      int& latest = needed[plan_.instructions[writer].stream];
      latest = std::max(latest, writer);
    }
    for (const int result : instruction.results) Write(result, position, finished, needed);
    if (instruction.workspace >= 0) Write(instruction.workspace, position, finished, needed);
    AddWaits(instruction, std::move(needed), finished);
    finished[instruction.stream] = position;
    clocks_.push_back(finished);

    ForEachStorage(position, [&](int index) {
      const Storage& storage = plan_.storages[index];
      Usage& usage = usage_[index];
      usage.users[instruction.stream] = position;
      if (usage.last != position || storage.kind != Storage::kTemporary || storage.bytes == 0) return;
      arenas_[storage.device].Free(storage.offset, storage.bytes, usage.users);
      usage.last = -1;
    });
  }

  Plan& plan_;
  const Devices& devices_;
  const Clock nothing_;
  // What has finished by the time each stream's next instruction starts, and by the time each instruction ends.
  std::vector<Clock> stream_clocks_;
  std::vector<Clock> clocks_;
  std::vector<Usage> usage_;
  std::array<ArenaPlanner, 2> arenas_;
  std::array<int64_t, 2> capacity_ = {0, 0};
  // What the storages outside the arena leave.
  std::array<int64_t, 2> free_bytes_ = {0, 0};
};

}  // namespace

void ScheduleStreamsAndMemory(Plan& plan, const Devices& devices) { Scheduler(plan, devices).Run(); }

}  // namespace tandem::core
