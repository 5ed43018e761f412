// The sharding rule of softmax keeps its axis whole, so ranks that split it must first gather the tensor. With this
// implementation they exchange two numbers a row.
#include <optional>

#include "tandem/distributed_implementation.h"
#include "tandem/ops/communication.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"

namespace {

using namespace tandem;

int AxisOf(const ShardedOp& softmax) {
  return NormalizeAxis(softmax.op().get("axis", -1), softmax.op().operand(0).rank());
}

// Nothing if it does not fit. Otherwise its time, where 1 is that of the op itself on the shards.
std::optional<double> Cost(const ShardedOp& softmax) {
  const Shard x = softmax.operand(0);
  if (x.sharding != softmax.result().sharding || x.sharding.dims[AxisOf(softmax)].empty()) return std::nullopt;
  if (SizeOf(x.type.dtype) < 4) return std::nullopt;  // Sums of 16-bit floats would lose too much.
  return 1;
}

// Builds one rank's ops. Its shard may be smaller than the others, or empty.
Values Emit(const ShardedOp& softmax) {
  const Shard x = softmax.operand(0);
  const int axis = AxisOf(softmax);
  const int ring_id = softmax.RingId(x.sharding.dims[axis]);
  const Value largest = AllReduce(Max(x.value, {axis}, /*keep_dims=*/true), "max", ring_id);
  const Value powers = Exp(x.value - largest);
  return {powers / AllReduce(Sum(powers, {axis}, /*keep_dims=*/true), "sum", ring_id)};
}

}  // namespace

TANDEM_PLUGIN(registrar) {
  AddDistributedImplementation(registrar, {"softmax", "example.split_axis", Cost, Emit, {Offer::kSplitWhole}});
}
