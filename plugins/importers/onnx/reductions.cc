// Reductions, and the products that contract axes.
#include <algorithm>
#include <cmath>
#include <map>

#include "plugins/importers/onnx/node.h"
#include "tandem/ops/matmul.h"

namespace tandem::importers::onnx_import {
namespace {

struct Over {
  Shape axes;
  bool keep_dims;
};

template <Value (*kReduce)(Value, const Over&)>
Value Reduce(const Node& n) {
  const bool may_be_none = n.Flag("noop_with_empty_axes");
  const Shape axes = NormalizeAxes(n.List("axes", 1).value_or(Shape()), n[0].rank());
  return As(kReduce(n[0], {axes.empty() && !may_be_none ? AllAxes(n[0]) : axes, n.Flag("keepdims")}), n[0].dtype());
}

Value Real(Value x) { return IsFloat(x.dtype()) ? Widened(x) : Cast(x, DType::kF64); }

Value DropAxes(Value x, const Over& over) {
  for (int axis = x.rank() - 1; axis >= 0 && !over.keep_dims; --axis) {
    if (std::count(over.axes.begin(), over.axes.end(), axis) > 0) x = Squeeze(x, axis);
  }
  return x;
}

Value Total(Value x, const Over& over) { return Sum(x, over.axes, over.keep_dims); }
Value Greatest(Value x, const Over& over) { return Max(x, over.axes, over.keep_dims); }
Value Least(Value x, const Over& over) { return Min(x, over.axes, over.keep_dims); }
Value Average(Value x, const Over& over) { return Mean(IsFloat(x.dtype()) ? x : Real(x), over.axes, over.keep_dims); }
Value L1(Value x, const Over& over) { return Total(Abs(x), over); }
Value LogSum(Value x, const Over& over) { return Log(Total(Real(x), over)); }

Value SumSquare(Value x, const Over& over) {
  x = Widened(x);
  return Total(x * x, over);
}

Value L2(Value x, const Over& over) { return NormRoot(SumSquare(Real(x), over)); }

Value LogSumExp(Value x, const Over& over) {
  x = Real(x);
  const Value top = StopGradient(Max(x, over.axes, true));
  const Value infinity = Scalar(x, INFINITY);
  const Value is_finite = Less(Abs(top), infinity);
  const Value shift = Select(is_finite, top, Scalar(x, 0));
  return DropAxes(Log(Sum(Exp(x - shift), over.axes, true)) + shift, over);
}

// Multiplies halves until one element is left.
Value Product(Value x, const Over& over) {
  x = Widened(x);
  for (const int64_t wide_axis : over.axes) {
    const int axis = static_cast<int>(wide_axis);
    while (x.dim(axis) != 1) {
      const int64_t half = std::max<int64_t>(1, (x.dim(axis) + 1) / 2);
      const Values halves = Split(Padded(x, axis, 0, 2 * half - x.dim(axis), 1), axis, {half, half});
      x = halves[0] * halves[1];
    }
  }
  return DropAxes(x, over);
}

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

Value MatrixProduct(const Node& n) {
  Require(n[0].rank() > 0 && n[1].rank() > 0, "cannot multiply ", n[0].type(), " by ", n[1].type());
  if (n[1].rank() <= 2) return Contract(n[0], n[1], 0, 1);
  Value a = n[0].rank() == 1 ? Unsqueeze(n[0], 0) : n[0];
  const Shape batch = Broadcast(Dims(a, 0, a.rank() - 2), Dims(n[1], 0, n[1].rank() - 2));
  a = Stretched(a, Joined(batch, {a.dim(-2), a.dim(-1)}));
  const Value b = Stretched(n[1], Joined(batch, {n[1].dim(-2), n[1].dim(-1)}));
  const Value product = Contract(a, b, static_cast<int>(batch.size()), 1);
  return n[0].rank() == 1 ? Squeeze(product, -2) : product;
}

Value Gemm(const Node& n) {
  Require(n[0].rank() == 2 && n[1].rank() == 2, "expected matrices, but got ", n[0].type(), " and ", n[1].type());
  const auto alpha = n.get<double>("alpha");
  const auto beta = n.get<double>("beta");
  Value y = MatMul(n[0], n[1], {0, 1, n.Flag("transA"), n.Flag("transB")});
  if (alpha != 1) y = y * alpha;
  if (!n.optional(2) || beta == 0) return y;
  Require(Broadcast(y.shape(), n[2].shape()) == y.shape(), "cannot add ", n[2].type(), " to ", y.type());
  return y + (beta == 1 ? n[2] : n[2] * beta);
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

Value Einsum(const Node& n) {
  auto equation = n.get<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ",";
  Require(std::count(left.begin(), left.end(), ',') == std::ssize(n.inputs), "the equation '", equation,
          "' does not have a term for each of the ", n.inputs.size(), " inputs");
  std::vector<Term> terms;
  std::map<char, int> counts;
  for (size_t start = 0; start < left.size(); start = left.find(',', start) + 1) {
    const std::string text = left.substr(start, left.find(',', start) - start);
    const Value x = n[static_cast<int>(terms.size())];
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

}  // namespace

Lowerings ReductionLowerings() {
  return {
      {"Einsum", Einsum},
      {"Gemm", Gemm},
      {"MatMul", MatrixProduct},
      {"ReduceL1", Reduce<L1>},
      {"ReduceL2", Reduce<L2>},
      {"ReduceLogSum", Reduce<LogSum>},
      {"ReduceLogSumExp", Reduce<LogSumExp>},
      {"ReduceMax", Reduce<Greatest>},
      {"ReduceMean", Reduce<Average>},
      {"ReduceMin", Reduce<Least>},
      {"ReduceProd", Reduce<Product>},
      {"ReduceSum", Reduce<Total>},
      {"ReduceSumSquare", Reduce<SumSquare>},
  };
}

}  // namespace tandem::importers::onnx_import
