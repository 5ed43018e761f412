// Checks for type rules, and readers of the attributes that several families share. All throw InvalidArgument.
#ifndef OPS_COMMON_CHECKS_H_
#define OPS_COMMON_CHECKS_H_

#include "tandem/ir.h"

namespace tandem {

void RequireFloat(DType dtype);

// The element type that `values`, of which there is at least one, must share.
DType CommonDType(const Values& values);

// The `shape` attribute, with no negative dimension.
Shape ShapeAttribute(Op op);

// The type that the `dtype` and `shape` attributes give.
Type TypeAttributes(Op op);

// Where result 0 of an op with a `positional` sharding rule lies in the whole tensor.
struct ShardPosition {
  Shape global_shape;
  Shape offsets;
};
// From the attributes of those names; without them the result, which has this `shape`, is the whole.
ShardPosition PositionAttributes(Op op, const Shape& shape);

}  // namespace tandem

#endif  // OPS_COMMON_CHECKS_H_
