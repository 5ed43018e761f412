// Softmax, cross-entropy and dropout.
#include "plugins/importers/paddle/node.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/random.h"

namespace tandem::importers::paddle_import {
namespace {

int AxisOf(const Node& n, Value x) { return NormalizeAxis(n.get<int64_t>("axis"), x.rank()); }

Value LogSoftmaxAlong(Value x, int axis) {
  const Value shifted = x - StopGradient(Max(x, {axis}, true));
  return shifted - Log(Sum(Exp(shifted), {axis}, true));
}

Value SoftmaxGradient(const Node& n) { return n[0] * (n[1] - Sum(n[1] * n[0], {AxisOf(n, n[0])}, true)); }

Value LogSoftmaxGradient(const Node& n) { return n[1] - Exp(n[0]) * Sum(n[1], {AxisOf(n, n[0])}, true); }

// What cross-entropy and its gradient read from their attributes and labels.
struct Targets {
  int axis;
  bool are_soft;
  // Soft labels have the shape of the scores. Hard ones lack `axis`, and an ignored one is 0 here.
  Value labels;
  Value is_ignored;

  Targets(const Node& n, Value scores, Value given) : axis(AxisOf(n, scores)), are_soft(n.get<bool>("soft_label")) {
    n.Expect("use_softmax", true);
    n.Ignore("numeric_stable_mode");
    const auto ignored = n.get<int32_t>("ignore_index");
    labels = given;
    if (are_soft) return;
    Require(IsInteger(given.dtype()), "hard labels must be integers, not ", given.type());
    labels = As(given.rank() == scores.rank() ? Squeeze(given, axis) : given, DType::kI64);
    is_ignored = Equal(labels, Scalar(labels, ignored));
    labels = Select(is_ignored, Scalar(labels, 0), labels);
  }
};

Values SoftmaxCrossEntropy(const Node& n) {
  const Value logits = n[0];
  const auto [axis, are_soft, labels, is_ignored] = Targets(n, logits, n[1]);
  if (are_soft) return {Softmax(logits, axis), -Sum(labels * LogSoftmaxAlong(logits, axis), {axis}, true)};
  const Value losses = CrossEntropy(Moved(logits, axis, logits.rank() - 1), labels);
  return {Softmax(logits, axis), Unsqueeze(Select(is_ignored, Scalar(losses, 0), losses), axis)};
}

Value SoftmaxCrossEntropyGradient(const Node& n) {
  const Value softmax = n[1];
  const auto [axis, are_soft, labels, is_ignored] = Targets(n, softmax, n[0]);
  if (are_soft) return (softmax - labels) * n[2];
  const Value is_label = Equal(Unsqueeze(labels, axis), Positions(n.program, softmax.dim(axis), axis, softmax.rank()));
  return Select(Unsqueeze(is_ignored, axis), Scalar(softmax, 0), (softmax - Cast(is_label, softmax.dtype())) * n[2]);
}

Value SmoothLabels(const Node& n) {
  const auto share = n.get<double>("epsilon");
  if (n.optional(1)) return n[0] * (1 - share) + Shaped(n[1], {n[0].dim(-1)}) * share;
  return Scale(n[0], 1 - share, share / static_cast<double>(n[0].dim(-1)));
}

// Dropout multiplies what it keeps by this.
double KeptFactor(const Node& n) {
  const double rate = n.Number(2);
  Require(rate >= 0 && rate <= 1, "the probability must be from 0 to 1, not ", rate);
  const bool scales_in_training = n.Choice("mode", {"downgrade_in_infer", "upscale_in_train"}) == 1;
  if (n.get<bool>("is_test")) return scales_in_training ? 1 : 1 - rate;
  return scales_in_training && rate < 1 ? 1 / (1 - rate) : 1;
}

Value Kept(const Node& n, Value mask, Value x) {
  const double factor = KeptFactor(n);
  const Value scaled = factor == 1 ? x : x * factor;
  return n.get<bool>("is_test") ? scaled : Select(As(mask, DType::kBool), scaled, Scalar(x, 0));
}

// With a seed of its own, the op drops the same elements wherever and whenever it runs with that seed.
Value DropoutDraws(const Node& n) {
  Attrs attrs{{"shape", n[0].shape()}, {"dtype", DType::kF32}, {"key", 0}};
  Value seed = n.optional(1) ? As(Shaped(n[1], {1}), DType::kI64) : Value();
  if (!seed && n.get<bool>("fix_seed")) seed = n.program.Constant(Tensor::Of<int64_t>({1}, {n.get<int64_t>("seed")}));
  if (!seed) attrs.set("key", NewRandomKey(n.program.module()));
  return Build("random_uniform", seed ? Pad(seed, 0, 0, 1) : RandomState(n.program), {}, attrs).result();
}

Values DropElements(const Node& n) {
  n.Ignore("seed");
  n.Ignore("fix_seed");
  if (n.get<bool>("is_test")) return {Kept(n, {}, n[0])};
  const Value draws = DropoutDraws(n);
  const Value is_kept = LessEqual(Scalar(draws, n.Number(2)), draws);
  return {Kept(n, is_kept, n[0]), Cast(is_kept, DType::kU8)};
}

}  // namespace

Lowerings LayerLowerings() {
  using N = const Node&;
  return {
      {"cross_entropy_with_softmax", 2, SoftmaxCrossEntropy, {.in_place = {0}}},
      {"cross_entropy_with_softmax_grad", 3, SoftmaxCrossEntropyGradient},
      {"dropout", 3, DropElements},
      {"dropout_grad", 3, [](N n) { return Kept(n, n.get<bool>("is_test") ? Value() : n[0], n[1]); }},
      {"label_smooth", 2, SmoothLabels},
      {"log_softmax", 1, [](N n) { return LogSoftmaxAlong(n[0], AxisOf(n, n[0])); }},
      {"log_softmax_grad", 2, LogSoftmaxGradient},
      {"softmax", 1, [](N n) { return Softmax(n[0], AxisOf(n, n[0])); }, {.in_place = {0}}},
      {"softmax_grad", 2, SoftmaxGradient},
  };
}

}  // namespace tandem::importers::paddle_import
