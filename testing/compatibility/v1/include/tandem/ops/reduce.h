// Reductions. An empty list of axes reduces nothing, and a reduction over no elements gives its identity.
#ifndef TANDEM_OPS_REDUCE_H_
#define TANDEM_OPS_REDUCE_H_

#include "tandem/ops/builder.h"

namespace tandem {

inline Value Sum(Operand x, const Shape& axes, bool keep_dims = false) {
  return Build("reduce_sum", x, {}, {{"axes", axes}, {"keep_dims", keep_dims}}).result();
}
inline Value Mean(Operand x, const Shape& axes, bool keep_dims = false) {
  return Build("reduce_mean", x, {}, {{"axes", axes}, {"keep_dims", keep_dims}}).result();
}
inline Value Max(Operand x, const Shape& axes, bool keep_dims = false) {
  return Build("reduce_max", x, {}, {{"axes", axes}, {"keep_dims", keep_dims}}).result();
}
inline Value Min(Operand x, const Shape& axes, bool keep_dims = false) {
  return Build("reduce_min", x, {}, {{"axes", axes}, {"keep_dims", keep_dims}}).result();
}

inline Shape AllAxes(Value x) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}
inline Value Sum(Operand x) { return Sum(x, AllAxes(x)); }
inline Value Mean(Operand x) { return Mean(x, AllAxes(x)); }

}  // namespace tandem

#endif  // TANDEM_OPS_REDUCE_H_
