// Operands that hold ids, such as tokens and labels.
#ifndef OPS_NN_IDS_H_
#define OPS_NN_IDS_H_

#include "ops/nn/layers.h"

namespace tandem {

inline void RequireIds(const char* noun, Value ids) {
  Require(ids.dtype() == DType::kI32 || ids.dtype() == DType::kI64, "the ", noun, "s must be i32 or i64, not ",
          ids.type(), "; cast them");
}

// For ops whose operand 1 has one id for each row of operand 0, and whose result has one element for each.
inline Type InferPerRow(const char* noun, Op op) {
  const Value ids = op.operand(1);
  RequireIds(noun, ids);
  Shape shape = RowShape(op.operand(0));
  Require(Compatible(shape, ids.shape()), "expected one ", noun, " for each row of ", op.operand(0).type(),
          ", so the shape ", shape, ", but got ", ids.type());
  for (int i = 0; i < ids.rank(); ++i) shape[i] = std::max(shape[i], ids.dim(i));
  return {op.operand(0).dtype(), shape};
}

// `values` [N...] at the ids' places in rows of the window's size, with zeros elsewhere.
inline Value Scatter(Value values, Value ids, const Window& window) {
  Value places = Iota(ids.program(), {DType::kI64, {window.size}}, 0);
  if (window.start != 0) places = places + Scalar(places, static_cast<double>(window.start));
  const Value is_hit = Equal(places, Unsqueeze(CastIfNeeded(ids, DType::kI64), ids.rank()));
  return Select(is_hit, Unsqueeze(values, ids.rank()), Scalar(values, 0));
}

// Reads operand 1 in a kernel.
class IdReader {
 public:
  IdReader(const char* noun, Op op, Window window)
      : noun_(noun),
        is_wide_(op.operand(1).dtype() == DType::kI64),
        count_(op.operand(1).type().elements()),
        window_(window) {}

  int64_t count() const { return count_; }

  // Throws for the first id that is not in the vocabulary.
  void Check(const Launch& launch) const {
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t id = At(launch, i);
      Require(id >= 0 && id < window_.vocabulary, "the ", noun_, " ", id, " at position ", i,
              " is outside the range [0, ", window_.vocabulary, ")");
    }
  }

  // Its place in the window, or -1 if it is outside.
  int64_t Place(const Launch& launch, int64_t index) const {
    const int64_t id = At(launch, index);
    return id >= window_.start && id - window_.start < window_.size ? id - window_.start : -1;
  }

 private:
  int64_t At(const Launch& launch, int64_t index) const {
    return is_wide_ ? launch.operand<int64_t>(1)[index] : launch.operand<int32_t>(1)[index];
  }

  const char* noun_;
  bool is_wide_;
  int64_t count_;
  Window window_;
};

}  // namespace tandem

#endif  // OPS_NN_IDS_H_
