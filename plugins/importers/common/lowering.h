// What the lowerings of another system's ops share: helpers for shapes, and small patterns of Tandem's ops.
#ifndef PLUGINS_IMPORTERS_COMMON_LOWERING_H_
#define PLUGINS_IMPORTERS_COMMON_LOWERING_H_

#include <cstdint>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"

namespace tandem::importers {

// The element at that flat index, with no rounding of 64-bit integers.
int64_t IntegerAt(const Tensor& tensor, int64_t index);
// The element of a tensor that has just one, as an integer or a float.
Attr OnlyElement(const Tensor& tensor);
// Each counted from the start. Throws if one is named twice.
Shape NormalizeAxes(const Shape& axes, int rank);
// The dimensions `first` to `last` - 1.
Shape Dims(Value x, int first, int last);
Shape Joined(Shape first, const Shape& second);
Shape Broadcast(const Shape& a, const Shape& b);

// These build nothing where nothing would change.
Value As(Value x, DType dtype);
// Casts 16-bit floats to f32.
Value Widened(Value x);
Value Shaped(Value x, const Shape& shape);
Value Stretched(Value x, const Shape& shape);
Value Permuted(Value x, const Shape& permutation);
// Moves `count` neighbouring axes, so that the first is at `to`.
Value Moved(Value x, int from, int to, int count = 1);
Value Part(Value x, int axis, int64_t start, int64_t stop);
// A negative amount removes elements.
Value Padded(Value x, int axis, int64_t before, int64_t after, const Attr& value = 0);

// 0 to `length` - 1, as i64 that broadcasts along `axis` of a tensor of `rank` dimensions.
Value Positions(Program program, int64_t length, int axis = 0, int rank = 1);
// Replaces `axis` by the dimensions of `indices`, which are not negative.
Value Take(Value x, int axis, Value indices);
// The i64 position of the first, or last, greatest or least element along `axis`, which stays with size 1.
Value ArgExtremum(Value x, int axis, bool greatest, bool last = false);
Value IsNan(Value x);
// Halves go to the even neighbour.
Value RoundToEven(Value x);
// The square root, with a slope of 0 at 0, as a norm has.
Value NormRoot(Value squares);

}  // namespace tandem::importers

#endif  // PLUGINS_IMPORTERS_COMMON_LOWERING_H_
