// The op cases of the fused ops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tandem/ops/elementwise.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using enum DType;
using Numbers = std::vector<double>;

// One function of scalars, as ops and as plain arithmetic.
struct Function {
  Values (*build)(const Values&);
  Numbers (*compute)(const Numbers&);
};

Module BodyOf(const Function& function, const Values& like) {
  const Module body;
  Values inputs;
  for (const Value value : like) inputs.push_back(body.main().Input(Str("in", inputs.size()), {value.dtype(), {}}));
  int index = 0;
  for (const Value output : function.build(inputs)) body.main().Output(Str("out", index++), output);
  return body;
}

Arrays Apply(const Function& function, const Arrays& operands, const Shape& shape) {
  Arrays results(function.compute(Numbers(operands.size(), 1)).size(), {shape, {}});
  ForEachIndex(shape, [&](const Shape& index) {
    Numbers scalars;
    for (const Array& operand : operands) scalars.push_back(operand.at(index));
    scalars = function.compute(scalars);
    for (size_t i = 0; i < scalars.size(); ++i) results[i].values.push_back(scalars[i]);
  });
  return results;
}

// Its first result is written before its inputs are read for the last time.
constexpr Function kSumAndGate = {
    [](const Values& x) {
      const Value sum = x[0] + x[1];
      return Values{sum, Tanh(sum) * x[0] + x[1] / 4};
    },
    [](const Numbers& x) { return Numbers{x[0] + x[1], std::tanh(x[0] + x[1]) * x[0] + x[1] / 4}; }};

// Its results are an input, one value twice, and a constant.
constexpr Function kCopies = {[](const Values& x) {
                                const Value product = x[0] * x[1];
                                return Values{product, x[0], product, Scalar(x[0], 3)};
                              },
                              [](const Numbers& x) { return Numbers{x[0] * x[1], x[0], x[0] * x[1], 3}; }};

constexpr Function kMixedTypes = {
    [](const Values& x) {
      const Value is_less = Less(x[0], x[1]);
      const Value least = Select(is_less, x[0], x[1]);
      return Values{Not(is_less), Cast(Cast(least, kI32) * 2, kF64)};
    },
    [](const Numbers& x) { return Numbers{x[0] < x[1] ? 0.0 : 1.0, 2 * std::trunc(std::min(x[0], x[1]))}; }};

// No result has the type of the first input.
constexpr Function kIsLess = {[](const Values& x) { return Values{Less(x[0], x[1])}; },
                              [](const Numbers& x) { return Numbers{x[0] < x[1] ? 1.0 : 0.0}; }};

OpCase ElementwiseCase(const std::string& name, const Function& function, const Shape& a, const Shape& b,
                       const Shape& result) {
  const bool large = ElementCount(result) > 1000;
  return {.name = "fused_elementwise_" + name,
          .inputs = {{a}, {b}},
          .build =
              [=](const CaseGraph& x) {
                return x.program.Create("fused_elementwise", x.inputs, {{"body", BodyOf(function, x.inputs).ToAttr()}})
                    .results();
              },
          .expect = [=](const Arrays& x) { return Apply(function, x, result); },
          .dtypes = large ? std::vector{kF32} : FloatDTypes(),
          .large = large};
}

OpCase MatMulCase(const std::string& name, const Function& function, int64_t rows, int64_t depth, int64_t columns,
                  const Shape& further) {
  const bool large = rows * columns > 1000;
  return {.name = "fused_matmul_" + name,
          .inputs = {{{rows, depth}, -1, 1}, {{columns, depth}, -1, 1}, {further}},
          .build =
              [=](const CaseGraph& x) {
                const Attrs attrs{{"transpose_b", true}, {"body", BodyOf(function, {x[0], x[2]}).ToAttr()}};
                return x.program.Create("fused_matmul", x.inputs, attrs).results();
              },
          .expect =
              [=](const Arrays& x) {
                const Array product = MakeArray({rows, columns}, [&](const Shape& at) {
                  const double* left = x[0].values.data() + at[0] * depth;
                  return std::inner_product(left, left + depth, x[1].values.data() + at[1] * depth, 0.0);
                });
                return Apply(function, {product, x[2]}, product.shape);
              },
          .dtypes = large ? std::vector{kF32} : FloatDTypes(),
          .magnitude = 1.0 + depth,
          .large = large};
}

const OpCases kCases([] {
  AddOpCase(ElementwiseCase("same_shape", kSumAndGate, {3, 7}, {3, 7}, {3, 7}));
  AddOpCase(ElementwiseCase("outer", kSumAndGate, {3, 1}, {2, 1, 5}, {2, 3, 5}));
  AddOpCase(ElementwiseCase("0d", kSumAndGate, {}, {}, {}));
  AddOpCase(ElementwiseCase("empty", kSumAndGate, {0, 1}, {4}, {0, 4}));
  AddOpCase(ElementwiseCase("copies", kCopies, {3, 7}, {7}, {3, 7}));
  AddOpCase(ElementwiseCase("large_scalar", kSumAndGate, {34001}, {}, {34001}));
  AddOpCase(ElementwiseCase("short_rows", kSumAndGate, {301, 11}, {11}, {301, 11}));
  AddOpCase(ElementwiseCase("long_rows", kSumAndGate, {2, 2, 1531}, {2, 1, 1531}, {2, 2, 1531}));
  AddOpCase(ElementwiseCase("columns", kSumAndGate, {37, 1}, {3, 37, 41}, {3, 37, 41}));
  OpCase mixed = ElementwiseCase("mixed_types", kMixedTypes, {5, 19}, {19}, {5, 19});
  mixed.dtypes = {kF32, kF64, kBF16, kI8, kI64};
  mixed.check_gradient = false;
  AddOpCase(mixed);

  AddOpCase(MatMulCase("bias", kSumAndGate, 7, 3, 5, {5}));
  AddOpCase(MatMulCase("copies", kCopies, 4, 3, 5, {4, 5}));
  AddOpCase(MatMulCase("no_depth", kSumAndGate, 4, 0, 5, {4, 1}));
  AddOpCase(MatMulCase("no_rows", kSumAndGate, 0, 3, 5, {5}));
  AddOpCase(MatMulCase("blocks", kSumAndGate, 13, 300, 301, {301}));
  AddOpCase(MatMulCase("tall", kSumAndGate, 211, 70, 45, {211, 45}));
  AddOpCase(MatMulCase("shared_by_threads", kSumAndGate, 227, 263, 291, {227, 291}));
  OpCase comparison = MatMulCase("comparison", kIsLess, 7, 3, 5, {5});
  comparison.dtypes = {kF32, kF64};
  comparison.check_gradient = false;
  AddOpCase(comparison);
});

}  // namespace
}  // namespace tandem
