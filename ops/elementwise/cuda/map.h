// The kernels that compute each element of a result from the same elements of their operands.
#ifndef OPS_ELEMENTWISE_CUDA_MAP_H_
#define OPS_ELEMENTWISE_CUDA_MAP_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "ops/common/scalars.h"
#include "ops/cuda/walk.h"
#include "ops/elementwise/cuda/element_op.h"
#include "tandem/type.h"

namespace tandem::cuda {

inline constexpr std::pair<std::string_view, ElementOp> kElementOps[] = {{"neg", ElementOp::kNeg},
                                                                         {"abs", ElementOp::kAbs},
                                                                         {"exp", ElementOp::kExp},
                                                                         {"log", ElementOp::kLog},
                                                                         {"sqrt", ElementOp::kSqrt},
                                                                         {"rsqrt", ElementOp::kRsqrt},
                                                                         {"tanh", ElementOp::kTanh},
                                                                         {"sin", ElementOp::kSin},
                                                                         {"cos", ElementOp::kCos},
                                                                         {"erf", ElementOp::kErf},
                                                                         {"floor", ElementOp::kFloor},
                                                                         {"sigmoid", ElementOp::kSigmoid},
                                                                         {"relu", ElementOp::kRelu},
                                                                         {"silu", ElementOp::kSilu},
                                                                         {"gelu", ElementOp::kGelu},
                                                                         {"gelu_erf", ElementOp::kGeluErf},
                                                                         {"scale", ElementOp::kScale},
                                                                         {"not", ElementOp::kNot},
                                                                         {"gelu_grad", ElementOp::kGeluGrad},
                                                                         {"gelu_erf_grad", ElementOp::kGeluErfGrad},
                                                                         {"add", ElementOp::kAdd},
                                                                         {"sub", ElementOp::kSub},
                                                                         {"mul", ElementOp::kMul},
                                                                         {"div", ElementOp::kDiv},
                                                                         {"maximum", ElementOp::kMaximum},
                                                                         {"minimum", ElementOp::kMinimum},
                                                                         {"pow", ElementOp::kPow},
                                                                         {"fmod", ElementOp::kFmod},
                                                                         {"and", ElementOp::kAnd},
                                                                         {"or", ElementOp::kOr},
                                                                         {"equal", ElementOp::kEqual},
                                                                         {"less", ElementOp::kLess},
                                                                         {"less_equal", ElementOp::kLessEqual},
                                                                         {"increment", ElementOp::kScale}};

// The walk is over the result, which is dense, and then the operands.
struct MapArgs {
  ElementOp op;
  // Of the operands.
  DType dtype;
  Affine affine;
  Walk<3> walk;
  void* result = nullptr;
  const void* a = nullptr;
  const void* b = nullptr;
};
void Enqueue(const StreamContext& stream, const MapArgs& args);

struct SelectArgs {
  DType dtype;
  Walk<4> walk;
  void* result = nullptr;
  const uint8_t* condition = nullptr;
  const void* if_true = nullptr;
  const void* if_false = nullptr;
};
void Enqueue(const StreamContext& stream, const SelectArgs& args);

}  // namespace tandem::cuda

#endif  // OPS_ELEMENTWISE_CUDA_MAP_H_
