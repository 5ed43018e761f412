#include "distributed/schedules/standard_schedules.h"

#include <limits>

#include "tandem/pipeline_schedule.h"

namespace tandem {
namespace {

using enum PipelineWork;

int LaterRanks(const PipelineRank& rank) { return rank.ranks - 1 - rank.position; }

PipelineTurns GPipe(const PipelineRank& rank) {
  PipelineTurns turns(rank.micro_batches, {kForward, rank.position});
  turns.insert(turns.end(), rank.micro_batches, {kBackward, rank.position});
  return turns;
}

// Forward and backward turns alternate from the start, so that an activation and a gradient cross in one exchange. The
// backward turns are idle until the first gradient can be back.
PipelineTurns OneForwardOneBackward(const PipelineRank& rank) {
  PipelineTurns turns;
  for (int round = 0; round < rank.micro_batches + LaterRanks(rank); ++round) {
    if (round < rank.micro_batches) turns.push_back({kForward, rank.position});
    turns.push_back({round < LaterRanks(rank) ? kIdle : kBackward, rank.position});
  }
  return turns;
}

// The stages go round the ranks in laps. A rank takes as many micro-batches as there are ranks through each of its
// stages, by which time the first of them has come round again.
//
// A rank both sends and receives after most turns, and so waits for its neighbours' turns to end. The idle turns keep
// all ranks going forwards at the same time, so that none waits for a turn that is longer than its own.
PipelineTurns Interleaved(const PipelineRank& rank) {
  const int laps = rank.stages / rank.ranks;
  const auto nth_turn = [&](PipelineWork work, int n) -> PipelineTurn {
    const int micro_batch = n / rank.stages * rank.ranks + n % rank.ranks;
    if (n < 0 || micro_batch >= rank.micro_batches) return {kIdle};
    const int lap = n / rank.ranks % laps;
    return {work, (work == kForward ? lap : laps - 1 - lap) * rank.ranks + rank.position};
  };
  const int first_backward_round = rank.stages - 1 + LaterRanks(rank);
  const int groups = (rank.micro_batches + rank.ranks - 1) / rank.ranks;
  PipelineTurns turns;
  for (int round = 0; round < first_backward_round + groups * rank.stages; ++round) {
    turns.push_back(nth_turn(kForward, round - rank.position));
    turns.push_back(nth_turn(kBackward, round - first_backward_round));
  }
  return turns;
}

// As 1f1b, but a rank hands the input's gradient on before it computes the weights'. The later its stage, the more of
// those it puts off, and they fill the time in which the last gradients go back. No rank has more micro-batches in
// flight than the first has under 1f1b.
PipelineTurns ZeroBubble(const PipelineRank& rank) {
  PipelineTurns turns;
  const auto add_if_due = [&](PipelineWork work, int micro_batch) {
    if (micro_batch >= 0 && micro_batch < rank.micro_batches) turns.push_back({work, rank.position});
  };
  for (int round = 0; round < rank.micro_batches + rank.ranks - 1; ++round) {
    add_if_due(kForward, round);
    add_if_due(kInputGradient, round - LaterRanks(rank));
    add_if_due(kWeightGradient, round - (rank.ranks - 1));
  }
  return turns;
}

}  // namespace

void AddStandardSchedules(Registrar& registrar) {
  AddPipelineSchedule(registrar, {"gpipe", GPipe});
  AddPipelineSchedule(registrar, {"1f1b", OneForwardOneBackward});
  AddPipelineSchedule(registrar, {.name = "interleaved",
                                  .order = Interleaved,
                                  .min_stages_per_rank = 2,
                                  .max_stages_per_rank = std::numeric_limits<int>::max()});
  AddPipelineSchedule(registrar, {"zero_bubble", ZeroBubble});
}

}  // namespace tandem
