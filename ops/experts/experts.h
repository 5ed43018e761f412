// What the parts of the plugin share.
#ifndef OPS_EXPERTS_EXPERTS_H_
#define OPS_EXPERTS_EXPERTS_H_

#include "tandem/kernel.h"
#include "tandem/op_definition.h"

namespace tandem::experts {

// Returns `value`'s shape, with the unknown dimensions that `wanted` knows filled in. Throws if it cannot have that
// type. `role` names the value in the error.
Shape RequireFits(const char* role, Value value, const Type& wanted);

// The attributes of `route` and `dispatch`. `choices` [B, N..., K] has an element for each choice of each token.
int64_t GroupsOf(Op op);
int64_t CapacityOf(Op op, Value choices);

// The number of elements in each row of the batch.
int64_t ElementsPerRow(Value x);

// Gives `gradient` the sharding that `value` is annotated with, if it has none itself, and returns it. Backward ops
// then move the buffers where the forward ones do. Left to itself, the partitioner might move the weights instead.
Value ShardedLike(Value gradient, Value value);

// For T = float and double.
template <class T>
Kernel PrepareGroupedMatMul(const KernelSetup& setup);
template <class T>
Kernel PrepareGroupedMatMulGrad(const KernelSetup& setup);

void AddRoutingOps(Registrar& registrar);
void AddDispatchOps(Registrar& registrar);
void AddGroupedMatMulOps(Registrar& registrar);

}  // namespace tandem::experts

#endif  // OPS_EXPERTS_EXPERTS_H_
