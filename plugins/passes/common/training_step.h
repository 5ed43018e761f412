// What the passes on a distributed training step ask of it.
#ifndef PLUGINS_PASSES_COMMON_TRAINING_STEP_H_
#define PLUGINS_PASSES_COMMON_TRAINING_STEP_H_

#include <algorithm>
#include <string>

#include "tandem/pass.h"
#include "tandem/sharding.h"

namespace tandem {

inline bool IsForward(Op op) { return !op.has("role"); }
inline bool IsBackward(Op op) { return op.get<std::string>("role", "") == "backward"; }
inline bool IsUpdate(Op op) { return op.get<std::string>("role", "") == "update"; }

// 0 while a dimension is unknown.
inline int64_t KnownBytes(Value value) {
  const Type type = value.type();
  return IsKnown(type.shape) ? type.bytes() : 0;
}

// Whether the partitioner will leave the module as it is. Ask before the stage "partition".
inline bool IsWrittenPerRank(const Module& module) {
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) {
      if (op.communicates()) return true;
    }
  }
  return module.get<bool>("per_rank", false);
}

// Whether a sum over ranks has the same bits in whichever collective, and wherever in its buffer, it is taken.
inline bool HasFixedSumOrder(const PassRequest& request) {
  const auto* communicator = FindEntry<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, request.communicator());
  return communicator != nullptr && (communicator->flags & TDM_COMMUNICATOR_FIXED_SUM_ORDER) != 0;
}

inline bool Contains(const AxisNames& axes, const std::string& axis) { return std::ranges::count(axes, axis) > 0; }

inline bool UsesAxis(const Sharding& sharding, const std::string& axis) {
  return Contains(sharding.partial, axis) ||
         std::ranges::any_of(sharding.dims, [&](const AxisNames& axes) { return Contains(axes, axis); });
}

// The axes of data parallelism and of micro-batches: those that split the inputs with as many rows as the first. Ask
// after completion.
inline AxisNames BatchAxes(Program program) {
  AxisNames axes;
  int64_t rows = -1;
  for (Op op = program.first(); op; op = op.next()) {
    if (!op.is("input") || op.result().rank() == 0 || !op.result().has("shard")) continue;
    if (rows < 0) rows = op.result().dim(0);
    if (op.result().dim(0) != rows) continue;
    const auto sharding = op.result().get<Sharding>("shard");
    for (const std::string& axis : sharding.dims[0]) {
      if (!Contains(axes, axis)) axes.push_back(axis);
    }
  }
  return axes;
}

// Builds the identity whose result has this `shard` attribute. The partitioner turns it into whatever moves that takes.
inline Value ReshardTo(Value value, const Attr& sharding) {
  const Value result = value.program().Create("reshard", {value}).result();
  result.set("shard", sharding);
  return result;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_COMMON_TRAINING_STEP_H_
