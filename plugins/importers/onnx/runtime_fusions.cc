// The fused ops that ONNX Runtime's optimizers write. libonnx has no schemas for them, so each checks its own inputs
// and has its attributes' defaults.
#include <set>

#include "plugins/importers/common/products.h"
#include "plugins/importers/onnx/node.h"
#include "tandem/ops/nn.h"

namespace tandem::importers::onnx_import {
namespace {

Value WithOptional(Value x, Value addend) { return addend ? x + addend : x; }

// Applies the op that the attribute `activation` names, whose own attributes `alpha`, `beta` and `gamma` are `given`.
Value Activated(const Node& n, Value x, const Attrs& given) {
  static const std::set<std::string> kActivations = {"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                                     "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                                     "Softsign", "Tanh",        "ThresholdedRelu"};
  const auto op = n.get<std::string>("activation", "");
  if (op.empty()) return x;
  Require(kActivations.contains(op), "the activation '", op, "' is not supported");
  return n.LowerAs(op, {x}, given)[0];
}

Value FusedConv(const Node& n) {
  n.RequireOnly({0, 1, 2, 3});
  const Value y = WithOptional(n.LowerAs("Conv", {n[0], n[1], n.optional(2)}, {{"group", 1}})[0], n.optional(3));
  const auto numbers = n.get<std::vector<double>>("activation_params", {});
  if (n.get<std::string>("activation", "") == "Clip") {
    Require(numbers.size() == 2, "the activation 'Clip' needs two 'activation_params'");
    const Value low = Scalar(y, numbers[0]);
    return n.LowerAs("Clip", {y, low, Scalar(y, numbers[1])}, {})[0];
  }
  Attrs given;
  if (!numbers.empty()) given.set("alpha", numbers[0]);
  if (numbers.size() > 1) given.set("beta", numbers[1]);
  return Activated(n, y, given);
}

Value FusedGemm(const Node& n) {
  n.RequireOnly({0, 1, 2});
  const Value y = n.LowerAs("Gemm", n.inputs, {{"alpha", 1.0}, {"beta", 1.0}})[0];
  Node rest = n;
  // The product's own `alpha` and `beta` are not the activation's.
  rest.attributes = {{"activation", n.attr("activation")}};
  return Activated(rest, y,
                   {{"alpha", n.attr("activation_alpha")},
                    {"beta", n.attr("activation_beta")},
                    {"gamma", n.attr("activation_gamma")}});
}

Value FusedMatMul(const Node& n) {
  n.RequireOnly({0, 1});
  // The flag says that the rows come before the batch's axes.
  const auto batch_first = [&](Value x, const char* flag) {
    if (!n.Flag(flag)) return x;
    Require(x.rank() > 2, "the attribute '", flag, "' needs 3 or more dimensions, not ", x.type());
    return Moved(x, 0, x.rank() - 2);
  };
  const Value a = batch_first(n[0], "transBatchA");
  const Value y = BroadcastMatMul(a, batch_first(n[1], "transBatchB"), n.Flag("transA"), n.Flag("transB"));
  const auto alpha = n.get<double>("alpha", 1);
  return alpha == 1 ? y : y * alpha;
}

template <bool kUsesTanh>
Value BiasGelu(const Node& n) {
  n.RequireOnly({0, 1});
  return Build(kUsesTanh ? "gelu" : "gelu_erf", WithOptional(n[0], n.optional(1))).result();
}

Value QuickGelu(const Node& n) {
  n.RequireOnly({0});
  return n.LowerAs("Swish", n.inputs, {{"alpha", 1.702F}})[0];
}

template <bool kIsCentered>
Values Normalized(const Node& n, const Values& inputs, float epsilon) {
  return n.LowerAs(kIsCentered ? "LayerNormalization" : "RMSNormalization", inputs,
                   {{"axis", -1}, {"epsilon", epsilon}, {"stash_type", ElementTypeNumber(DType::kF32)}});
}

// The form without centring has no input for the norm's bias.
template <bool kIsCentered>
Values SkipNormalization(const Node& n) {
  n.RequireOnly(kIsCentered ? std::vector{0, 1, 2, 3, 4} : std::vector{0, 1, 2, 3});
  const Value sum = WithOptional(n[0] + n[1], n.optional(kIsCentered ? 4 : 3));
  Values outputs = Normalized<kIsCentered>(n, {sum, n[2], kIsCentered ? n.optional(3) : Value()}, 1e-12F);
  outputs.resize(3);
  outputs.push_back(sum);
  return outputs;
}

// Its second output is the number of tokens in each row that the mask keeps.
Values EmbedLayerNormalization(const Node& n) {
  n.RequireOnly({0, 1, 2, 3, 4, 5, 6, 7, 8});
  Require(n[0].rank() == 2, "the ids must have 2 dimensions, not ", n[0].type());
  Require(n.get<int64_t>("mask_index_type", 1) == 1 || !n.wants(1), "only a 'mask_index_type' of 1 is supported");
  const Value words = Embedding(n[2], n[0]);
  Value sum = words + Embedding(n[3], n.optional(8) ? n[8] : Positions(n.program, n[0].dim(1)));
  if (n.optional(4)) sum = sum + Embedding(n[4], n[1]);
  Node norm = n;
  norm.outputs_read = {true};
  const Value y = Normalized<true>(norm, {sum, n[5], n[6]}, 1e-12F)[0];
  n.attr("epsilon");
  const Value lengths = n.optional(7) ? Sum(Cast(Equal(n[7], Scalar(n[7], 1)), DType::kI32), {1})
                                      : Zeros(n.program, {DType::kI32, {n[0].dim(0)}});
  return {y, lengths, sum};
}

// Gives which keys count, as [batch, 1, 1 or queries, keys]. A mask with one dimension has each row's end, and then
// perhaps each row's start.
Value KeptKeys(Value mask, int64_t batch, int64_t queries, int64_t keys) {
  mask = As(mask, DType::kI64);
  if (mask.shape() == Shape{batch, keys} || mask.shape() == Shape{batch, queries, keys}) {
    return Shaped(Less(Scalar(mask, 0), mask), {batch, 1, mask.rank() == 2 ? 1 : queries, keys});
  }
  Require(mask.shape() == Shape{batch} || mask.shape() == Shape{2 * batch}, "a mask of the shape ", mask.shape(),
          " is not supported for ", batch, " rows of ", keys, " keys");
  const Value key = Positions(mask.program(), keys, 3, 4);
  const auto bounds = [&](int64_t first) { return Shaped(Part(mask, 0, first, first + batch), {batch, 1, 1, 1}); };
  const Value before_end = Less(key, bounds(0));
  return mask.dim(0) == batch ? before_end : And(before_end, LessEqual(bounds(batch), key));
}

// Takes [batch, sequence, heads * size].
Value SplitHeads(const Node& n, Value x) {
  const auto heads = n.get<int64_t>("num_heads");
  Require(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "cannot split ", x.type(), " into ", heads, " heads");
  return Shaped(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

// The operands are [batch, sequence, heads, size]. `mask` and `bias` may be null.
Value Attend(const Node& n, Values operands, Value mask, Value bias) {
  const Value q = operands[0];
  const int64_t keys = operands[1].dim(1);
  Attrs attrs{{"causal", n.Flag("unidirectional")}};
  Require(!n.Flag("unidirectional") || q.dim(1) == keys,
          "'unidirectional' is supported only with as many keys as queries");
  if (const auto scale = n.get<double>("scale", 0); scale != 0) attrs.set("scale", scale);
  const auto penalty = n.get<double>("mask_filter_value", -10000);
  if (mask) {
    const Value kept = KeptKeys(mask, q.dim(0), q.dim(1), keys);
    const Value zero = Scalar(q, 0);
    bias = WithOptional(Select(kept, zero, Scalar(q, penalty)), bias);
  }
  if (bias) operands.push_back(bias);
  const Value y = n.program.Create("attention", operands, attrs).result(0);
  return Shaped(y, {y.dim(0), y.dim(1), y.dim(2) * y.dim(3)});
}

Value ProjectedAttention(const Node& n) {
  n.RequireOnly({0, 1, 2, 3, 5});
  Require(!n.Flag("do_rotary"), "the attribute 'do_rotary' is not supported");
  // These matter only with rotary positions or a cache.
  n.attr("rotary_embedding_dim");
  n.attr("past_present_share_buffer");
  const Value all = WithOptional(MatMul(n[0], n[1]), n.optional(2));
  const auto widths = n.get<Shape>("qkv_hidden_sizes", Shape(3, all.dim(-1) / 3));
  Require(widths.size() == 3, "the attribute 'qkv_hidden_sizes' must have 3 numbers, not ", widths);
  Values operands;
  for (const Value part : Split(all, -1, widths)) operands.push_back(SplitHeads(n, part));
  return Attend(n, operands, n.optional(3), n.optional(5));
}

Value MultiHeadAttention(const Node& n) {
  n.RequireOnly({0, 1, 2, 3, 4, 5});
  Values operands = {n[0], n[1], n[2]};
  if (n.optional(3)) {
    Require(n[1].rank() == 3 && n[2].rank() == 3, "a bias is supported only for keys and values with 3 dimensions");
    const Values biases = Split(n[3], 0, {n[0].dim(-1), n[1].dim(-1), n[2].dim(-1)});
    for (int i = 0; i < 3; ++i) operands[i] = operands[i] + biases[i];
  }
  for (int i = 0; i < 3; ++i) {
    const bool has_heads = i > 0 && operands[i].rank() == 4;
    operands[i] = has_heads ? Permuted(operands[i], {0, 2, 1, 3}) : SplitHeads(n, operands[i]);
  }
  return Attend(n, operands, n.optional(4), n.optional(5));
}

}  // namespace

Lowerings RuntimeFusionLowerings() {
  return {
      {"com.microsoft.Attention", ProjectedAttention},
      {"com.microsoft.BiasGelu", BiasGelu<false>},
      {"com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization},
      {"com.microsoft.FastGelu", BiasGelu<true>},
      {"com.microsoft.FusedConv", FusedConv},
      {"com.microsoft.FusedGemm", FusedGemm},
      {"com.microsoft.FusedMatMul", FusedMatMul},
      {"com.microsoft.Gelu", BiasGelu<false>},
      {"com.microsoft.MultiHeadAttention", MultiHeadAttention},
      {"com.microsoft.QuickGelu", QuickGelu},
      {"com.microsoft.SkipLayerNormalization", SkipNormalization<true>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", SkipNormalization<false>},
      // ONNX Runtime puts this one in ONNX's own domain.
      {"SimplifiedLayerNormalization",
       [](const Node& n) {
         n.RequireOnly({0, 1});
         return Normalized<false>(n, n.inputs, 1e-5F);
       }},
  };
}

}  // namespace tandem::importers::onnx_import
