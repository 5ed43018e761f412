#include "plugins/importers/common/products.h"

#include <algorithm>
#include <map>

#include "plugins/importers/common/lowering.h"
#include "tandem/ops/matmul.h"

namespace tandem::importers {
namespace {

// As MatMul with no transposes. It has no kernel for integers, whose products are small and rare.
Value Contract(Value a, Value b, int batch, int contracted) {
  if (IsFloat(a.dtype())) return MatMul(a, b, {batch, contracted});
  const int rows = a.rank() - batch - contracted;
  Require(rows >= 0 && Dims(a, batch + rows, a.rank()) == Dims(b, batch, batch + contracted), "cannot multiply ",
          a.type(), " by ", b.type());
  while (a.rank() < b.rank() + rows) a = Unsqueeze(a, -1);
  for (int i = 0; i < rows; ++i) b = Unsqueeze(b, batch);
  const Shape axes = AllAxes(a);
  return Sum(a * b, Shape(axes.begin() + batch + rows, axes.begin() + batch + rows + contracted));
}

// An operand of Einsum, with a label for each axis. The axes of an ellipsis get 1, 2, ..., counting from its end.
struct Term {
  Value value;
  std::string labels;

  bool Has(char label) const { return labels.find(label) != std::string::npos; }
  int AxisOf(char label) const { return static_cast<int>(labels.find(label)); }

  Value InOrder(const std::string& order) const {
    Shape permutation;
    for (const char label : order) permutation.push_back(AxisOf(label));
    return Permuted(value, permutation);
  }

  void SumOver(int axis) {
    value = value.dim(axis) == 1 ? Squeeze(value, axis) : Sum(value, {axis});
    labels.erase(axis, 1);
  }

  void KeepOnly(const std::string& needed) {
    for (int axis = value.rank() - 1; axis >= 0; --axis) {
      if (needed.find(labels[axis]) == std::string::npos) SumOver(axis);
    }
  }

  // A label that repeats takes the diagonal.
  void TakeDiagonals() {
    for (int axis = value.rank() - 1; axis >= 0; --axis) {
      const int first = AxisOf(labels[axis]);
      if (first == axis) continue;
      Require(value.dim(first) == value.dim(axis), "a diagonal needs equal dimensions, unlike ", value.type());
      const Value across = Positions(value.program(), value.dim(axis), axis, value.rank());
      const Value on_diagonal = Equal(across, Positions(value.program(), value.dim(axis), first, value.rank()));
      value = Select(on_diagonal, value, Scalar(value, 0));
      SumOver(axis);
    }
  }
};

// `ellipsis` is the number of axes that "..." stands for.
std::string ExpandLabels(std::string text, int64_t ellipsis) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  for (const char letter : text) {
    Require((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'), "the equation is malformed");
  }
  for (char label = 1; dots != std::string::npos && label <= ellipsis; ++label) text.insert(dots, 1, label);
  return text;
}

Term Multiply(Term a, Term b, const std::string& needed) {
  a.KeepOnly(needed + b.labels);
  b.KeepOnly(needed + a.labels);
  std::string batch;
  std::string contracted;
  std::string rows;
  std::string columns;
  Shape a_shape = a.value.shape();
  Shape b_shape = b.value.shape();
  for (const char label : a.labels) {
    (!b.Has(label) ? rows : needed.find(label) == std::string::npos ? contracted : batch) += label;
    if (!b.Has(label)) continue;
    int64_t& dim = a_shape[a.AxisOf(label)];
    b_shape[b.AxisOf(label)] = dim = Broadcast({dim}, {b_shape[b.AxisOf(label)]})[0];
  }
  for (const char label : b.labels) {
    if (!a.Has(label)) columns += label;
  }
  a.value = Stretched(a.value, a_shape);
  b.value = Stretched(b.value, b_shape);
  const Value left = a.InOrder(batch + rows + contracted);
  const Value right = b.InOrder(batch + contracted + columns);
  return {Contract(left, right, static_cast<int>(batch.size()), static_cast<int>(contracted.size())),
          batch + rows + columns};
}

}  // namespace

Value BroadcastMatMul(Value a, Value b, bool transpose_a, bool transpose_b) {
  Require(a.rank() > 0 && b.rank() > 0, "cannot multiply ", a.type(), " by ", b.type());
  if (transpose_a && a.rank() > 1) a = Moved(a, a.rank() - 1, a.rank() - 2);
  if (transpose_b && b.rank() > 1) b = Moved(b, b.rank() - 1, b.rank() - 2);
  if (b.rank() <= 2) return Contract(a, b, 0, 1);
  if (a.rank() == 1) return Squeeze(BroadcastMatMul(Unsqueeze(a, 0), b), -2);
  const Shape batch = Broadcast(Dims(a, 0, a.rank() - 2), Dims(b, 0, b.rank() - 2));
  a = Stretched(a, Joined(batch, {a.dim(-2), a.dim(-1)}));
  b = Stretched(b, Joined(batch, {b.dim(-2), b.dim(-1)}));
  return Contract(a, b, static_cast<int>(batch.size()), 1);
}

Value Einsum(std::string equation, const Values& inputs) {
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ",";
  Require(std::count(left.begin(), left.end(), ',') == std::ssize(inputs), "the equation '", equation,
          "' does not have a term for each of the ", inputs.size(), " inputs");
  std::vector<Term> terms;
  std::map<char, int> counts;
  for (size_t start = 0; start < left.size(); start = left.find(',', start) + 1) {
    const std::string text = left.substr(start, left.find(',', start) - start);
    const Value x = inputs[terms.size()];
    Term& term = terms.emplace_back(Term{x, ExpandLabels(text, x.rank() - (std::ssize(text) - 3))});
    Require(std::ssize(term.labels) == x.rank(), "the term '", text, "' does not suit ", x.type());
    for (const char label : term.labels) ++counts[label];
    term.TakeDiagonals();
  }
  int ellipsis = 0;
  std::string single = "...";
  for (const auto& [label, count] : counts) {
    if (label <= TDM_MAX_RANK) ++ellipsis;
    if (label > TDM_MAX_RANK && count == 1) single += label;
  }
  const std::string output = ExpandLabels(arrow == std::string::npos ? single : equation.substr(arrow + 2), ellipsis);
  for (const char label : output) {
    Require(counts.erase(label) == 1, "the result of '", equation, "' has a label twice, or one that no input has");
  }
  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string needed = output;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    product = Multiply(product, terms[i], needed);
  }
  product.KeepOnly(output);
  return product.InOrder(output);
}

}  // namespace tandem::importers
