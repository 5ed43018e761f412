// Applies the request's shardings, pipeline, loss and training to a model.
#ifndef CHECK_MODEL_ANNOTATIONS_H_
#define CHECK_MODEL_ANNOTATIONS_H_

#include <string>

#include "check/model/options.h"

namespace tandem::harness {

// The name of the value to train on, or "" if the options ask for no training.
std::string TrainedValue(const RunOptions& options);

// Says how many of the loaded model's variables are trained, and which are not. It is "" unless the options train.
std::string DescribeTraining(const Module& module, const RunOptions& options);

// Adds the input `labels` and the output `loss`, if the options ask for a loss.
void AttachLoss(const Module& module, const RunOptions& options);

// Shards the model, cuts it into stages and trains it. If no sharding uses `dp`, that splits the inputs.
void ApplyShardingAndTraining(const Module& module, const Job& job);

}  // namespace tandem::harness

#endif  // CHECK_MODEL_ANNOTATIONS_H_
