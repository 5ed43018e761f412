// The elementwise ops that compute on numbers.
#ifndef OPS_ELEMENTWISE_CUDA_ELEMENT_OP_H_
#define OPS_ELEMENTWISE_CUDA_ELEMENT_OP_H_

#include <cstdint>

namespace tandem::cuda {

// Those of one operand come first, and comparisons last.
enum class ElementOp : uint8_t {
  kNeg,
  kAbs,
  kExp,
  kLog,
  kSqrt,
  kRsqrt,
  kTanh,
  kSin,
  kCos,
  kErf,
  kFloor,
  kSigmoid,
  kRelu,
  kSilu,
  kGelu,
  kGeluErf,
  kScale,
  kNot,
  kGeluGrad,
  kGeluErfGrad,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMaximum,
  kMinimum,
  kPow,
  kFmod,
  kAnd,
  kOr,
  kEqual,
  kLess,
  kLessEqual
};

constexpr bool IsBinary(ElementOp op) { return op >= ElementOp::kGeluGrad; }
constexpr bool IsComparison(ElementOp op) { return op >= ElementOp::kEqual; }

}  // namespace tandem::cuda

#endif  // OPS_ELEMENTWISE_CUDA_ELEMENT_OP_H_
