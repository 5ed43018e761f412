// reshape, squeeze and unsqueeze.
#include <algorithm>
#include <numeric>

#include "ops/shape/shape.h"
#include "tandem/ops/shape.h"

namespace tandem {
namespace {

Types ReshapeTypes(Op op) {
  RequireOperands(op, 1);
  const Type from = op.operand(0).type();
  const auto given = op.get<Shape>("shape");
  Type to{from.dtype, given};
  to.Validate();
  Require(std::ranges::count(given, kUnknownDim) <= 1, "only one dimension of the shape ", given, " may be -1");
  if (!IsKnown(from.shape)) return {to};

  if (const auto rest = std::ranges::find(to.shape, kUnknownDim); rest != to.shape.end()) {
    *rest = 1;
    const int64_t others = to.elements();
    Require(others > 0, "the -1 in the shape ", given, " could be anything, as another dimension is 0");
    *rest = from.elements() / others;
  }
  Require(to.elements() == from.elements(), "cannot reshape ", from, ", which has ", from.elements(), " elements, to ",
          given);
  return {to};
}

Types SqueezeTypes(Op op) {
  RequireOperands(op, 1);
  Type type = op.operand(0).type();
  const int axis = AxisAttribute(op, type.rank());
  Require(Compatible(type.shape[axis], 1), "axis ", axis, " of ", type, " does not have size 1");
  type.shape.erase(type.shape.begin() + axis);
  return {type};
}

Types UnsqueezeTypes(Op op) {
  RequireOperands(op, 1);
  Type type = op.operand(0).type();
  type.shape.insert(type.shape.begin() + AxisAttribute(op, type.rank() + 1), 1);
  return {type};
}

Values ReshapeGradient(const GradientRequest& request) {
  return {Reshape(request.result_gradients[0], request.op.operand(0).shape())};
}

Values SqueezeGradient(const GradientRequest& request) {
  return {Unsqueeze(request.result_gradients[0], request.op.get<int>("axis"))};
}

Values UnsqueezeGradient(const GradientRequest& request) {
  return {Squeeze(request.result_gradients[0], request.op.get<int>("axis"))};
}

// Hands out the dimensions of one side of a reshape as factors, from the major end. Those of size 1 get none.
class FactorCutter {
 public:
  FactorCutter(const Shape& shape, ShardingRule::TensorFactors& factors) : left_(shape), factors_(factors) {
    factors_.resize(shape.size());
    SkipFinished();
  }

  bool done() const { return axis_ == left_.size(); }
  // What is left of the current dimension.
  int64_t left() const { return left_[axis_]; }
  // The product of the factors so far.
  int64_t taken() const { return taken_; }

  void Take(int factor, int64_t size) {
    factors_[axis_].push_back(factor);
    left_[axis_] /= size;
    taken_ *= size;
    SkipFinished();
  }

 private:
  void SkipFinished() {
    while (!done() && left() == 1) ++axis_;
  }

  Shape left_;
  ShardingRule::TensorFactors& factors_;
  size_t axis_ = 0;
  int64_t taken_ = 1;
};

// While both sides have taken equally many elements, they share the greatest common divisor of their next dimensions.
// Where there is none, the side that is behind takes a whole factor, until the two meet again.
ShardingRule ReshapeRule(Op op) {
  ShardingRule rule;
  rule.operands.resize(1);
  rule.results.resize(1);
  rule.linear = {{0}};
  FactorCutter from(op.operand(0).shape(), rule.operands[0]);
  FactorCutter to(op.result().shape(), rule.results[0]);
  if (op.result().type().elements() == 0) return rule;
  while (!from.done() || !to.done()) {
    const int64_t shared = from.taken() == to.taken() ? std::gcd(from.left(), to.left()) : 1;
    if (shared > 1) {
      const int factor = rule.AddFactor(shared);
      from.Take(factor, shared);
      to.Take(factor, shared);
    } else {
      FactorCutter& behind = from.taken() <= to.taken() ? from : to;
      behind.Take(rule.AddFactor(behind.left(), FactorKind::kWhole), behind.left());
    }
  }
  return rule;
}

// The rule of squeeze and unsqueeze, which are each other's mirror.
ShardingRule UnitAxisRule(Op op) {
  const bool adds = op.is("unsqueeze");
  const Shape shorter = (adds ? op.operand(0) : op.result()).shape();
  ShardingRule rule;
  rule.operands = rule.results = {rule.AddFactors(shorter)};
  ShardingRule::TensorFactors& longer = (adds ? rule.results : rule.operands)[0];
  longer.emplace(longer.begin() + AxisAttribute(op, static_cast<int>(shorter.size()) + 1));
  rule.linear = {{0}};
  return rule;
}

}  // namespace

void AddReshapes(Registrar& registrar) {
  AddShapeOp(registrar, {"reshape", "Gives the elements another `shape`, in which -1 takes what is left.", ReshapeTypes,
                         ReshapeGradient, ReshapeRule});
  AddShapeOp(registrar, {"squeeze", "Removes an `axis` of size 1.", SqueezeTypes, SqueezeGradient, UnitAxisRule});
  AddShapeOp(registrar, {"unsqueeze", "Inserts an `axis` of size 1.", UnsqueezeTypes, UnsqueezeGradient, UnitAxisRule});
}

}  // namespace tandem
