// Reductions and running sums.
#include "plugins/importers/paddle/node.h"
#include "tandem/ops/indexing.h"

namespace tandem::importers::paddle_import {
namespace {

// The axes of operand 0 that another operand lists. An empty list stands for all.
Shape ReducedAxes(const Node& n, int operand) {
  const Shape given = n.Integers(operand);
  const bool is_all = n.get("reduce_all", false) || given.empty() || n[0].rank() == 0;
  return is_all ? AllAxes(n[0]) : NormalizeAxes(given, n[0].rank());
}

template <Value (*kReduce)(Operand, const Shape&, bool)>
Value Reduction(const Node& n) {
  return kReduce(n[0], ReducedAxes(n, 1), n.get<bool>("keepdim"));
}

// It first converts to the result's type, which for integers and bools is i64 unless `dtype` gives another.
Value Total(const Node& n) {
  n.Ignore("dtype");
  const DType dtype = n.declared().dtype;
  const Value x = n[0].dtype() == DType::kF32 && IsFloat(dtype) && SizeOf(dtype) < 4 ? n[0] : As(n[0], dtype);
  return Sum(Widened(x), ReducedAxes(n, 1), n.get<bool>("keepdim"));
}

// Broadcasts a reduction's result, or its gradient, back to the shape of operand 0.
Value Spread(const Node& n, Value reduced, const Shape& axes) {
  n.Ignore("keepdim");
  Shape kept = n[0].shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  return Stretched(Shaped(reduced, kept), n[0].shape());
}

Value MeanGradient(const Node& n) {
  const Shape axes = ReducedAxes(n, 2);
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(n[0].dim(static_cast<int>(axis)));
  return Spread(n, n[1] / count, axes);
}

// The elements that tie for the extremum share its gradient evenly.
Value ExtremumGradient(const Node& n) {
  const Shape axes = ReducedAxes(n, 3);
  const Value is_extreme = Equal(n[0], Spread(n, n[1], axes));
  const Value share = Spread(n, n[2], axes) / Sum(Cast(is_extreme, n[2].dtype()), axes, true);
  return Select(is_extreme, share, Scalar(share, 0));
}

template <bool kGreatest>
Value ArgReduction(const Node& n) {
  n.Ignore("dtype");
  const bool flattens = n.get<bool>("flatten");
  const Value x = flattens ? Shaped(n[0], {n[0].type().elements()}) : n[0];
  const int axis = flattens ? 0 : NormalizeAxis(n.Integer(1), x.rank());
  const Value positions = As(ArgExtremum(x, axis, kGreatest), n.declared().dtype);
  if (!n.get<bool>("keepdims")) return Squeeze(positions, axis);
  return flattens ? Shaped(positions, Shape(n[0].rank(), 1)) : positions;
}

Value RunningSum(const Node& n) {
  n.Expect("exclusive", false);
  const Value x = n.get<bool>("flatten") ? Shaped(n[0], {n[0].type().elements()}) : n[0];
  return CumSum(x, NormalizeAxis(n.Integer(1), x.rank()), n.get<bool>("reverse"));
}

// Whether any element along the axes is true or, with Min, whether all are.
template <Value (*kReduce)(Operand, const Shape&, bool)>
Value TruthReduction(const Node& n) {
  const auto given = n.get<Shape>("axis");
  const Shape axes = given.empty() || n[0].rank() == 0 ? AllAxes(n[0]) : NormalizeAxes(given, n[0].rank());
  const Value truths = Cast(As(n[0], DType::kBool), DType::kI32);
  Require(truths.type().elements() > 0, "a tensor with no elements is not supported");
  return Cast(kReduce(truths, axes, n.get<bool>("keepdim")), DType::kBool);
}

Value ClipByNorm(const Node& n) {
  const Value most = Scalar(n[0], n.get<double>("max_norm"));
  return n[0] * (most / Maximum(Sqrt(Sum(n[0] * n[0])), most));
}

}  // namespace

Lowerings ReductionLowerings() {
  using N = const Node&;
  return {
      {"all", 1, TruthReduction<Min>},
      {"any", 1, TruthReduction<Max>},
      {"argmax", 2, ArgReduction<true>},
      {"argmin", 2, ArgReduction<false>},
      {"clip_by_norm", 1, ClipByNorm},
      {"cumsum", 2, RunningSum, {.gradient_at = 1}},
      {"max", 2, Reduction<Max>},
      {"max_grad", 4, ExtremumGradient},
      {"mean", 2, Reduction<Mean>},
      {"mean_all", 1, [](N n) { return Mean(n[0]); }},
      {"mean_all_grad", 2,
       [](N n) { return Spread(n, n[1] / static_cast<double>(n[0].type().elements()), AllAxes(n[0])); }},
      {"mean_grad", 3, MeanGradient},
      {"min", 2, Reduction<Min>},
      {"min_grad", 4, ExtremumGradient},
      {"squared_l2_norm", 1, [](N n) { return Unsqueeze(Sum(n[0] * n[0]), 0); }},
      {"sum", 2, Total},
      {"sum_grad", 3, [](N n) { return Spread(n, n[1], ReducedAxes(n, 2)); }},
  };
}

}  // namespace tandem::importers::paddle_import
