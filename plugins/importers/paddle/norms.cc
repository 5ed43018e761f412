// Layer norm, RMS norm and batch norm. Their gradients read the statistics that the forward op saved, as Paddle's do.
#include "plugins/importers/paddle/node.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/nn.h"

namespace tandem::importers::paddle_import {
namespace {

// The gradient of x, where `unit` is (x - mean) * `inverse_deviation` and the statistics are over `axes`.
Value ThroughStatistics(Value unit_gradient, Value unit, Value inverse_deviation, const Shape& axes) {
  const Value centered = unit_gradient - Mean(unit_gradient, axes, true);
  return (centered - unit * Mean(unit_gradient * unit, axes, true)) * inverse_deviation;
}

// Merges the axes that a layer norm normalises into one.
Value NormRows(const Node& n, Value x) {
  const int axis = NormalizeAxis(n.get<int64_t>("begin_norm_axis"), x.rank());
  return Shaped(x, Joined(Dims(x, 0, axis), {ElementCount(Dims(x, axis, x.rank()))}));
}

// A gain or a bias for the last axis of `rows`. If it is left out, each of its elements is `neutral`.
Value RowOperand(const Node& n, int operand, Value rows, double neutral) {
  if (!n.optional(operand)) return FillConstant(n.program, {rows.dtype(), {rows.dim(-1)}}, neutral);
  return As(Shaped(n[operand], {rows.dim(-1)}), rows.dtype());
}

// Some ops save a statistic of each row as a flat list.
Value AsSaved(const Node& n, int result, Value statistic) {
  return n.wants(result) && n.declared(result).rank() == 1 ? Shaped(statistic, {statistic.type().elements()})
                                                           : statistic;
}

// Gives the normalised `x`, with the gain at the operand `gain` and the bias after it, and then its mean and variance
// as the results from `first_statistic` on.
Values NormalizeLayer(const Node& n, Value x, int gain, int first_statistic) {
  const Value rows = NormRows(n, x);
  const Value y =
      LayerNorm(rows, RowOperand(n, gain, rows, 1), RowOperand(n, gain + 1, rows, 0), n.get<double>("epsilon"));
  const Value mean = Mean(rows, {-1});
  const Value deviation = rows - Unsqueeze(mean, -1);
  return {Shaped(y, x.shape()), AsSaved(n, first_statistic, mean),
          AsSaved(n, first_statistic + 1, Mean(deviation * deviation, {-1}))};
}

Values LayerNormGradient(const Node& n) {
  const Value rows = NormRows(n, n[0]);
  const Shape column = Joined(Dims(rows, 0, rows.rank() - 1), {1});
  const Value inverse_deviation = Rsqrt(Shaped(n[4], column) + n.get<double>("epsilon"));
  const Value unit = (rows - Shaped(n[3], column)) * inverse_deviation;
  const Value dy = Shaped(n[5], rows.shape());
  const Value dx = ThroughStatistics(dy * RowOperand(n, 1, rows, 1), unit, inverse_deviation, {-1});
  Shape leading = AllAxes(rows);
  leading.pop_back();
  return {Shaped(dx, n[0].shape()), n.wants(1) ? Shaped(Sum(dy * unit, leading), n[1].shape()) : Value(),
          n.wants(2) ? Shaped(Sum(dy, leading), n[2].shape()) : Value()};
}

// The sum x + bias + residual, which the fused norms normalise and, if there is a residual, give as their second
// result.
Value ResidualSum(const Node& n) {
  Require(n.get<double>("quant_scale") <= 0, "a quantised result is not supported");
  for (const char* name : {"quant_round_type", "quant_max_bound", "quant_min_bound"}) n.Ignore(name);
  const auto weight = n.get<double>("residual_alpha", 1);
  if (!n.optional(2)) {
    Require(!n.optional(1), "a bias without a residual is not supported");
    return n[0];
  }
  Require(n[2].shape() == n[0].shape(), "the residual is ", n[2].type(), ", but must have the shape of ", n[0].type());
  const Value sum = n[0] + (weight == 1 ? n[2] : n[2] * weight);
  return n.optional(1) ? sum + n[1] : sum;
}

Values ResidualLayerNorm(const Node& n) {
  Require(n.optional(3) || n.optional(4), "it needs a gain or a bias for the norm");
  const Value sum = ResidualSum(n);
  const Values normalized = NormalizeLayer(n, sum, 3, 2);
  return {normalized[0], n.optional(2) ? sum : Value(), normalized[1], normalized[2]};
}

Values ResidualRmsNorm(const Node& n) {
  const Value sum = ResidualSum(n);
  const Value rows = NormRows(n, sum);
  const auto epsilon = n.get<double>("epsilon");
  Value y = RmsNorm(rows, RowOperand(n, 3, rows, 1), epsilon);
  if (n.optional(4)) y = y + RowOperand(n, 4, rows, 0);
  return {Shaped(y, sum.shape()), n.optional(2) ? sum : Value(),
          AsSaved(n, 2, Rsqrt(Mean(rows * rows, {-1}) + epsilon))};
}

// What batch norm and its gradient read from their attributes.
struct BatchNormMode {
  int channel_axis;
  double epsilon;
  bool uses_running_statistics;

  explicit BatchNormMode(const Node& n)
      : channel_axis(n.Choice("data_format", {"NCHW", "NHWC"}) == 0 ? 1 : n[0].rank() - 1),
        epsilon(n.get<double>("epsilon")) {
    Require(n[0].rank() >= 2, "expected a batch and channels, but got ", n[0].type());
    const bool is_test = n.get<bool>("is_test");
    const bool trains_statistics = n.get<bool>("trainable_statistics");
    uses_running_statistics = n.get<bool>("use_global_stats") || (is_test && !trains_statistics);
  }
};

// A number for each channel of `x`. If the operand is left out, each is `neutral`.
Value ChannelOperand(const Node& n, int operand, Value x, std::optional<double> neutral = std::nullopt) {
  if (neutral && !n.optional(operand)) return FillConstant(n.program, {x.dtype(), {x.dim(1)}}, *neutral);
  Require(n[operand].shape() == Dims(x, 1, 2), "operand ", operand, " is ", n[operand].type(),
          ", but must have a number for each of ", x.dim(1), " channels");
  return n[operand];
}

// The running variance is biased, as that of Paddle's CPU kernel is. The last result is the saved inverse deviation.
Values NormalizeBatch(const Node& n) {
  const auto [channel_axis, epsilon, uses_running_statistics] = BatchNormMode(n);
  const auto momentum = n.get<double>("momentum");
  const Value x = Moved(n[0], channel_axis, 1);
  const Moments running{ChannelOperand(n, 1, x), ChannelOperand(n, 2, x)};
  const Moments moments = uses_running_statistics ? running : ChannelMoments(x);
  const Value gain = ChannelOperand(n, 3, x, 1);
  const Value y = Moved(BatchNorm(x, gain, ChannelOperand(n, 4, x, 0), moments, epsilon), 1, channel_axis);
  if (uses_running_statistics) return {y, running.mean, running.variance};
  const auto updated = [&](Value old, Value batch) { return old * momentum + batch * (1 - momentum); };
  return {y, updated(running.mean, moments.mean), updated(running.variance, moments.variance), moments.mean,
          Rsqrt(moments.variance + epsilon)};
}

Values BatchNormGradient(const Node& n) {
  const auto [channel_axis, epsilon, uses_running_statistics] = BatchNormMode(n);
  n.Ignore("momentum");
  const Value x = Moved(n[0], channel_axis, 1);
  const Value dy = Moved(Shaped(n[8], n[0].shape()), channel_axis, 1);
  const Value mean = ChannelOperand(n, uses_running_statistics ? 3 : 5, x);
  const Value inverse_deviation =
      PerChannel(uses_running_statistics ? Rsqrt(ChannelOperand(n, 4, x) + epsilon) : ChannelOperand(n, 6, x), x);
  const Value unit = (x - PerChannel(mean, x)) * inverse_deviation;
  Shape axes = AllAxes(x);
  axes.erase(axes.begin() + 1);
  const Value factor = PerChannel(ChannelOperand(n, 1, x, 1), x) * inverse_deviation;
  const Value dx = uses_running_statistics ? dy * factor : ThroughStatistics(dy, unit, factor, axes);
  return {Moved(dx, 1, channel_axis), Sum(dy * unit, axes), Sum(dy, axes)};
}

}  // namespace

Lowerings NormLowerings() {
  return {
      {"batch_norm", 5, NormalizeBatch, {.in_place = {-1, 1, 2}}},
      {"batch_norm_grad", 9, BatchNormGradient},
      {"fused_bias_residual_layernorm", 5, ResidualLayerNorm},
      {"fused_rms_norm_quant", 5, ResidualRmsNorm},
      {"layer_norm", 3, [](const Node& n) { return NormalizeLayer(n, n[0], 1, 1); }},
      {"layer_norm_grad", 6, LayerNormGradient},
  };
}

}  // namespace tandem::importers::paddle_import
