// A schedule with two stages on each rank: the stages run down the ranks and back up. The first and the last stage then
// share a rank, so that a weight which is tied between them never travels.
#include "tandem/pipeline_schedule.h"

namespace {

using namespace tandem;

PipelineTurns Order(const PipelineRank& rank) {
  const int down = rank.position;
  const int up = rank.stages - 1 - rank.position;
  PipelineTurns turns;
  const auto for_every_micro_batch = [&](PipelineWork work, int stage) {
    turns.insert(turns.end(), rank.micro_batches, {work, stage});
  };
  for_every_micro_batch(PipelineWork::kForward, down);
  for_every_micro_batch(PipelineWork::kForward, up);
  for_every_micro_batch(PipelineWork::kBackward, up);
  for_every_micro_batch(PipelineWork::kBackward, down);
  return turns;
}

}  // namespace

TANDEM_PLUGIN(registrar) { AddPipelineSchedule(registrar, {"example.v_shape", Order, /*min_stages_per_rank=*/2}); }
