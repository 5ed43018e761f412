// Reductions, and the products that contract axes.
#include <algorithm>
#include <cmath>

#include "plugins/importers/common/products.h"
#include "plugins/importers/onnx/node.h"
#include "tandem/ops/matmul.h"

namespace tandem::importers::onnx_import {
namespace {

struct Over {
  Shape axes;
  bool keep_dims;
};

template <Value (*kReduce)(Value, const Over&)>
Value Reduce(const Node& n) {
  const bool may_be_none = n.Flag("noop_with_empty_axes");
  const Shape axes = NormalizeAxes(n.List("axes", 1).value_or(Shape()), n[0].rank());
  return As(kReduce(n[0], {axes.empty() && !may_be_none ? AllAxes(n[0]) : axes, n.Flag("keepdims")}), n[0].dtype());
}

Value Real(Value x) { return IsFloat(x.dtype()) ? Widened(x) : Cast(x, DType::kF64); }

Value DropAxes(Value x, const Over& over) {
  for (int axis = x.rank() - 1; axis >= 0 && !over.keep_dims; --axis) {
    if (std::count(over.axes.begin(), over.axes.end(), axis) > 0) x = Squeeze(x, axis);
  }
  return x;
}

Value Total(Value x, const Over& over) { return Sum(x, over.axes, over.keep_dims); }
Value Greatest(Value x, const Over& over) { return Max(x, over.axes, over.keep_dims); }
Value Least(Value x, const Over& over) { return Min(x, over.axes, over.keep_dims); }
Value Average(Value x, const Over& over) { return Mean(IsFloat(x.dtype()) ? x : Real(x), over.axes, over.keep_dims); }
Value L1(Value x, const Over& over) { return Total(Abs(x), over); }
Value LogSum(Value x, const Over& over) { return Log(Total(Real(x), over)); }

Value SumSquare(Value x, const Over& over) {
  x = Widened(x);
  return Total(x * x, over);
}

Value L2(Value x, const Over& over) { return NormRoot(SumSquare(Real(x), over)); }

Value LogSumExp(Value x, const Over& over) {
  x = Real(x);
  const Value top = StopGradient(Max(x, over.axes, true));
  const Value infinity = Scalar(x, INFINITY);
  const Value is_finite = Less(Abs(top), infinity);
  const Value shift = Select(is_finite, top, Scalar(x, 0));
  return DropAxes(Log(Sum(Exp(x - shift), over.axes, true)) + shift, over);
}

// Multiplies halves until one element is left.
Value Product(Value x, const Over& over) {
  x = Widened(x);
  for (const int64_t wide_axis : over.axes) {
    const int axis = static_cast<int>(wide_axis);
    while (x.dim(axis) != 1) {
      const int64_t half = std::max<int64_t>(1, (x.dim(axis) + 1) / 2);
      const Values halves = Split(Padded(x, axis, 0, 2 * half - x.dim(axis), 1), axis, {half, half});
      x = halves[0] * halves[1];
    }
  }
  return DropAxes(x, over);
}

Value Gemm(const Node& n) {
  Require(n[0].rank() == 2 && n[1].rank() == 2, "expected matrices, but got ", n[0].type(), " and ", n[1].type());
  const auto alpha = n.get<double>("alpha");
  const auto beta = n.get<double>("beta");
  Value y = MatMul(n[0], n[1], {0, 1, n.Flag("transA"), n.Flag("transB")});
  if (alpha != 1) y = y * alpha;
  if (!n.optional(2) || beta == 0) return y;
  Require(Broadcast(y.shape(), n[2].shape()) == y.shape(), "cannot add ", n[2].type(), " to ", y.type());
  return y + (beta == 1 ? n[2] : n[2] * beta);
}

}  // namespace

Lowerings ReductionLowerings() {
  return {
      {"Einsum", [](const Node& n) { return Einsum(n.get<std::string>("equation"), n.all()); }},
      {"Gemm", Gemm},
      {"MatMul", [](const Node& n) { return BroadcastMatMul(n[0], n[1]); }},
      {"ReduceL1", Reduce<L1>},
      {"ReduceL2", Reduce<L2>},
      {"ReduceLogSum", Reduce<LogSum>},
      {"ReduceLogSumExp", Reduce<LogSumExp>},
      {"ReduceMax", Reduce<Greatest>},
      {"ReduceMean", Reduce<Average>},
      {"ReduceMin", Reduce<Least>},
      {"ReduceProd", Reduce<Product>},
      {"ReduceSum", Reduce<Total>},
      {"ReduceSumSquare", Reduce<SumSquare>},
  };
}

}  // namespace tandem::importers::onnx_import
