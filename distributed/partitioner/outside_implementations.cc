// An outside plugin, for tests: implementations of a standard op, and of an op of its own that has no sharding rule;
// and schedules that are wrong.
#include <optional>

#include "tandem/distributed_implementation.h"
#include "tandem/op_definition.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/pipeline_schedule.h"

namespace tandem {
namespace {

void AddOutsideImplementations(Registrar& registrar) {
  AddDistributedImplementation(registrar, {"scale", "acme.as_good", [](const ShardedOp&) { return 1.0; }});
  AddDistributedImplementation(registrar, {"scale", "acme.negation",
                                           [](const ShardedOp& scale) -> std::optional<double> {
                                             const Op op = scale.op();
                                             if (op.get<double>("scale") != -1 || op.get<double>("bias", 0) != 0)
                                               return std::nullopt;
                                             return 0.5;
                                           },
                                           [](const ShardedOp& scale) -> Values { return {-scale.operand(0).value}; }});

  // Divides a vector by its sum.
  AddOp(registrar, "acme.share", "For tests.", [](Op op) -> Types { return {op.operand(0).type()}; });
  AddDecomposition(registrar, "acme.share", [](Op op) -> Values { return {op.operand(0) / Sum(op.operand(0))}; });
  AddDistributedImplementation(registrar,
                               {"acme.share",
                                "split",
                                [](const ShardedOp& op) -> std::optional<double> {
                                  if (op.operand(0).sharding != op.result().sharding) return std::nullopt;
                                  return 1;
                                },
                                [](const ShardedOp& op) -> Values {
                                  const Shard x = op.operand(0);
                                  return {x.value / AllReduce(Sum(x.value), "sum", op.RingId(x.sharding.dims[0]))};
                                },
                                {Offer::kSplitWhole}});
}

// For one micro-batch.
void AddWrongSchedules(Registrar& registrar) {
  using enum PipelineWork;
  // A rank's stage is its position times `stride`.
  const auto add = [&](const char* name, const std::vector<PipelineWork>& works, int stride = 1) {
    const auto order = [=](const PipelineRank& rank) {
      PipelineTurns turns;
      for (const PipelineWork work : works) turns.push_back({work, rank.position * stride});
      return turns;
    };
    AddPipelineSchedule(registrar, {name, order});
  };
  add("acme.no_weights", {kForward, kInputGradient});
  add("acme.weights_twice", {kForward, kBackward, kWeightGradient});
  add("acme.backward_first", {kBackward, kForward});
  add("acme.one_stage", {kForward, kBackward}, 0);
  add("acme.next_stage", {kForward, kBackward}, 2);
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddOutsideImplementations(registrar);
  tandem::AddWrongSchedules(registrar);
}
