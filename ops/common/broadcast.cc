#include "ops/common/broadcast.h"

#include <algorithm>

#include "tandem/ops/reduce.h"

namespace tandem {

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    Require(x == 1 || y == 1 || Compatible(x, y), "the shapes ", a, " and ", b,
            " do not broadcast: counted from the end, dimensions must be equal or 1");
    result[result.size() - back] = x == 1 || (x == kUnknownDim && y != 1) ? y : x;
  }
  return result;
}

Shape BroadcastStrides(const Shape& shape, const Shape& strides, const Shape& target) {
  Shape result(target.size(), 0);
  const size_t added = target.size() - shape.size();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) result[added + i] = strides[i];
  }
  return result;
}

ShardingRule::TensorFactors BroadcastFactors(const Shape& shape, const Shape& target,
                                             const ShardingRule::TensorFactors& target_factors) {
  ShardingRule::TensorFactors factors(shape.size());
  const size_t added = target.size() - shape.size();
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == target[added + i]) factors[i] = target_factors[added + i];
  }
  return factors;
}

ShardingRule BroadcastRule(Op op) {
  ShardingRule rule;
  const Shape shape = op.result().shape();
  rule.results.assign(op.result_count(), rule.AddFactors(shape));
  for (const Value operand : op.operands()) {
    rule.operands.push_back(BroadcastFactors(operand.shape(), shape, rule.results[0]));
  }
  return rule;
}

Value SumToShape(Value gradient, const Shape& shape) {
  Shape added(gradient.rank() - shape.size());
  for (size_t i = 0; i < added.size(); ++i) added[i] = static_cast<int64_t>(i);
  if (!added.empty()) gradient = Sum(gradient, added);

  Shape stretched;
  for (int axis = 0; axis < gradient.rank(); ++axis) {
    if (gradient.dim(axis) != shape[axis]) stretched.push_back(axis);
  }
  return stretched.empty() ? gradient : Sum(gradient, stretched, /*keep_dims=*/true);
}

}  // namespace tandem
