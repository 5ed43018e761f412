// Runs a step's batch as `k` micro-batches, one after another, so that only one's activations are held at a time.
//
//   main { ... }    =>    attributes {pipeline = {axis = "", micro_batches = 4}}
//                         main { ... }
//
// The partitioner does the rest, as for a pipeline. A gradient becomes a partial sum over micro-batches, which is added
// up before it is reduced over ranks. A mean still divides by the whole batch's count, so uneven micro-batches need no
// weights, and the step still has one update.
#include <algorithm>
#include <vector>

#include "plugins/passes/common/training_step.h"

namespace tandem {
namespace {

// The rows of the first input that has any, which are what micro-batches divide.
int64_t BatchRows(const std::vector<Op>& ops) {
  const auto input = std::ranges::find_if(ops, [](Op op) { return op.is("input") && op.result().rank() > 0; });
  return input == ops.end() ? 0 : input->result().dim(0);
}

void MergeGradients(const PassRun& run) {
  const Module module = run.module();
  const std::vector<Op> ops = module.main().ops();
  if (IsWrittenPerRank(module) || std::ranges::none_of(ops, IsBackward)) return;
  const std::vector<Mesh> meshes = Meshes(module);
  if (!module.has("pipeline") && !meshes.empty() && std::ssize(meshes[0].ranks) != module.world_size()) {
    TANDEM_LOG(TDM_LOG_WARNING, "gradient_merge does nothing, as the mesh '", meshes[0].name, "' lacks some ranks");
    return;
  }

  // No mesh has the axis "", so a module that had no pipeline gets one stage.
  auto pipeline = module.get<Attrs>("pipeline", {{"axis", ""}});
  const auto before = std::max<int64_t>(1, pipeline.get<int64_t>("micro_batches", 1));
  const auto asked = run.option<int64_t>("k");
  const int64_t rows = BatchRows(ops);
  const int64_t k = std::clamp<int64_t>(rows / before, 1, asked);
  if (k < asked) TANDEM_LOG(TDM_LOG_WARNING, "gradient_merge takes k=", k, ", as the batch has only ", rows, " rows");
  if (k == 1) return;
  pipeline.set("micro_batches", before * k);
  module.set("pipeline", pipeline);
}

void CheckOptions(const PassRequest& request) {
  Require(request.option<int64_t>("k") > 0, "k must be positive, not ", request.option<int64_t>("k"));
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "gradient_merge",
                   .summary = "Runs the batch as k micro-batches, with one reduction and one update.",
                   .stage = "global",
                   .numerics = tandem::Numerics::kReassociates,
                   .options = {{"k", 2, "The number of micro-batches. It multiplies those of a pipeline."}},
                   .kind = tandem::PassKind::kParallel,
                   .check = tandem::CheckOptions},
                  tandem::MergeGradients);
}
