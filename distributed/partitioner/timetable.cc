#include "distributed/partitioner/timetable.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "tandem/pipeline_schedule.h"

namespace tandem::partitioner {
namespace {

void RequireSuitableCuts(const Pipeline& pipeline, const TdmPipelineSchedule& schedule, int ranks) {
  const int64_t stages = std::ssize(pipeline.cuts) + 1;
  const int64_t per_rank =
      std::clamp<int64_t>(stages / ranks, schedule.min_stages_per_rank, schedule.max_stages_per_rank);
  Require(stages == per_rank * ranks, "under the schedule '", pipeline.schedule, "', with ", per_rank,
          " on each rank, the axis '", pipeline.axis, "' makes ", per_rank * ranks, " stages, which need ",
          per_rank * ranks - 1, " cuts, but got ", pipeline.cuts,
          "; change the cuts or, if the model cuts itself, give the schedule as the model's option");
  Require(stages * pipeline.micro_batches <= kMaxTasks, pipeline.micro_batches, " micro-batches make more than ",
          kMaxTasks, " ops; use fewer");
}

// One rank's turns, and how far it has come.
struct Agenda : TdmPipelineRank {
  static TdmError* Append(TdmPipelineRank* self, int32_t work, int32_t stage) {
    return CatchErrors([&] {
      Require(work >= TDM_WORK_IDLE && work <= TDM_WORK_WEIGHT_GRADIENT, "it gives the unknown kind of work ", work);
      Require(work == TDM_WORK_IDLE || (stage >= 0 && stage < self->stages), "it gives work to stage ", stage,
              ", but the stages are 0 to ", self->stages - 1);
      static_cast<Agenda*>(self)->turns.push_back({static_cast<PipelineWork>(work), stage});
    });
  }

  PipelineTurns turns = {};
  size_t next_turn = 0;
  int next_tick = 0;
};

class TimetableMaker {
 public:
  TimetableMaker(const Pipeline& pipeline, const TdmPipelineSchedule& schedule, int ranks)
      : micro_batches_(pipeline.micro_batches), stages_(pipeline.cuts.size() + 1) {
    for (int position = 0; position < ranks; ++position) {
      Agenda& agenda =
          agendas_.emplace_back(Agenda{{TDM_END_OF(TdmPipelineRank, append), position, ranks,
                                        static_cast<int>(stages_.size()), micro_batches_, Agenda::Append}});
      ThrowIfError(schedule.order(schedule.data, &agenda));
      ClaimStages(agenda);
    }
    RequireAllWorkOnce();
  }

  std::vector<StageTimes> Run() && {
    for (bool progressed = true; std::exchange(progressed, false);) {
      for (Agenda& agenda : agendas_) {
        while (TakeTurn(agenda)) progressed = true;
      }
    }
    for (const Agenda& agenda : agendas_) {
      if (agenda.next_turn == agenda.turns.size()) continue;
      Fail(Code::kInvalidArgument, "rank ", agenda.position, " would wait for ever in its turn ", agenda.next_turn,
           ", on stage ", agenda.turns[agenda.next_turn].stage, "; put each turn after those whose results it needs");
    }
    return std::move(stages_);
  }

 private:
  static bool Includes(PipelineWork work, PipelineWork part) {
    return work == part || (work == PipelineWork::kBackward && part != PipelineWork::kForward);
  }

  void ClaimStages(const Agenda& agenda) {
    bool has_work = false;
    for (const auto& [work, stage] : agenda.turns) {
      if (work == PipelineWork::kIdle) continue;
      has_work = true;
      int& position = stages_[stage].position;
      Require(position < 0 || position == agenda.position, "it gives stage ", stage, " to ranks ", position, " and ",
              agenda.position, "; keep a stage's turns on one rank");
      position = agenda.position;
    }
    Require(has_work, "it gives rank ", agenda.position, " no stage");
  }

  void RequireAllWorkOnce() const {
    for (const auto& [part, name] :
         {std::pair(PipelineWork::kForward, "forward pass"), std::pair(PipelineWork::kInputGradient, "input gradient"),
          std::pair(PipelineWork::kWeightGradient, "weight gradient")}) {
      std::vector<int64_t> counts(stages_.size());
      for (const Agenda& agenda : agendas_) {
        for (const auto& [work, stage] : agenda.turns) {
          if (Includes(work, part)) ++counts[stage];
        }
      }
      for (size_t stage = 0; stage < counts.size(); ++stage) {
        Require(counts[stage] == micro_batches_, "it gives the ", name, " of stage ", stage, " ", counts[stage],
                " turns; give it one for each of the ", micro_batches_, " micro-batches");
      }
    }
  }

  // The first tick from `earliest` on in which the turn has its operands. Nothing if they have no tick yet.
  std::optional<int> ReadyTick(const PipelineTurn& turn, int earliest) const {
    bool is_known = true;
    const auto wait_for = [&](const std::vector<int>& ticks, size_t micro) {
      is_known = is_known && micro < ticks.size();
      if (is_known) earliest = std::max(earliest, ticks[micro] + 1);
    };
    if (turn.work == PipelineWork::kIdle) return earliest;
    const StageTimes& own = stages_[turn.stage];
    if (turn.work == PipelineWork::kForward) {
      if (turn.stage > 0) wait_for(stages_[turn.stage - 1].forward, own.forward.size());
    } else if (turn.work == PipelineWork::kWeightGradient) {
      wait_for(own.input_gradient, own.weight_gradient.size());
    } else {
      const size_t micro = own.input_gradient.size();
      wait_for(own.forward, micro);
      if (turn.stage + 1 < std::ssize(stages_)) wait_for(stages_[turn.stage + 1].input_gradient, micro);
    }
    return is_known ? std::optional(earliest) : std::nullopt;
  }

  // False if the rank has finished, or must wait for a turn that has not been taken yet.
  bool TakeTurn(Agenda& agenda) {
    if (agenda.next_turn == agenda.turns.size()) return false;
    const PipelineTurn& turn = agenda.turns[agenda.next_turn];
    const std::optional<int> tick = ReadyTick(turn, agenda.next_tick);
    if (!tick) return false;
    if (Includes(turn.work, PipelineWork::kForward)) stages_[turn.stage].forward.push_back(*tick);
    if (Includes(turn.work, PipelineWork::kInputGradient)) stages_[turn.stage].input_gradient.push_back(*tick);
    if (Includes(turn.work, PipelineWork::kWeightGradient)) stages_[turn.stage].weight_gradient.push_back(*tick);
    ++agenda.next_turn;
    agenda.next_tick = *tick + 1;
    return true;
  }

  const int micro_batches_;
  std::vector<StageTimes> stages_;
  std::vector<Agenda> agendas_;
};

}  // namespace

std::vector<StageTimes> MakeTimetable(const Pipeline& pipeline, int ranks) {
  const TdmPipelineSchedule& schedule = GetPipelineSchedule(pipeline.schedule);
  RequireSuitableCuts(pipeline, schedule, ranks);
  try {
    return TimetableMaker(pipeline, schedule, ranks).Run();
  } catch (const Error& error) {
    Fail(error.code(), "the schedule '", pipeline.schedule, "': ", error.what());
  }
}

}  // namespace tandem::partitioner
