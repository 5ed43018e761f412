// Optimizers and loss scaling.
#include "plugins/importers/paddle/node.h"
#include "tandem/guards.h"

namespace tandem::importers::paddle_import {
namespace {

// Names the gradient after the variable that `weight` is, or is a slice of, so that a check compares it. The gradient
// of a shard is marked as the same shard of the whole gradient.
Value NameGradient(Value weight, Value gradient) {
  Require(gradient.shape() == weight.shape(), "the gradient is ", gradient.type(), ", but the weight ", weight.type());
  Shape offsets(weight.rank(), 0);
  Op op = weight.producer();
  for (; op.is("cast") || op.is("slice"); op = op.operand(0).producer()) {
    if (op.is("slice")) offsets[op.get<int>("axis")] += op.get<int64_t>("start");
  }
  if (!op.is("read")) return gradient;
  const Value variable = weight.program().module().FindVariable(op.get<std::string>("name"));
  const std::string name = variable.name() + ".grad";
  if (weight.program().Find(name)) return gradient;
  // A value has one name, and only numbers are free to be replaced.
  if (gradient.name().find_first_not_of("0123456789") != std::string::npos) gradient = Opaque(gradient);
  const auto whole = variable.get<Shape>("global_shape", variable.shape());
  if (whole != gradient.shape()) {
    const auto base = variable.get<Shape>("offsets", Shape(offsets.size(), 0));
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += base[i];
    gradient.set("global_shape", whole);
    gradient.set("offsets", offsets);
  }
  return gradient.Named(name);
}

// With `multi_precision`, the update works on a float32 copy of a 16-bit weight, and writes both.
Value WeightToUpdate(const Node& n, int master) {
  const bool has_master = n.get<bool>("multi_precision") && n.optional(master);
  Require(has_master || !n.optional(master), "it has a master weight, but no 'multi_precision'");
  return n[has_master ? master : 0];
}

Values Sgd(const Node& n) {
  const Value gradient = NameGradient(n[0], n[2]);
  const AttrGuard role(n.program, "role", "update");
  const Value weight = WeightToUpdate(n, 3) - gradient * n.ScalarOperand(1, gradient.dtype());
  return {weight, weight};
}

Values Momentum(const Node& n) {
  const auto rescale = n.get<double>("rescale_grad");
  Value gradient = NameGradient(n[0], rescale == 1 ? n[1] : n[1] * rescale);
  const AttrGuard role(n.program, "role", "update");
  const Value weight = WeightToUpdate(n, 4);
  const auto decay = n.get<double>("regularization_coeff");
  if (n.Choice("regularization_method", {"", "l2_decay"}) == 1) gradient = gradient + weight * decay;
  const auto mu = n.get<double>("mu");
  const Value velocity = n[2] * mu + gradient;
  const Value step = n.get<bool>("use_nesterov") ? gradient + velocity * mu : velocity;
  const Value next = weight - step * n.ScalarOperand(3, weight.dtype());
  return {next, velocity, next};
}

// Lowers adam_ and adamw_, which has three more attributes.
Values Adam(const Node& n) {
  enum : uint8_t { kRate = 2, kMean, kSquare, kMostSquare, kPower1, kPower2, kMaster, kSkip, kBeta1, kBeta2, kEpsilon };
  // These are for sparse gradients, which no supported op gives.
  n.Ignore("lazy_mode");
  n.Ignore("min_row_size_to_use_multithread");
  const Value gradient = NameGradient(n[0], n[1]);
  const AttrGuard role(n.program, "role", "update");
  const Value weight = WeightToUpdate(n, kMaster);
  const auto scalar = [&](int operand) { return n.ScalarOperand(operand, weight.dtype()); };
  const Value mean = n[kMean] * scalar(kBeta1) + gradient * (1 - scalar(kBeta1));
  const Value square = n[kSquare] * scalar(kBeta2) + gradient * gradient * (1 - scalar(kBeta2));
  const Value most = n.get("amsgrad", false) ? Maximum(square, n[kMostSquare]) : n.optional(kMostSquare);
  const Value correction = Sqrt(1 - scalar(kPower2));
  const Value deviation = Sqrt(n.get("amsgrad", false) ? most : square) + scalar(kEpsilon) * correction;
  const Value rate = scalar(kRate) * n.get("lr_ratio", 1.0);
  const auto decay = n.get("coeff", 0.0);
  const Value decayed = n.get("with_decay", false) ? weight - weight * (rate * decay) : weight;
  const Value next = decayed - mean / deviation * (rate * (correction / (1 - scalar(kPower1))));
  const bool keeps_powers = n.get<bool>("use_global_beta_pow");
  const auto power = [&](int state, int beta) { return keeps_powers ? n[state] : n[state] * scalar(beta); };

  Values results = {next, mean, square, most, power(kPower1, kBeta1), power(kPower2, kBeta2), next};
  if (!n.optional(kSkip)) return results;
  const Values old = {weight, n[kMean], n[kSquare], n.optional(kMostSquare), n[kPower1], n[kPower2], weight};
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]) results[i] = Select(n.ScalarOperand(kSkip, DType::kBool), old[i], results[i]);
  }
  return results;
}

// Gives the unscaled gradients, and then whether any is not finite.
Values UnscaleGradients(const Node& n) {
  Values results;
  Value overflows = Zeros(n.program, {DType::kBool, {1}});
  for (const Value gradient : n.list(0)) {
    overflows = Or(overflows, IsNan(Sum(gradient - gradient)));
    results.push_back(gradient * (1 / n.ScalarOperand(1, gradient.dtype())));
  }
  results.push_back(overflows);
  return results;
}

// Zeroes gradients that have overflowed. Then come the scale, and the counts of good and of bad steps in a row.
Values UpdateLossScale(const Node& n) {
  const Value overflows = n.ScalarOperand(1, DType::kBool);
  Values results;
  for (const Value gradient : n.list(0)) results.push_back(Select(overflows, Scalar(gradient, 0), gradient));
  const Value scale = n[2];
  const Value zero = Scalar(n[3], 0);
  const Value good = Select(overflows, zero, n[3] + 1);
  const Value bad = Select(overflows, n[4] + 1, zero);
  const Value grows = And(Not(overflows), Equal(good, Scalar(good, n.get<int32_t>("incr_every_n_steps"))));
  const Value shrinks = And(overflows, Equal(bad, Scalar(bad, n.get<int32_t>("decr_every_n_nan_or_inf"))));
  const Value grown = scale * n.get<double>("incr_ratio");
  const Value shrunk = Maximum(scale * n.get<double>("decr_ratio"), Scalar(scale, 1));
  const Value next = Select(And(grows, Not(IsNan(grown - grown))), grown, Select(shrinks, shrunk, scale));
  const Value stops = n.ScalarOperand(5, DType::kBool);
  results.push_back(Select(stops, scale, next));
  results.push_back(Select(stops, n[3], Select(grows, zero, good)));
  results.push_back(Select(stops, n[4], Select(shrinks, zero, bad)));
  return results;
}

}  // namespace

Lowerings OptimizerLowerings() {
  const Variants adam_state{.in_place = {0, 3, 4, 5, 6, 7, 8}};
  return {
      {"adam_", 13, Adam, adam_state},
      {"adamw_", 13, Adam, adam_state},
      {"check_finite_and_unscale_", 2, UnscaleGradients, {.in_place = {0}}},
      {"momentum_", 5, Momentum, {.in_place = {0, 2, 4}}},
      {"sgd_", 4, Sgd, {.in_place = {0, 3}}},
      {"update_loss_scaling_", 6, UpdateLossScale, {.in_place = {0, 2, 3, 4}}},
  };
}

}  // namespace tandem::importers::paddle_import
