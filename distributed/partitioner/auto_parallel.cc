// Registers the steps of auto-parallel as passes, the `reshard` op, and the standard pipeline schedules.
#include "distributed/partitioner/steps.h"
#include "distributed/schedules/standard_schedules.h"
#include "tandem/op_definition.h"
#include "tandem/pass.h"

namespace tandem::partitioner {
namespace {

// Whether the module asks to be partitioned, and is not already written for one rank.
bool WantsPartitioning(const Module& module) {
  if (module.get<bool>("per_rank", false)) return false;
  bool annotated = module.has("pipeline");
  for (const Value variable : module.variables()) annotated = annotated || variable.has("shard");
  for (const Program program : module.programs()) {
    for (Op op = program.first(); op; op = op.next()) {
      if (op.communicates()) return false;
      for (int i = 0; !annotated && i < op.result_count(); ++i) annotated = op.result(i).has("shard");
    }
  }
  return annotated;
}

void AddStep(Registrar& registrar, const char* stage, const char* summary, Numerics numerics,
             void (*step)(const Module&)) {
  AddPass(registrar, {.name = stage, .summary = summary, .stage = stage, .numerics = numerics, .required = true},
          [step](const PassRun& run) {
            if (WantsPartitioning(run.module())) {
              step(run.module());
            } else {
              run.ReportNumerics(Numerics::kExact);
            }
          });
}

void AddReshardOp(Registrar& registrar) {
  AddOp(registrar, "reshard", "The identity, across which shardings do not propagate.", [](Op op) -> Types {
    RequireOperands(op, 1);
    op.get<std::string>("how", "");
    return {op.operand(0).type()};
  });
  AddGradient(registrar, "reshard", [](const GradientRequest& request) { return request.result_gradients; });
  // For a module that is not partitioned.
  AddDecomposition(registrar, "reshard", [](Op op) { return op.operands(); });
}

}  // namespace
}  // namespace tandem::partitioner

TANDEM_PLUGIN(registrar) {
  namespace steps = tandem::partitioner;
  using tandem::Numerics;
  steps::AddReshardOp(registrar);
  tandem::AddStandardSchedules(registrar);
  tandem::AddStage(registrar, "reshard", "complete");
  steps::AddStep(registrar, "complete", "Propagates sharding annotations to every value.", Numerics::kReassociates,
                 steps::CompleteShardings);
  steps::AddStep(registrar, "reshard", "Chooses distributed implementations, and makes disagreements explicit.",
                 Numerics::kExact, steps::MakeReshardsExplicit);
  steps::AddStep(registrar, "partition", "Gives one rank's program, with local shapes and communication.",
                 Numerics::kReassociates, steps::Localize);
}
