// Runs one plan, as often as wanted.
#ifndef CORE_EXECUTOR_RUNNER_H_
#define CORE_EXECUTOR_RUNNER_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/executor/plan.h"
#include "core/executor/profiler.h"
#include "core/executor/replay.h"
#include "core/executor/scope.h"

namespace tandem::core {

// What the plans of one executor share.
struct Machine {
  Devices devices;
  // As large as the largest plan needs. Only one plan runs at a time.
  std::array<Buffer, 2> arenas;
  TdmConnection connection = {};
  Profiler profiler;
  bool check_nan = false;
  bool sequential = false;
  bool graphs = true;
};

// What an `input` op yields: the feed (none: its default), or this rank's part of it.
Tensor LocalFeed(const Op& input, const Attr& given);

class Runner {
 public:
  Runner(Plan plan, Machine& machine);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  // In the last run.
  int64_t replayed_kernels() const { return replayed_kernels_; }

  // The feeds have been checked against the inputs. Every stream is idle afterwards, after an error too.
  Attrs Run(Scope& scope, const Attrs& feeds);

 private:
  // An instruction, ready to be issued.
  struct Step {
    TdmLaunchFunction function;
    void* state;
    TdmLaunch launch;
    const Instruction* instruction;
    // Recorded after the step, if another waits for it.
    std::shared_ptr<void> event;
    // Set on the first step of a stretch that can be replayed.
    std::unique_ptr<Replay> replay = {};
    // Whether its launch function does the work, and is timed.
    bool timed = false;
    int64_t start = 0;
    int64_t end = 0;
  };

  // A place in `pointers_` that points into a storage.
  struct Patch {
    int pointer;
    int64_t offset;
  };

  static TdmError* LaunchStep(void* step, const TdmLaunch* launch);

  void LabelSteps();
  bool FitsGraphs(const Step& step) const;
  void FindStretches();
  void UploadConstants();

  Buffer Allocate(int device, int64_t bytes, const std::string& purpose);
  void BindArenas();
  void BindVariables(Scope& scope);
  void Bind(int storage, void* address);
  void BindStorages(const std::vector<Tensor>& feeds, const std::vector<Tensor>& results);

  Device& DeviceOf(int stream) const { return *machine_.devices.at[plan_.streams[stream].device]; }
  const TdmDevice& ApiOf(int stream) const { return DeviceOf(stream).api(); }
  void IssueAll();
  void IssueWaits(const Instruction& instruction);
  // False if the stretch that starts here has no graph for now.
  bool IssueGraph(size_t first);
  void IssueStamp(int stream, int64_t& time);
  void Issue(Step& step);
  void IssueCopy(Step& step);
  void CheckFinite(const Step& step);
  // Returns the first stream's error, if any has one.
  TdmError* SynchronizeAll();
  void RecordProfile();
  void CommitVariables();

  Plan plan_;
  Machine& machine_;
  // Whether every step has been issued once, on a device with streams.
  bool has_run_ = false;
  std::vector<void*> streams_;
  std::vector<std::string> labels_;
  std::vector<Buffer> resident_constants_;
  std::vector<Step> steps_;
  int64_t replayed_kernels_ = 0;
  // Whether every step is a kernel on the executor's own thread.
  bool plain_ = true;
  // Every step's buffers, then its workspace.
  std::vector<void*> pointers_;
  std::vector<std::vector<Patch>> patches_;
  std::vector<void*> addresses_;
  // The storages that are not in an arena.
  std::vector<int> external_;
  std::array<void*, 2> bound_arenas_ = {nullptr, nullptr};
  uint64_t bound_scope_ = 0;
  std::vector<Scope::Variable*> variables_;
  std::vector<Buffer> next_values_;
  // By storage, under check_nan.
  std::vector<bool> holds_excused_infinity_;
};

}  // namespace tandem::core

#endif  // CORE_EXECUTOR_RUNNER_H_
