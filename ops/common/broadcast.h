// NumPy's broadcasting: its shapes, its sharding rule and its gradient.
#ifndef OPS_COMMON_BROADCAST_H_
#define OPS_COMMON_BROADCAST_H_

#include "tandem/ir.h"
#include "tandem/sharding_rule.h"

namespace tandem {

// Throws if the two do not broadcast. An unknown dimension stays unknown unless the other shape settles it.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// The strides with which a tensor of `shape` and `strides` is read as one of the shape `target`.
Shape BroadcastStrides(const Shape& shape, const Shape& strides, const Shape& target);

// The factors of an operand of `shape` that is broadcast to a tensor of the shape `target` and the factors
// `target_factors`. A dimension that is stretched gets none.
ShardingRule::TensorFactors BroadcastFactors(const Shape& shape, const Shape& target,
                                             const ShardingRule::TensorFactors& target_factors);

// The rule of an op whose operands are all broadcast to the shape that its results share. It is linear in nothing.
ShardingRule BroadcastRule(Op op);

// The gradient of an operand of `shape`, given the gradient of what it was broadcast to.
Value SumToShape(Value gradient, const Shape& shape);

}  // namespace tandem

#endif  // OPS_COMMON_BROADCAST_H_
