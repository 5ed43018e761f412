// A program with every decision made: kernels, copies, buffers and waits. It is built in three steps:
// LowerProgram lists the instructions, ReuseInPlace merges buffers, and ScheduleStreamsAndMemory adds waits and
// offsets.
#ifndef CORE_EXECUTOR_PLAN_H_
#define CORE_EXECUTOR_PLAN_H_

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/device/device.h"
#include "core/executor/kernel.h"
#include "core/ir/module.h"

namespace tandem::core {

// Indices into Devices. In a run on the host, only kHost is used.
inline constexpr int kHost = 0;
inline constexpr int kAccelerator = 1;

struct Devices {
  std::array<std::shared_ptr<Device>, 2> at;
  // Where unplaced ops run and variables live.
  int run = kHost;
};

// A stretch of memory that holds one value at a time, and its views.
struct Storage {
  enum Kind : uint8_t {
    // In the device's arena, at `offset`.
    kTemporary,
    // The others belong to the Plan's feed, constant, variable or result at `index`.
    kFeed,
    kConstant,
    kVariable,
    // A variable's new value, which trades places with the old one once the whole run has succeeded.
    kNextVariable,
    kResult,
  };
  Kind kind;
  int device;
  int64_t bytes;
  int index = -1;
  int64_t offset = 0;
};

struct StorageRef {
  int storage;
  int64_t offset = 0;
};

struct StreamId {
  int device;
  int number;
  friend bool operator==(const StreamId&, const StreamId&) = default;
};

// Plan::streams[kInlineStream] is the executor's own thread.
inline constexpr int kInlineStream = 0;

// A kernel launch or, with no kernel, a copy from one operand to one result.
struct Instruction {
  // The op that it runs, or that needs the copy.
  const Op* op;
  int stream;
  std::vector<StorageRef> operands;
  // Each fills a whole storage.
  std::vector<int> results;
  std::optional<PreparedKernel> kernel = {};
  int workspace = -1;
  int32_t copy_direction = 0;
  // Instructions on other streams that must have finished first.
  std::vector<int> waits = {};
};

struct Plan {
  struct Feed {
    const Op* input;
    std::string name;
  };
  struct Variable {
    std::string name;
    Type type;
    bool is_read = false;
    // Through a kNextVariable storage, unless it is updated in place.
    bool is_replaced = false;
  };
  struct Result {
    std::string name;
    Type type;
  };

  // Keeps the ops alive.
  ModulePtr module;
  std::vector<Instruction> instructions;
  std::vector<Storage> storages;
  std::vector<StreamId> streams = {{kHost, 0}};
  std::vector<Feed> feeds;
  std::vector<Tensor> constants;
  std::vector<Variable> variables;
  std::vector<Result> results;
  std::array<int64_t, 2> arena_bytes = {0, 0};
};

// `program` belongs to `module`; it has no dead ops and no unknown dimensions.
Plan LowerProgram(ModulePtr module, const Program& program, const Devices& devices);

// Lets results overwrite operands that die with them, where the kernel allows it.
void ReuseInPlace(Plan& plan, bool update_variables_in_place);

// Places temporaries in the arenas, and adds the waits that data and reuse need, none of them implied by the others.
// Throws ResourceExhausted if the plan does not fit its devices.
void ScheduleStreamsAndMemory(Plan& plan, const Devices& devices);

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_PLAN_H_
