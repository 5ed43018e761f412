// No expression here has two operands that draw or build, since C++ leaves their order open.
#include "check/fuzz/motifs.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "check/model/drawn_feeds.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/matmul.h"
#include "tandem/ops/nn.h"
#include "tandem/ops/reduce.h"
#include "tandem/ops/shape.h"
#include "tandem/variables.h"

namespace tandem::harness::fuzz {
namespace {

Value Apply(const char* op, Value x, const Values& rest = {}) { return Build(op, x, rest).result(); }

Value Swap(Value x, int a, int b) {
  Shape permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[a], permutation[b]);
  return Transpose(x, permutation);
}

Value PlainGelu(Value x) {
  const Value inner = (x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi);
  const Value half = x * 0.5;
  return half * (Tanh(inner) + 1.0);
}

}  // namespace

Motifs::Motifs(Dice& dice, Module module, Mesh mesh, bool trains)
    : dice_(dice), module_(std::move(module)), mesh_(std::move(mesh)), trains_(trains) {}

Value Motifs::Shard(Value x, int axis, const std::string& mesh_axis) const {
  if (axis < 0 || mesh_.AxisSize(mesh_axis) == 1) return x;
  std::vector<std::string> dims(x.rank(), "_");
  dims[axis] = mesh_axis;
  return ShardTensor(x, mesh_, dims);
}

void Motifs::Annotate(Value x) {
  if (x.rank() == 0 || mesh_.axes.empty()) return;
  std::vector<std::string> dims(x.rank(), "_");
  for (const std::string& axis : mesh_.axes) {
    if (axis == "pp" || OneIn(4)) continue;
    std::string& dim = dims[Draw(dims.size())];
    dim = dim == "_" ? axis : Str(dim, "+", axis);
  }
  ShardTensor(x, mesh_, dims);
}

Value Motifs::Weight(const Shape& shape, DType dtype, int split) {
  const double bound = shape.size() < 2 ? 1 : 1.5 / std::sqrt(std::max<int64_t>(shape[0], 1));
  const Tensor start = DrawTensor(dice_.random(), {dtype, shape}, -bound, bound);
  if (!trains_) return main().Constant(start);
  for (const Value weight : weights_) {
    if (weight.type() == start.type() && OneIn(3)) return weight;
  }
  weights_.push_back(Parameter(module_, Str("w", weights_.size()), start.type(), TensorInit(start)));
  return Shard(weights_.back(), split, "tp");
}

// Something that broadcasts to `x`.
Value Motifs::Other(Value x) {
  for (auto other = values_.rbegin(); other != values_.rend(); ++other) {
    if (other->type() == x.type() && OneIn(2)) return *other;
  }
  Shape shape = x.shape();
  if (!shape.empty()) shape.erase(shape.begin(), shape.begin() + 1 + Draw(shape.size()) / 2);
  if (!shape.empty() && OneIn(4)) shape[Draw(shape.size())] = 1;
  return OneIn(5) ? Scalar(x, Pick<double>({-1, 0.5, 1, 2})) : Weight(shape, x.dtype());
}

Value Motifs::Unary(Value x) {
  // clang-format off
  switch (Draw(10)) {
    case 0: return Exp(Tanh(x));
    case 1: return Apply(Pick<const char*>({"log", "sqrt", "rsqrt"}), x * x + 1.0);
    case 2: return PlainGelu(x);
    case 3: return Dropout(x, 0.25);
    case 4:
    case 5: {
      const double scale = Pick<double>({-1, 0.5, 1, 1.5});
      return Scale(x, scale, Pick<double>({0, 0, 0.25, -1}));
    }
    default: return Apply(Pick<const char*>({"neg", "abs", "tanh", "sin", "cos", "sigmoid", "relu", "silu", "gelu"}), x);
  }
  // clang-format on
}

Value Motifs::Binary(Value x) {
  const Value y = Other(x);
  if (OneIn(8)) return x / (y * y + 1.0);
  if (OneIn(12)) {
    const Value smaller = Less(x, y);
    return Select(smaller, x, y);
  }
  const char* op = Pick<const char*>({"add", "add", "sub", "sub", "mul", "mul", "maximum", "minimum"});
  return OneIn(2) ? Apply(op, x, {y}) : Apply(op, y, {x});
}

// What a clean-up may remove, or must not.
Value Motifs::Redundant(Value x) {
  const int last = x.rank() - 1;
  switch (Draw(last < 0 ? 6 : 11)) {
    case 0:
      return -(-x);
    case 1: {
      const char* op = Pick<const char*>({"add", "sub", "mul"});
      return x + Apply(op, x, {Scalar(x, Draw(2))});
    }
    case 2: {
      const Value y = Other(x);
      const char* op = Pick<const char*>({"add", "sub", "mul"});
      const Value first = Tanh(Apply(op, x, {y}));
      return first + (OneIn(2) ? Apply(op, x, {y}) : Apply(op, y, {x}));
    }
    case 3: {
      const Value first = Scale(x, 0.5, Draw(2));
      return OneIn(2) ? Scale(first, 2, Draw(2)) : first * Scale(x, 0.5, Draw(2));
    }
    case 4: {
      const Value constant = Sin(Scalar(x, 1 + Draw(3)));
      return x * (constant + Scalar(x, 0.25));
    }
    case 5:
      Unary(x);
      return OneIn(2) ? Cast(Cast(x, DType::kF64), x.dtype()) : x + (x - x);
    case 6: {
      const int axis = Draw(x.rank());
      return Swap(Swap(x, axis, last), axis, last);
    }
    case 7:
      return Reshape(Reshape(x, {-1}), x.shape());
    case 8:
      return x + Iota(main(), x.type(), Draw(x.rank())) * 0.125;
    case 9: {
      const int axis = Draw(x.rank() + 1);
      const Value wider = Unsqueeze(x, axis);
      return Squeeze(OneIn(2) ? wider : Tanh(wider), axis);
    }
    default: {
      const int start = Draw(2);
      return Slice(Pad(x, last, 1, 1), last, start, start + x.dim(last));
    }
  }
}

Value Motifs::Normalise(Value x) {
  const int kind = Draw(5);
  if (kind == 0) return Softmax(x, OneIn(3) ? Draw(x.rank()) : -1);
  // With fewer elements a norm is all but constant, and its gradient is only rounding.
  if (x.dim(-1) < 3) return Tanh(x);
  const Value gain = Weight({x.dim(-1)}, x.dtype());
  if (kind == 1) return RmsNorm(x, gain);
  const Value bias = Weight({x.dim(-1)}, x.dtype());
  if (kind == 2) return LayerNorm(x, gain, bias);
  const Shape axes = {OneIn(6) ? Draw(x.rank()) : x.rank() - 1};
  const Value centred = kind == 3 ? x - Mean(x, axes, true) : x;
  const Value normal = centred / Sqrt(Mean(centred * centred, axes, true) + 1e-2) * gain;
  return kind == 3 ? normal + bias : normal;
}

Value Motifs::Linear(Value x, int64_t outputs) {
  const bool transposed = OneIn(3);
  const Shape shape = transposed ? Shape{outputs, x.dim(-1)} : Shape{x.dim(-1), outputs};
  Value y = MatMul(x, Weight(shape, x.dtype(), Draw(3) - 1), {.transpose_b = transposed});
  Remember(y);
  if (!OneIn(3)) y = y + Weight({outputs}, x.dtype());
  return OneIn(3) ? y : Apply(Pick<const char*>({"relu", "gelu", "tanh", "silu"}), y);
}

// As Megatron splits it, with a residual.
Value Motifs::FeedForward(Value x) {
  const int64_t hidden = Length();
  const Value inner = Gelu(MatMul(x, Weight({x.dim(-1), hidden}, x.dtype(), 1)));
  const Value product = MatMul(inner, Weight({hidden, x.dim(-1)}, x.dtype(), 0));
  const Value y = x + (product + Weight({x.dim(-1)}, x.dtype()));
  return OneIn(2) ? Normalise(y) : y;
}

// In plain ops, or as the one op.
Value Motifs::Attend(Value x) {
  if (x.rank() != 3) return FeedForward(x);
  const int64_t heads = 1 + Draw(3);
  const int64_t width = OneIn(2) ? x.dim(1) : Length();
  Values qkv;
  for (int i = 0; i < 3; ++i) qkv.push_back(MatMul(x, Weight({x.dim(2), heads, width}, x.dtype(), 1)));
  Value mixed;
  if (OneIn(4)) {
    mixed = Attention(qkv[0], qkv[1], qkv[2], OneIn(2));
  } else {
    for (Value& part : qkv) part = Swap(part, 1, 2);
    Value scores = OneIn(2) ? MatMul(qkv[0], qkv[1], {.batch_dims = 2, .transpose_b = true})
                            : MatMul(qkv[0], Swap(qkv[1], 2, 3), {.batch_dims = 2});
    if (!OneIn(4)) scores = OneIn(2) ? scores * (1 / std::sqrt(width)) : scores / 2.0;
    if (OneIn(3))
      scores = scores + main().Constant(DrawTensor(dice_.random(), {x.dtype(), {x.dim(1), x.dim(1)}}, -4, 0));
    const Value weights = Softmax(scores, OneIn(8) ? 2 : 3);
    Remember(weights);
    mixed = Swap(MatMul(weights, qkv[2], {.batch_dims = 2}), 1, 2);
  }
  return x + MatMul(mixed, Weight({heads, width, x.dim(2)}, x.dtype(), 0), {.contract_dims = 2});
}

Value Motifs::Rearrange(Value x) {
  const int axis = Draw(x.rank());
  const int64_t length = x.dim(axis);
  switch (Draw(5)) {
    case 0:
      return Swap(Swap(x, axis, x.rank() - 1), 0, Draw(x.rank()));
    case 1:
      return Reshape(x, x.type().elements() % 2 == 0 && OneIn(2) ? Shape{2, -1} : Shape{-1, x.dim(-1)});
    case 2:
      return Slice(Concat({x, Cos(x)}, axis), axis, 1, length + 1 + Draw(length));
    case 3:
      return length < 2 ? x : Pick(Split(x, axis, {length / 2, length - length / 2}));
    default:
      if (x.rank() != 2) return x;
      return Tanh(MatMul(x, Sin(x), {.transpose_a = axis == 0, .transpose_b = axis == 1}));
  }
}

Value Motifs::Reduce(Value x) {
  const Shape axes = {Draw(x.rank())};
  const bool keeps_dims = x.rank() == 1 || !OneIn(3);
  const char* op = Pick<const char*>({"reduce_sum", "reduce_mean", "reduce_mean", "reduce_max"});
  const Value reduced = Build(op, x, {}, {{"axes", axes}, {"keep_dims", keeps_dims}}).result();
  return keeps_dims && !OneIn(3) ? x - Sin(reduced) : reduced;
}

Value Motifs::Alike(Value x) {
  // clang-format off
  switch (Draw(x.rank() == 0 ? 6 : 10)) {
    case 0:
    case 1: return Unary(x);
    case 2:
    case 3: return Binary(x);
    case 4:
    case 5: return Redundant(x);
    case 6: return Normalise(x);
    case 7: return Linear(x, x.dim(-1));
    case 8: return FeedForward(x);
    default: return Attend(x);
  }
  // clang-format on
}

Value Motifs::Any(Value x) {
  // clang-format off
  switch (Draw(10)) {
    case 0: return Rearrange(x);
    case 1: return Reduce(x);
    case 2: return Linear(x, Length());
    default: return Alike(x);
  }
  // clang-format on
}

}  // namespace tandem::harness::fuzz
