// Matrix products, and the fused ops that Paddle's passes make of linear layers.
#include "plugins/importers/common/products.h"

#include "plugins/importers/paddle/node.h"
#include "plugins/importers/paddle/pullback.h"
#include "tandem/ops/matmul.h"

namespace tandem::importers::paddle_import {
namespace {

Value Product(Value x, Value y, bool transpose_x, bool transpose_y) {
  // Tandem's own op transposes a matrix without a copy.
  if (IsFloat(x.dtype()) && y.rank() == 2 && (x.rank() == 2 || (x.rank() > 2 && !transpose_x))) {
    return MatMul(x, y, {0, 1, transpose_x, transpose_y});
  }
  return BroadcastMatMul(x, y, transpose_x, transpose_y);
}

Value MatrixProduct(const Node& n) {
  return Product(n[0], n[1], n.get<bool>("transpose_x"), n.get<bool>("transpose_y"));
}

Value AsMatrix(Value x, int columns_from) {
  return Shaped(x, {ElementCount(Dims(x, 0, columns_from)), ElementCount(Dims(x, columns_from, x.rank()))});
}

// The fused kernels round nothing between the product and what follows it.
Value WithRowAdded(Value product, Value bias) {
  Require(bias.type().elements() == product.dim(-1), "the bias is ", bias.type(), ", but the product ", product.type());
  return product + Shaped(Widened(bias), {product.dim(-1)});
}

Value SumOfRows(Value x) { return Sum(AsMatrix(Widened(x), NormalizeAxis(-1, x.rank())), {0}); }

Value FullyConnected(const Node& n) {
  n.Expect("padding_weights", false);
  const int split = NormalizeAxis(n.get<int64_t>("in_num_col_dims"), n[0].rank());
  const Value x = Shaped(n[0], Joined(Dims(n[0], 0, split), {ElementCount(Dims(n[0], split, n[0].rank()))}));
  Value y = MatMul(Widened(x), Widened(n[1]));
  if (n.optional(2)) y = WithRowAdded(y, n[2]);
  return n.Choice("activation_type", {"", "relu"}) == 0 ? y : Relu(y);
}

Value EpilogueProduct(const Node& n, Value x, Value y) {
  Require(y.rank() == 2, "the weights must be a matrix, not ", y.type());
  return Product(x, y, n.get<bool>("trans_x"), n.get<bool>("trans_y"));
}

// Paddle leaves the activation to cuBLASLt, whose GELU is the tanh approximation. The second result is the
// activation's operand, which the gradient needs.
Values GemmEpilogue(const Node& n) {
  const Value y = WithRowAdded(EpilogueProduct(n, Widened(n[0]), Widened(n[1])), n[2]);
  const int activation = n.Choice("activation", {"none", "relu", "gelu"});
  if (activation == 0) return {y};
  return {activation == 1 ? Relu(y) : Gelu(y), y};
}

// The activation is that of the layer before, so its gradient applies to the gradient of x.
Values GemmEpilogueGradient(const Node& n) {
  const auto forward = [&](const Values& factors) { return EpilogueProduct(n, factors[0], factors[1]); };
  Values gradients = Pullback({Widened(n[0]), Widened(n[1])}, {true, true}, forward, Widened(n[3]));
  const int activation = n.Choice("activation_grad", {"none", "relu_grad", "gelu_grad"});
  if (activation != 0) {
    const auto activate = [&](const Values& x) { return activation == 1 ? Relu(x[0]) : Gelu(x[0]); };
    gradients[0] = Pullback({Widened(n[2])}, {true}, activate, gradients[0])[0];
  }
  gradients.push_back(SumOfRows(n[3]));
  return gradients;
}

// Adds a linear layer's gradients to the totals of earlier micro-batches.
Values AccumulateLinearGradients(const Node& n) {
  // The declared types of the results follow from it.
  n.Ignore("multi_precision");
  const auto rows = [&](int operand) { return AsMatrix(Widened(n[operand]), NormalizeAxis(-1, n[operand].rank())); };
  const auto add_total = [&](int operand, Value part) {
    return n.optional(operand) ? Widened(n[operand]) + part : part;
  };
  const Value weights = add_total(2, MatMul(rows(0), rows(1), {.transpose_a = true}));
  return {weights, n.get<bool>("has_bias") ? add_total(3, SumOfRows(n[1])) : Value()};
}

}  // namespace

Lowerings ProductLowerings() {
  using N = const Node&;
  return {
      {"bmm", 2, [](N n) { return MatMul(n[0], n[1], {.batch_dims = 1}); }, {.gradient_at = 2}},
      {"einsum", 1, [](N n) { return Einsum(n.get<std::string>("equation"), n.list(0)); }},
      {"fc", 3, FullyConnected},
      {"fused_gemm_epilogue", 3, GemmEpilogue},
      {"fused_gemm_epilogue_grad", 4, GemmEpilogueGradient},
      {"fused_linear_param_grad_add", 4, AccumulateLinearGradients, {.in_place = {2, -1}, .is_always_in_place = true}},
      {"matmul", 2, MatrixProduct, {.gradient_at = 2}},
  };
}

}  // namespace tandem::importers::paddle_import
