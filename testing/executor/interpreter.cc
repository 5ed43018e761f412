#include "testing/executor/interpreter.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

namespace tandem::test {
namespace {

using Tensors = std::vector<Tensor>;
using Element = std::function<float(int64_t row, int64_t column)>;

// Broadcasts.
float At(const Tensor& x, int64_t row, int64_t column) {
  const Shape& shape = x.shape();
  return x.data<float>()[(shape[0] == 1 ? 0 : row) * shape[1] + (shape[1] == 1 ? 0 : column)];
}

Tensor Tabulate(const Shape& shape, const Element& element) {
  Tensor result(Type{DType::kF32, shape});
  for (int64_t i = 0; i < result.elements(); ++i) result.data<float>()[i] = element(i / shape[1], i % shape[1]);
  return result;
}

Element Shifted(const Tensor& x, int axis, int64_t by) {
  return [=](int64_t r, int64_t c) { return axis == 0 ? At(x, r + by, c) : At(x, r, c + by); };
}

// For the ops with one result whose shape follows from their operands'.
Element ElementOf(Op op, const Tensors& x) {
  const int axis = op.get<int>("axis", 0);
  if (op.is("fill_constant")) return [value = op.get<float>("value")](int64_t, int64_t) { return value; };
  if (op.is("add")) return [&](int64_t r, int64_t c) { return At(x[0], r, c) + At(x[1], r, c); };
  if (op.is("sub")) return [&](int64_t r, int64_t c) { return At(x[0], r, c) - At(x[1], r, c); };
  if (op.is("scale")) {
    return [&, scale = op.get<float>("scale"), bias = op.get<float>("bias")](int64_t r, int64_t c) {
      return scale * At(x[0], r, c) + bias;
    };
  }
  if (op.is("transpose")) return [&](int64_t r, int64_t c) { return At(x[0], c, r); };
  if (op.is("broadcast_to")) return Shifted(x[0], 0, 0);
  if (op.is("slice")) return Shifted(x[0], axis, op.get<int64_t>("start"));
  if (op.is("concat")) {
    return [&, axis, cut = x[0].shape()[axis]](int64_t r, int64_t c) {
      return (axis == 0 ? r : c) < cut ? At(x[0], r, c) : Shifted(x[1], axis, -cut)(r, c);
    };
  }
  Require(op.is("reduce_max"), "the interpreter does not know ", op);
  return [&, reduced = static_cast<int>(op.get<Shape>("axes")[0])](int64_t r, int64_t c) {
    float largest = -std::numeric_limits<float>::infinity();
    for (int64_t i = 0; i < x[0].shape()[reduced]; ++i) largest = std::max(largest, Shifted(x[0], reduced, i)(r, c));
    return largest;
  };
}

Tensors Evaluate(Op op, const Tensors& x) {
  if (op.is("constant")) return {op.get<Tensor>("value")};
  if (op.is("probe.copy") || op.is("all_reduce")) return x;
  if (op.is("reshape")) return {x[0].Reshaped(op.get<Shape>("shape"))};
  if (op.is("split")) {
    const int axis = op.get<int>("axis");
    return {Tabulate(op.result(0).shape(), Shifted(x[0], axis, 0)),
            Tabulate(op.result(1).shape(), Shifted(x[0], axis, op.result(0).dim(axis)))};
  }
  if (op.is("probe.reverse")) {
    std::vector<double> values = x[0].values();
    std::ranges::reverse(values);
    return {Tensor::FromValues(x[0].type(), values)};
  }
  if (op.is("probe.filter")) {
    std::vector<double> values = x[0].values();
    std::erase_if(values, [&](double value) { return value < x[0].at(0); });
    return {Tensor::FromValues({DType::kF32, {1, std::ssize(values)}}, values)};
  }
  return {Tabulate(op.result().shape(), ElementOf(op, x))};
}

}  // namespace

std::map<std::string, Tensor> Interpret(Program program, const Attrs& feeds, Attrs& variables) {
  const Attrs on_entry = variables;
  std::map<std::string, Tensor> values;
  for (const Op op : program.ops()) {
    Tensors operands;
    for (const Value operand : op.operands()) operands.push_back(values.at(operand.name()));
    if (op.is("assign")) {
      variables.set(op.get<std::string>("name"), operands[0]);
    } else if (op.is("input") || op.is("read")) {
      values[op.result().name()] = (op.is("input") ? feeds : on_entry).attr(op.get<std::string>("name")).AsTensor();
    } else {
      const Tensors results = Evaluate(op, operands);
      for (int i = 0; i < op.result_count(); ++i) values[op.result(i).name()] = results[i];
    }
  }
  return values;
}

}  // namespace tandem::test
