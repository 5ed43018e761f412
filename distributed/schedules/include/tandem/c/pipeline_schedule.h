/* What a plugin registers to say in which order a pipeline's ranks work. The rules of tandem/c/base.h apply. */
#ifndef TANDEM_C_PIPELINE_SCHEDULE_H_
#define TANDEM_C_PIPELINE_SCHEDULE_H_

#include "tandem/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a rank does in one turn. Each kind of work takes a stage's micro-batches in their order, one in each turn. */
enum {
  /* Nothing. It takes no time, but moves the rank's later turns against those of the other ranks. */
  TDM_WORK_IDLE,
  TDM_WORK_FORWARD,
  /* Both of the following halves. */
  TDM_WORK_BACKWARD,
  /* The half of the backward pass that the stage before waits for. */
  TDM_WORK_INPUT_GRADIENT,
  /* The half that only the update waits for. */
  TDM_WORK_WEIGHT_GRADIENT
};

/* One of the ranks along a pipeline's axis. It receives that rank's turns, in order. */
typedef struct TdmPipelineRank {
  size_t size;
  /* From 0 to `ranks` - 1. */
  int32_t position;
  int32_t ranks;
  /* A multiple of `ranks`. */
  int32_t stages;
  int32_t micro_batches;
  /* `work` is a TDM_WORK_..., and `stage` is ignored for TDM_WORK_IDLE. */
  TdmError* (*append)(struct TdmPipelineRank* self, int32_t work, int32_t stage);
} TdmPipelineRank;

#define TDM_INTERFACE_PIPELINE_SCHEDULE "pipeline_schedule"
typedef struct TdmPipelineSchedule {
  size_t size;
  void* data;
  /* The numbers of stages for each rank that it can order. A model that cuts itself makes the fewest. */
  int32_t min_stages_per_rank;
  int32_t max_stages_per_rank;
  /* Appends one rank's turns. A stage runs on the rank that has its turns. Every process asks for the turns of all
   * ranks, and must get the same answers. */
  TdmError* (*order)(void* data, TdmPipelineRank* rank);
} TdmPipelineSchedule;

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_PIPELINE_SCHEDULE_H_ */
