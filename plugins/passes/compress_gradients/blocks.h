// Laying a gradient out in blocks, and rounding those to 8 bits.
#ifndef PLUGINS_PASSES_COMPRESS_GRADIENTS_BLOCKS_H_
#define PLUGINS_PASSES_COMPRESS_GRADIENTS_BLOCKS_H_

#include <limits>
#include <string>

#include "tandem/ops/elementwise.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"

namespace tandem {

// The elements that share a scale.
inline constexpr int64_t kBlockSize = 64;
// A block's largest element becomes this, or its negative.
inline constexpr double kLargestCode = 127;

inline Value AsType(Value x, DType dtype) { return x.dtype() == dtype ? x : Cast(x, dtype); }
inline DType ScaleType(DType gradient) { return gradient == DType::kF64 ? gradient : DType::kF32; }

// How many blocks hold one member's part of a tensor.
inline int64_t BlocksInAPart(const Type& type, int64_t members) {
  return (type.elements() + members * kBlockSize - 1) / (members * kBlockSize);
}

// Pads or slices the end of the last axis.
inline Value WithLength(Value x, int64_t length) {
  const int axis = x.rank() - 1;
  if (x.dim(axis) == length) return x;
  return x.dim(axis) < length ? Pad(x, axis, 0, length - x.dim(axis)) : Slice(x, axis, 0, length);
}

// Gives [members, blocks, kBlockSize], with runs of the flattened tensor as the members' parts.
inline Value FlatBlocks(Value x, int64_t members) {
  const int64_t blocks = BlocksInAPart(x.type(), members);
  return Reshape(WithLength(Reshape(x, {-1}), members * blocks * kBlockSize), {members, blocks, kBlockSize});
}

// The same, with the parts that a reduce_scatter along `axis` gives them.
inline Value ScatteredBlocks(Value x, int axis, int64_t members) {
  const int64_t blocks = BlocksInAPart(x.type(), members);
  const Shape shape = x.shape();
  const int64_t turns = ElementCount(Shape(shape.begin(), shape.begin() + axis));
  if (turns > 1) x = Transpose(Reshape(x, {turns, members, -1}), {1, 0, 2});
  return Reshape(WithLength(Reshape(x, {members, -1}), blocks * kBlockSize), {members, blocks, kBlockSize});
}

// Gives the tensor of this type that the blocks start with.
inline Value FromBlocks(Value blocks, const Type& type) {
  return AsType(Reshape(WithLength(Reshape(blocks, {-1}), type.elements()), type.shape), type.dtype);
}

struct Quantized {
  // Of type i8.
  Value codes;
  // One for each block. That of a block with an infinity or a NaN is not finite, so an overflow stays one.
  Value scales;

  Value Restore() const { return Cast(codes, scales.dtype()) * scales; }
};

inline Value LargestOf(Value blocks) { return Max(Abs(blocks), {2}, /*keep_dims=*/true); }

inline Quantized Quantize(Value blocks) {
  const double least =
      blocks.dtype() == DType::kF64 ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
  // Adding the least number keeps a block of zeros from dividing by 0.
  const Value scales = Scale(LargestOf(blocks), 1 / kLargestCode, least);
  return {Cast(Floor(blocks / scales + 0.5), DType::kI8), scales};
}

// Error feedback: a new variable keeps what rounding has lost, and adds it to the next step's blocks. A step makes up
// for no more than its own rounding may lose, so a block that has become small or zero is not drowned in old errors.
inline Quantized QuantizeWithFeedback(Value blocks, const std::string& variable) {
  const Program main = blocks.program();
  const Value error = Variable(main.module(), variable, blocks.type());
  const Value most = LargestOf(blocks) * (0.5 / kLargestCode);
  const Quantized sent = Quantize(blocks + Minimum(Maximum(error, -most), most));
  const Value lost = blocks - sent.Restore() + error;
  // A block that has overflowed loses NaN, which must not spoil all the later steps.
  main.Assign(variable, Select(Equal(lost, lost), lost, Scalar(lost, 0)));
  return sent;
}

}  // namespace tandem

#endif  // PLUGINS_PASSES_COMPRESS_GRADIENTS_BLOCKS_H_
