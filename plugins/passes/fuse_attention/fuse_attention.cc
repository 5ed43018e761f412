// Recognises attention that is spelt out in plain ops, and replaces it by the op, which never stores the scores:
//
//   softmax((q * a) (k' * b) * c + mask) v    =>    attention(q, k, v, mask) {scale = a * b * c}
//
// Each factor and the mask are optional. The mask may also be a select with minus infinity, and a triangular one
// becomes `causal`. Weights that are NaN may be set to 0, as PyTorch's exporters do. The operands have 2 to 4
// dimensions, of which the last two are the sequence and the head's.
//
// On a device with 16-bit attention, 16-bit products stay so, and each 16-bit attention keeps its log-sum-exp in f32,
// which makes its gradient faster.
#include <cmath>
#include <limits>
#include <optional>

#include "plugins/passes/common/target_device.h"
#include "plugins/passes/fusion/matching.h"
#include "tandem/ops/elementwise.h"
#include "tandem/ops/shape.h"
#include "tandem/pass.h"
#include "tandem/rewrite.h"

namespace tandem {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// What a match has found. Every value that it looks through has one use, so none is fetched or needed elsewhere.
struct Spelling {
  Op first_product;
  Value q;
  Value k;
  Value v;
  Value mask;
  // The condition of a select that keeps or hides a score, and which of the two it does where that is true.
  Value condition;
  bool true_keeps = true;
  bool nan_to_zero = false;
  double scale = 1;
  // The softmax's, in which the op computes.
  DType dtype = DType::kF32;
};

// Mixed precision puts these between the products and the softmax.
Value SkipCast(Value value) {
  const Op op = value.producer();
  return op.is("cast") && value.use_count() == 1 && IsFloat(op.operand(0).dtype()) ? op.operand(0) : value;
}

Value SkipFactors(Value value, double& scale) {
  for (value = SkipCast(value); value.use_count() == 1;) {
    const std::optional<Linear> linear = AsLinear(value);
    if (!linear || linear->bias != 0) break;
    scale *= linear->scale;
    value = SkipCast(linear->x);
  }
  return value;
}

// Whether it multiplies the matrices in the last two dimensions of its operands, of which the left is as it stands.
bool IsMatrixProduct(Op op) {
  if (!op.is("matmul") || op.get<int>("contract_dims", 1) != 1 || op.get<bool>("transpose_a", false)) return false;
  const int rank = op.get<int>("batch_dims", 0) + 2;
  return rank <= 4 && op.operand(0).rank() == rank && op.operand(1).rank() == rank && IsKnown(op.operand(0).shape()) &&
         IsKnown(op.operand(1).shape());
}

// Reads the way from the first product to the softmax backwards. `steps` bounds the search.
bool MatchScores(Value scores, Spelling& found, int steps = 3) {
  const double outer_scale = found.scale;
  scores = SkipFactors(scores, found.scale);
  const Op op = scores.producer();
  if (scores.use_count() != 1 || steps == 0) return false;
  if (IsMatrixProduct(op)) {
    found.first_product = op;
    found.q = SkipFactors(op.operand(0), found.scale);
    found.k = SkipFactors(op.operand(1), found.scale);
    return true;
  }
  // A factor outside a mask would scale the mask too.
  if (found.scale != outer_scale) return false;
  const bool adds = op.is("add") && !found.mask;
  if (!adds && !(op.is("select") && !found.condition)) return false;
  for (int side = 0; side < 2; ++side) {
    const int first = adds ? 0 : 1;
    const Value inner = op.operand(first + side);
    const Value other = op.operand(first + 1 - side);
    if (inner.type() != scores.type() || (!adds && NumberIn(other) != kMinusInfinity)) continue;
    Spelling tried = found;
    if (adds) {
      tried.mask = other;
    } else {
      tried.condition = op.operand(0);
      tried.true_keeps = side == 0;
    }
    if (!MatchScores(inner, tried, steps - 1)) continue;
    found = tried;
    return true;
  }
  return false;
}

std::optional<Spelling> Match(Op product) {
  if (!IsMatrixProduct(product) || product.get<bool>("transpose_b", false)) return std::nullopt;
  Spelling found;
  found.v = product.operand(1);
  const Value weights = SkipCast(product.operand(0));
  if (weights.use_count() != 1) return std::nullopt;
  Value softmax = weights;
  if (weights.producer().is("select")) {
    const Pattern is_nan =
        Pattern("not", {Pattern("equal", {&softmax, Pattern::SameAs(&softmax)}).UsedOnce()}).UsedOnce();
    const Pattern zero = Pattern().Where([](Value value) { return NumberIn(value) == 0.0; });
    found.nan_to_zero = Matches(weights, Pattern("select", {is_nan, zero, Pattern::SameAs(&softmax)}));
    if (!found.nan_to_zero || softmax.use_count() != 3 || softmax.type() != weights.type()) return std::nullopt;
  }
  const Op op = softmax.producer();
  if (!op.is("softmax") || NormalizeAxis(op.get<int64_t>("axis", -1), softmax.rank()) != softmax.rank() - 1) {
    return std::nullopt;
  }
  found.dtype = softmax.dtype();
  if (!MatchScores(op.operand(0), found) || !(found.scale > 0) || std::isinf(found.scale)) return std::nullopt;
  // The products' operands are cast to the softmax's type, which must hold them.
  for (const DType dtype : {found.first_product.result().dtype(), product.result().dtype()}) {
    if (dtype != found.dtype && SizeOf(dtype) >= SizeOf(found.dtype)) return std::nullopt;
  }
  return found;
}

// Whether `mask` is a constant [1..., queries, keys] that is `seen` up to the diagonal, and `hidden` beyond it.
bool IsTriangle(Value mask, const Shape& scores, double seen, double hidden) {
  const int64_t keys = scores.back();
  const int64_t count = scores[scores.size() - 2] * keys;
  if (!mask.producer().is("constant") || mask.rank() < 2 || mask.dim(-1) != keys) return false;
  const auto tensor = mask.producer().get<Tensor>("value");
  if (tensor.elements() != count || mask.dim(-2) * keys != count) return false;
  for (int64_t i = 0; i < count; ++i) {
    if (tensor.at(i) != (i % keys <= i / keys ? seen : hidden)) return false;
  }
  return true;
}

bool KeepsEarlierKeys(const Spelling& found, const Shape& scores) {
  const auto index = [&](int axis) {
    return Pattern("iota").Where([&scores, axis](Value iota) {
      return iota.dtype() == DType::kI64 && iota.shape() == Shape(scores.end() - 2, scores.end()) &&
             NormalizeAxis(iota.producer().get<int64_t>("axis"), 2) == axis && !iota.producer().has("offsets");
    });
  };
  return IsTriangle(found.condition, scores, found.true_keeps ? 1 : 0, found.true_keeps ? 0 : 1) ||
         Matches(found.condition, found.true_keeps ? Pattern("less_equal", {index(1), index(0)})
                                                   : Pattern("less", {index(0), index(1)}));
}

// If `x` is reshape(transpose(reshape(y))), and so only swaps the last two dimensions of y, gives y. Otherwise null.
Value SwappedByReshapes(Value x) {
  Value y;
  Op swap;
  const Pattern merged = Pattern("reshape", {&y}).UsedOnce();
  if (!Matches(x, Pattern("reshape", {Pattern("transpose", {merged}).Capture(&swap).UsedOnce()}).UsedOnce())) return {};
  Shape swapped = x.shape();
  std::swap(swapped[x.rank() - 2], swapped[x.rank() - 1]);
  const bool keeps_matrices = swap.get<Shape>("permutation") == Shape{0, 2, 1} && y.shape() == swapped &&
                              swap.result().dim(1) == x.dim(-2) && swap.result().dim(2) == x.dim(-1);
  return keeps_matrices ? y : Value();
}

// `x`, or the transposes of its matrices, as [batch, sequence, heads, head_dim]. Transposes that led to it are undone.
Value ToHeads(Value x, bool transposed, DType dtype) {
  if (const Value unswapped = SwappedByReshapes(x)) {
    x = unswapped;
    transposed = !transposed;
  }
  while (x.rank() < 4) x = Unsqueeze(x, x.rank() - 2);
  Shape order = transposed ? Shape{0, 3, 1, 2} : Shape{0, 2, 1, 3};
  for (; x.producer().is("transpose") && x.use_count() == 1; x = x.producer().operand(0)) {
    const auto earlier = x.producer().get<Shape>("permutation");
    for (int64_t& axis : order) axis = NormalizeAxis(earlier[axis], 4);
  }
  if (order != Shape{0, 1, 2, 3}) x = Transpose(x, order);
  return x.dtype() == dtype ? x : Cast(x, dtype);
}

// The mask as [batch, heads, queries, keys], or null if there is none or `causal` in `attrs` says it all.
Value BuildMask(const Spelling& found, Attrs& attrs) {
  const Shape scores = found.first_product.result().shape();
  Value mask = found.mask;
  if (mask && IsTriangle(mask, scores, 0, kMinusInfinity)) {
    attrs.set("causal", true);
    mask = {};
  }
  if (mask && mask.dtype() != found.dtype) mask = Cast(mask, found.dtype);
  if (found.condition && KeepsEarlierKeys(found, scores)) {
    attrs.set("causal", true);
  } else if (found.condition) {
    // A select hides a score that is NaN too, which adding minus infinity would not.
    attrs.set("mask_hides", true);
    const Value kept = mask ? mask : Zeros(found.q.program(), {found.dtype, {}});
    const Value hidden = Scalar(kept, kMinusInfinity);
    mask = found.true_keeps ? Select(found.condition, kept, hidden) : Select(found.condition, hidden, kept);
  }
  if (mask && mask.rank() == 3 && scores.size() == 3) mask = Unsqueeze(mask, 1);
  while (mask && mask.rank() < 4) mask = Unsqueeze(mask, 0);
  return mask;
}

// The way back from ToHeads. A transpose that would undo this one goes.
void ReplaceProduct(Op product, Value result) {
  const Value old = product.result();
  if (result.dtype() != old.dtype()) result = Cast(result, old.dtype());
  const Shape swap = {0, 2, 1, 3};
  if (const Op user = OnlyUser(old); user.is("transpose") && user.get<Shape>("permutation") == swap) {
    user.ReplaceWith({result});
    return;
  }
  result = old.rank() == 4 ? Transpose(result, swap) : Squeeze(result, 2);
  product.ReplaceWith({old.rank() == 2 ? Squeeze(result, 0) : result});
}

// The type in which the op runs. A 16-bit kernel takes the softmax in f32, and rounds no more than these products do.
DType OperandDType(const Spelling& found, Op product, bool has_16_bit_kernel) {
  const DType narrow = product.result().dtype();
  const bool stays_narrow = has_16_bit_kernel && SizeOf(narrow) == 2 && found.dtype == DType::kF32 &&
                            found.first_product.result().dtype() == narrow;
  return stays_narrow ? narrow : found.dtype;
}

bool FuseAttention(Op product, bool has_16_bit_kernel) {
  const std::optional<Spelling> found = Match(product);
  if (!found) return false;
  const bool keys_are_columns = !found->first_product.get<bool>("transpose_b", false);
  const DType dtype = OperandDType(*found, product, has_16_bit_kernel);
  Values operands = {ToHeads(found->q, false, dtype), ToHeads(found->k, keys_are_columns, dtype),
                     ToHeads(found->v, false, dtype)};
  Attrs attrs{{"causal", false}, {"scale", found->scale}};
  if (const Value mask = BuildMask(*found, attrs)) operands.push_back(mask);
  if (found->nan_to_zero) attrs.set("nan_to_zero", true);
  ReplaceProduct(product, product.program().Create("attention", operands, attrs).result());
  return true;
}

bool WidenLogSumExp(Op op) {
  if (!op.is("attention") || SizeOf(op.result(1).dtype()) != 2 || op.result(1).use_count() > 0) return false;
  op.set("lse_dtype", DType::kF32);
  op.result(1).set_type({DType::kF32, op.result(1).shape()});
  return true;
}

void FuseAttentions(const PassRun& run) {
  const bool has_16_bit_kernel = Has16BitAttention(run);
  Rewrite(run.module().main(), {[=](Op op) { return FuseAttention(op, has_16_bit_kernel); },
                                [=](Op op) { return has_16_bit_kernel && WidenLogSumExp(op); }});
}

}  // namespace
}  // namespace tandem

TANDEM_PLUGIN(registrar) {
  tandem::AddPass(registrar,
                  {.name = "fuse_attention",
                   .summary = "Replaces attention that is spelt out in plain ops by the op attention.",
                   .stage = "forward",
                   .numerics = tandem::Numerics::kReassociates,
                   .kind = tandem::PassKind::kFusion,
                   .recommended_for = {"cpu", "cuda"}},
                  tandem::FuseAttentions);
}
