// Fused ops that between them take every step of a generated kernel.
#ifndef OPS_FUSED_NVRTC_EXAMPLES_H_
#define OPS_FUSED_NVRTC_EXAMPLES_H_

#include <cmath>
#include <functional>
#include <vector>

#include "ops/fused/nvrtc/generator.h"
#include "tandem/ops/elementwise.h"

namespace tandem::cuda {

// A module whose main program is one fused_elementwise, between inputs and outputs that are named by their numbers.
struct Example {
  Example(const std::vector<Type>& operands, const std::function<Values(const Values&)>& function) {
    const Module body;
    Values scalars;
    Values inputs;
    for (const Type& type : operands) {
      scalars.push_back(body.main().Input(Str("in", scalars.size()), {type.dtype, {}}));
      inputs.push_back(module.main().Input(Str(inputs.size()), type));
    }
    int outputs = 0;
    for (const Value output : function(scalars)) body.main().Output(Str("out", outputs++), output);
    op = module.main().Create("fused_elementwise", inputs, {{"body", body.ToAttr()}});
    for (int i = 0; i < outputs; ++i) module.main().Output(Str(i), op.result(i));
  }

  GeneratedKernel Generated() const {
    std::vector<Shape> strides;
    for (const Value operand : op.operands()) strides.push_back(DenseStrides(operand.shape()));
    return Generate(op, strides).value();
  }

  Module module;
  Op op;
};

inline Values EachOp(const std::vector<const char*>& unary, const std::vector<const char*>& binary, Value a, Value b) {
  Values results;
  for (const char* name : unary) results.push_back(Build(name, a).result());
  for (const char* name : binary) results.push_back(Build(name, a, {b}).result());
  return results;
}

inline std::vector<Example> Examples() {
  using enum DType;
  const auto every_float_op = [](const Values& x) {
    return EachOp({"neg", "abs", "exp", "log", "sqrt", "rsqrt", "tanh", "sin", "cos", "erf", "floor", "sigmoid", "relu",
                   "silu", "gelu", "gelu_erf", "stop_gradient"},
                  {"gelu_grad", "gelu_erf_grad", "add", "sub", "mul", "div", "maximum", "minimum", "pow", "fmod",
                   "equal", "less", "less_equal"},
                  x[0], x[1]);
  };
  const auto every_integer_op = [](const Values& x) {
    return EachOp({"neg", "abs", "relu", "increment"}, {"add", "sub", "mul", "div", "maximum", "minimum", "less"}, x[0],
                  x[1]);
  };
  // Each step rounds.
  const auto chain = [](const Values& x) {
    return Values{(x[0] + x[1]) * x[0] - Cast(Cast(x[1] * 3.0, kF16), x[0].dtype())};
  };
  const auto mixed = [](const Values& x) {
    const Value is_less = Less(x[0], Cast(x[1], kF64));
    const Value either = Build("or", Not(is_less), {Build("and", x[2], {is_less}).result()}).result();
    return Values{Select(either, x[0], Scalar(x[0], -HUGE_VAL)), Cast(x[0] * 100.0, kI8), x[2], Scalar(x[1], 7)};
  };
  return {Example({{kF32, {5, 7}}, {kF32, {7}}}, every_float_op),
          Example({{kI32, {2, 8}}, {kI32, {2, 1}}}, every_integer_op),
          Example({{kBF16, {3, 1, 2, 19}}, {kBF16, {4, 2, 19}}}, chain),
          Example({{kF16, {2, 3, 64}}, {kF16, {}}}, chain),
          Example({{kF64, {2, 3, 5}}, {kU8, {3, 1}}, {kBool, {2, 1, 5}}}, mixed),
          Example({{kF32, {}}, {kF32, {1}}}, chain)};
}

}  // namespace tandem::cuda

#endif  // OPS_FUSED_NVRTC_EXAMPLES_H_
