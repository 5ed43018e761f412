// Ops that make a tensor from nothing.
#ifndef TANDEM_OPS_CREATION_H_
#define TANDEM_OPS_CREATION_H_

#include "tandem/ops/builder.h"

namespace tandem {

inline Value FillConstant(Target program, const Type& type, double value) {
  const Attrs attrs{{"shape", type.shape}, {"dtype", type.dtype}, {"value", value}};
  return program.Create("fill_constant", {}, attrs, program.at).result();
}
inline Value Zeros(Target program, const Type& type) { return FillConstant(program, type, 0); }
inline Value Ones(Target program, const Type& type) { return FillConstant(program, type, 1); }
// A 0-d constant of the element type of `like`.
inline Value Scalar(Operand like, double value) {
  return FillConstant({like.program(), like.at}, {like.dtype(), {}}, value);
}

// A tensor whose elements do not matter. They are zeros, so that runs repeat.
inline Value Empty(Target program, const Type& type) {
  return program.Create("empty", {}, {{"shape", type.shape}, {"dtype", type.dtype}}, program.at).result();
}

// Each element is its index along `axis`.
inline Value Iota(Target program, const Type& type, int axis) {
  return program.Create("iota", {}, {{"shape", type.shape}, {"dtype", type.dtype}, {"axis", axis}}, program.at)
      .result();
}

}  // namespace tandem

#endif  // TANDEM_OPS_CREATION_H_
