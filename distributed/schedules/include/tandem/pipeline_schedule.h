// Registering the order in which a pipeline's ranks work. docs/writing-a-schedule.md walks through one.
#ifndef TANDEM_PIPELINE_SCHEDULE_H_
#define TANDEM_PIPELINE_SCHEDULE_H_

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "tandem/c/pipeline_schedule.h"
#include "tandem/plugin.h"

namespace tandem {

// See TDM_WORK_IDLE and its kin.
enum class PipelineWork : int32_t {
  kIdle = TDM_WORK_IDLE,
  kForward = TDM_WORK_FORWARD,
  kBackward = TDM_WORK_BACKWARD,
  kInputGradient = TDM_WORK_INPUT_GRADIENT,
  kWeightGradient = TDM_WORK_WEIGHT_GRADIENT,
};

// Work on the next micro-batch of a stage.
struct PipelineTurn {
  PipelineWork work = PipelineWork::kIdle;
  int stage = 0;
};
using PipelineTurns = std::vector<PipelineTurn>;

// See TdmPipelineRank.
struct PipelineRank {
  int position;
  int ranks;
  int stages;
  int micro_batches;
};

// See TdmPipelineSchedule.
struct PipelineSchedule {
  std::string name;
  std::function<PipelineTurns(const PipelineRank&)> order;
  int min_stages_per_rank = 1;
  int max_stages_per_rank = min_stages_per_rank;
};

inline void AddPipelineSchedule(Registrar& registrar, PipelineSchedule definition) {
  PipelineSchedule* kept = registrar.Keep(std::move(definition));
  const auto order = [](void* data, TdmPipelineRank* raw) {
    return CatchErrors([&] {
      const PipelineRank rank{raw->position, raw->ranks, raw->stages, raw->micro_batches};
      for (const PipelineTurn& turn : static_cast<PipelineSchedule*>(data)->order(rank)) {
        ThrowIfError(raw->append(raw, static_cast<int32_t>(turn.work), turn.stage));
      }
    });
  };
  registrar.Add(TDM_INTERFACE_PIPELINE_SCHEDULE, kept->name,
                TdmPipelineSchedule{TDM_END_OF(TdmPipelineSchedule, order), kept, kept->min_stages_per_rank,
                                    kept->max_stages_per_rank, order});
}

// Throws, with the names that there are, unless a well-formed schedule has this one.
inline const TdmPipelineSchedule& GetPipelineSchedule(const std::string& name) {
  const auto* schedule = FindEntry<TdmPipelineSchedule>(TDM_INTERFACE_PIPELINE_SCHEDULE, name);
  if (schedule == nullptr) {
    std::string known;
    for (const EntryInfo& entry : ListEntries()) {
      if (entry.interface == TDM_INTERFACE_PIPELINE_SCHEDULE) known += entry.name + ", ";
    }
    Fail(Code::kInvalidArgument, "unknown schedule '", name, "'; ", known.empty() ? "" : "use " + known + "or ",
         "load the plugin that adds it");
  }
  Require(schedule->size >= TDM_END_OF(TdmPipelineSchedule, order) && schedule->order != nullptr &&
              schedule->min_stages_per_rank >= 1 && schedule->max_stages_per_rank >= schedule->min_stages_per_rank,
          "the schedule '", name, "' needs its size, an order function, and a range of stages per rank from 1 up");
  return *schedule;
}

}  // namespace tandem

#endif  // TANDEM_PIPELINE_SCHEDULE_H_
