// Softmax, the normalisations, dropout and the losses.
#include <algorithm>

#include "plugins/importers/common/assembly.h"
#include "plugins/importers/onnx/node.h"
#include "tandem/ops/convolution.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/random.h"

namespace tandem::importers::onnx_import {
namespace {

// Merges the axes from `axis` on.
Value AsRows(Value x, int axis) { return Shaped(x, Joined(Dims(x, 0, axis), {ElementCount(Dims(x, axis, x.rank()))})); }

// Before opset 13, these ops work on all axes from `axis` on.
template <Value (*kAlong)(Value, int)>
Value AlongAxis(const Node& n) {
  return Shaped(kAlong(n.version < 13 ? AsRows(n[0], n.Axis()) : n[0], n.Axis()), n[0].shape());
}

Value SoftmaxAlong(Value x, int axis) { return Softmax(x, axis); }

Value LogSoftmaxAlong(Value x, int axis) {
  const Value wide = Widened(x);
  const Value shifted = wide - StopGradient(Max(wide, {axis}, true));
  return As(shifted - Log(Sum(Exp(shifted), {axis}, true)), x.dtype());
}

Value HardmaxAlong(Value x, int axis) {
  const Value first = ArgExtremum(x, axis, true);
  return Cast(Equal(first, Positions(x.program(), x.dim(axis), axis, x.rank())), x.dtype());
}

// The kernels compute in f32, or for f64 in that.
void CheckStashType(const Node& n) {
  const DType stash = ElementType(n.get<int64_t>("stash_type", ElementTypeNumber(DType::kF32)));
  Require(stash == DType::kF32 || (stash == DType::kF64 && n[0].dtype() == stash), "the attribute 'stash_type' is ",
          stash, ", which is not supported for ", n[0].type());
}

// Normalises the axes from `axis` on. A null gain or bias does nothing.
Value Normalize(const Node& n, bool centered, Value x, int axis, Value gain, Value bias) {
  const Value rows = AsRows(x, axis);
  const Type row{x.dtype(), {rows.dim(-1)}};
  const Shape normalized = Dims(x, axis, x.rank());
  const auto fits = [&](Value factor) { return !factor || factor.type() == Type{x.dtype(), normalized}; };
  const bool is_plain = gain && fits(gain) && fits(bias);
  const auto epsilon = n.get<double>("epsilon");
  const Value row_gain = is_plain ? Shaped(gain, row.shape) : Ones(n.program, row);
  Value y = centered
                ? LayerNorm(rows, row_gain, is_plain && bias ? Shaped(bias, row.shape) : Zeros(n.program, row), epsilon)
                : RmsNorm(rows, row_gain, epsilon);
  y = Shaped(y, x.shape());
  if (is_plain) return y;
  if (gain) y = As(y, gain.dtype()) * gain;
  if (bias) y = y + bias;
  Require(y.shape() == x.shape(), "the scale and the bias must broadcast to ", x.type());
  return y;
}

Values LayerNormalization(const Node& n) {
  CheckStashType(n);
  const Value y = Normalize(n, true, n[0], n.Axis(), n[1], n.optional(2));
  if (!n.wants(1) && !n.wants(2)) return {y};
  Shape axes = AllAxes(y);
  axes.erase(axes.begin(), axes.begin() + n.Axis());
  const Value x = As(n[0], ElementType(n.get<int64_t>("stash_type")));
  const Value mean = Mean(x, axes, true);
  const Value deviation = x - mean;
  return {y, mean, Rsqrt(Mean(deviation * deviation, axes, true) + n.get<double>("epsilon"))};
}

Value RmsNormalization(const Node& n) {
  CheckStashType(n);
  return Normalize(n, false, n[0], n.Axis(), n[1], {});
}

// A vector with a number for each channel of input 0.
Value ChannelInput(const Node& n, int input) {
  Require(n[input].shape() == Dims(n[0], 1, 2), "'", n[input].name(), "' is ", n[input].type(),
          ", but must have a number for each channel of ", n[0].type());
  return n[input];
}

Value NormalizeGroups(const Node& n, int64_t groups) {
  CheckStashType(n);
  const Value x = Widened(n[0]);
  Require(groups >= 1 && x.dim(1) % groups == 0, "cannot cut ", x.dim(1), " channels into ", groups, " groups");
  const Value grouped = Shaped(x, {x.dim(0), groups, ElementCount(Dims(x, 1, x.rank())) / groups});
  const Value unit = Shaped(Normalize(n, true, grouped, 2, {}, {}), x.shape());
  const Value scaled = unit * PerChannel(Widened(ChannelInput(n, 1)), x);
  return As(scaled + PerChannel(Widened(ChannelInput(n, 2)), x), n[0].dtype());
}

Values BatchNormalization(const Node& n) {
  const Value x = Widened(n[0]);
  const auto vector = [&](int input) { return As(ChannelInput(n, input), x.dtype()); };
  const auto momentum = n.get<double>("momentum");
  const bool is_training = n.version >= 14 ? n.Flag("training_mode") : n.outputs_read.size() > 1;
  n.assembly.NoteBatchNorm({n[1], n[2]}, {n[3], n[4]});
  const Moments moments = is_training ? ChannelMoments(x) : Moments{vector(3), vector(4)};
  const Value gain = vector(1);
  const Value y = As(BatchNorm(x, gain, vector(2), moments, n.get<double>("epsilon")), n[0].dtype());
  if (!is_training && n.assembly.is_training() && n[3].producer().is("read")) {
    TANDEM_LOG(TDM_LOG_WARNING, "The file has batch norm in inference mode, so its statistics stay as they are; for ",
               "training mode, export the module after train(), with optimize=False");
  }
  if (!is_training) return {y};

  const auto running = [&](Value old, Value batch, double correction = 1) {
    const Value kept = As(old, x.dtype()) * momentum;
    return As(kept + batch * ((1 - momentum) * correction), old.dtype());
  };
  // ONNX has no state. PyTorch keeps the unbiased variance, so a model from there trains on as it would have.
  const double count = static_cast<double>(x.dim(0) * ElementCount(Dims(x, 2, x.rank())));
  const double correction = n.exporter == "pytorch" && count > 1 ? count / (count - 1) : 1;
  n.assembly.UpdateStatistic(n[3], [&](Value old) { return running(old, moments.mean); });
  n.assembly.UpdateStatistic(n[4], [&](Value old) { return running(old, moments.variance, correction); });
  return {y, n.wants(1) ? running(ChannelInput(n, 3), moments.mean) : Value(),
          n.wants(2) ? running(ChannelInput(n, 4), moments.variance) : Value()};
}

Value LpNormalization(const Node& n) {
  const auto p = n.get<int64_t>("p");
  Require(p == 1 || p == 2, "the attribute 'p' must be 1 or 2, not ", p);
  const Value x = Widened(n[0]);
  const Value norm = p == 1 ? Sum(Abs(x), {n.Axis()}, true) : NormRoot(Sum(x * x, {n.Axis()}, true));
  const Value is_zero = Equal(norm, Scalar(x, 0));
  return As(x / Select(is_zero, Scalar(x, 1), norm), n[0].dtype());
}

Value LocalResponseNormalization(const Node& n) {
  const auto size = n.get<int64_t>("size");
  Require(size >= 1, "the attribute 'size' must be at least 1, not ", size);
  const Value x = Widened(n[0]);
  const Value sums = Sum(Unfold(Padded(x * x, 1, (size - 1) / 2, size / 2), 1, size), {1});
  const Value base = Scale(sums, n.get<double>("alpha") / static_cast<double>(size), n.get<double>("bias"));
  return As(x / Pow(base, Scalar(x, n.get<double>("beta"))), n[0].dtype());
}

// Before opset 12, a file cannot say whether it is for training.
Values DropElements(const Node& n) {
  const bool is_old = n.version < 12;
  double rate = n.get<double>("ratio", 0.5);
  const bool is_training = is_old ? n.assembly.is_training() : n.optional(2) && n.Number(2).AsInt() != 0;
  if (is_training && n.optional(1)) rate = n.Number(1).AsFloat();
  const bool is_seeded = n.has("seed");
  const Type mask{DType::kBool, n[0].shape()};
  if (!is_training || rate == 0) return {n[0], n.wants(1) ? Ones(n.program, mask) : Value()};
  Require(!is_seeded, "the attribute 'seed' is not supported in training mode; remove it, and use --seed");
  Require(rate > 0 && rate < 1, "the ratio must be at least 0 and below 1, not ", rate);
  const Value y = Dropout(n[0], rate);
  if (!n.wants(1)) return {y};
  // The same key drops the same elements.
  const Op op = y.producer();
  return {y, Cast(Build("dropout", Ones(n.program, n[0].type()), {op.operand(1)}, op.attrs()).result(), mask.dtype)};
}

// `each` gives the loss at every position, from scores that have their classes last.
Value Loss(const Node& n, Value (*each)(Value scores, Value labels)) {
  const Value scores = Widened(Moved(n[0], 1, std::max(n[0].rank() - 1, 1)));
  Value labels = n[1];
  Value is_ignored;
  if (n.has("ignore_index")) {
    labels = As(labels, DType::kI64);
    is_ignored = Equal(labels, n.program.Constant(Tensor::Of<int64_t>({}, {n.get<int64_t>("ignore_index")})));
    labels = Select(is_ignored, Scalar(labels, 0), labels);
  }
  Value losses = each(scores, labels);
  Value weights;
  if (n.optional(2)) {
    weights = Embedding(Widened(ChannelInput(n, 2)), labels);
    losses = losses * weights;
  }
  if (is_ignored) {
    const Value zero = Scalar(losses, 0);
    losses = Select(is_ignored, zero, losses);
    weights = Select(is_ignored, zero, weights ? weights : Scalar(losses, 1));
  }
  const int reduction = n.Choice("reduction", {"none", "sum", "mean"});
  if (reduction == 0) return As(losses, n[0].dtype());
  if (reduction == 2 && !weights) return As(Mean(losses), n[0].dtype());
  const Value total = Sum(losses);
  return As(reduction == 1 ? total : total / Sum(weights), n[0].dtype());
}

Values SoftmaxCrossEntropyLoss(const Node& n) {
  return {Loss(n, [](Value logits, Value labels) { return CrossEntropy(logits, labels); }),
          n.wants(1) ? LogSoftmaxAlong(n[0], 1) : Value()};
}

Value NegativeLogLikelihoodLoss(const Node& n) {
  return Loss(n, [](Value logarithms, Value labels) { return -Pick(logarithms, labels); });
}

}  // namespace

Lowerings LayerLowerings() {
  return {
      {"BatchNormalization", BatchNormalization},
      {"Dropout", DropElements},
      {"GroupNormalization", [](const Node& n) { return NormalizeGroups(n, n.get<int64_t>("num_groups")); }},
      {"Hardmax", AlongAxis<HardmaxAlong>},
      {"InstanceNormalization", [](const Node& n) { return NormalizeGroups(n, n[0].dim(1)); }},
      {"LayerNormalization", LayerNormalization},
      {"LogSoftmax", AlongAxis<LogSoftmaxAlong>},
      {"LpNormalization", LpNormalization},
      {"LRN", LocalResponseNormalization},
      {"NegativeLogLikelihoodLoss", NegativeLogLikelihoodLoss},
      {"RMSNormalization", RmsNormalization},
      {"Softmax", AlongAxis<SoftmaxAlong>},
      {"SoftmaxCrossEntropyLoss", SoftmaxCrossEntropyLoss},
  };
}

}  // namespace tandem::importers::onnx_import
