#include "ops/common/checks.h"

namespace tandem {

void RequireFloat(DType dtype) {
  Require(IsFloat(dtype), "expected a floating-point element type, but got ", dtype, "; cast it first");
}

DType CommonDType(const Values& values) {
  for (const Value value : values) {
    if (value.dtype() == values[0].dtype()) continue;
    Fail(Code::kInvalidArgument, "the operands ", values[0].type(), " and ", value.type(),
         " have different element types; cast one of them");
  }
  return values[0].dtype();
}

Shape ShapeAttribute(Op op) {
  const auto shape = op.get<Shape>("shape");
  for (const int64_t dim : shape)
    Require(dim >= 0, "'shape' is ", shape, ", but no dimension may be negative or unknown");
  Type{DType::kU8, shape}.Validate();
  return shape;
}

Type TypeAttributes(Op op) { return {op.get<DType>("dtype"), ShapeAttribute(op)}; }

ShardPosition PositionAttributes(Op op, const Shape& shape) {
  ShardPosition position{op.get<Shape>("global_shape", shape), op.get<Shape>("offsets", Shape(shape.size(), 0))};
  Type{DType::kU8, position.global_shape}.Validate();
  bool fits = position.global_shape.size() == shape.size() && position.offsets.size() == shape.size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = position.offsets[i] >= 0 && position.offsets[i] <= position.global_shape[i] - shape[i];
  }
  Require(fits, "a shard of the shape ", shape, " at the 'offsets' ", position.offsets,
          " does not lie inside the 'global_shape' ", position.global_shape);
  return position;
}

}  // namespace tandem
