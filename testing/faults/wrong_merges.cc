// Planted passes that put the parts of a result together wrongly: a ring's blocks, or a pipeline's micro-batches.
#include "testing/faults/planting.h"

namespace tandem::faults {
namespace {

// Where ring attention merges a block into earlier ones, it subtracts the larger log-sum-exp from each. This turns the
// first subtraction into an addition. The fault is to take the running log-sum-exp from before the last merge.
void RewriteBlockMerges(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!op.is("sub") || op.get<std::string>("impl_type", "") != "attention") return {};
    const Op last_merge = op.operand(0).producer();
    if (!last_merge.is("add") || !last_merge.operand(0).producer().is("maximum")) return {};
    const Value stale = last_merge.operand(0).producer().operand(0);
    return (sound ? op.operand(0) : stale) + -op.operand(1);
  });
}

// Computes the second micro-batch's weight gradient again where it is summed, as a pass that puts such work off would.
// The fault is to leave the earlier product in the sum.
void PostponeWeightGradients(const Module& module, bool sound) {
  ReplaceOps(module, [&](Op op) -> Value {
    if (!IsAccumulation(op) || !IsBackward(op) || !op.operand(1).producer().is("matmul")) return {};
    const Op early = op.operand(1).producer();
    const Value late = module.main().Create("matmul", early.operands(), early.attrs()).result();
    return (sound ? op.operand(0) : op.operand(0) + op.operand(1)) + late;
  });
}

}  // namespace

void PlantWrongMerges(Registrar& registrar) {
  Plant(registrar, "stale_lse", "Rewrites the merges of ring attention's blocks.", RewriteBlockMerges);
  Plant(registrar, "weights_twice", "Computes weight gradients later.", PostponeWeightGradients);
}

}  // namespace tandem::faults
