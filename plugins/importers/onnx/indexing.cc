// Ops that read, write or find elements by their position.
#include "tandem/ops/indexing.h"

#include "plugins/importers/onnx/node.h"

namespace tandem::importers::onnx_import {
namespace {

// Turns indices that count from the end round. One that is out of range stays as it is, for the error message.
Value FromStart(const Node& n, Value indices, int64_t length) {
  Require(IsInteger(indices.dtype()), "the indices must be integers, not ", indices.type());
  const Value zero = Scalar(indices, 0);
  const Value turned = indices + static_cast<double>(length);
  const Value is_negative = Less(indices, zero);
  return n.Fold(Select(And(is_negative, LessEqual(zero, turned)), turned, indices));
}

Value Gather(const Node& n) {
  const int axis = n.Axis();
  const int64_t length = n[0].dim(axis);
  const Value indices = FromStart(n, n[1], length);
  if (!indices.producer().is("constant")) return Take(n[0], axis, indices);
  const std::vector<double> known = indices.producer().get<Tensor>("value").values();
  for (const double index : known) {
    Require(index >= 0 && index < static_cast<double>(length), "the index ", index, " is outside axis ", axis, " of ",
            n[0].type());
  }
  if (indices.rank() > 0) return Take(n[0], axis, indices);
  const auto index = static_cast<int64_t>(known[0]);
  return Squeeze(Part(n[0], axis, index, index + 1), axis);
}

Value ElementIndices(const Node& n) {
  Require(n[1].rank() == n[0].rank(), "the indices ", n[1].type(), " and the data ", n[0].type(), " differ in rank");
  return FromStart(n, n[1], n[0].dim(n.Axis()));
}

// The indices may be shorter than the data along any axis.
Value GatherElements(const Node& n) {
  const Value indices = ElementIndices(n);
  Value x = n[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != n.Axis()) x = Part(x, axis, 0, indices.dim(axis));
  }
  return GatherAlong(x, indices, n.Axis());
}

std::string Reduction(const Node& n) {
  constexpr const char* kNames[] = {"replace", "sum", "mul", "max", "min"};
  return kNames[n.Choice("reduction", {"none", "add", "mul", "max", "min"})];
}

// Sets aside what the indices do not reach, an axis at a time.
Value ScatterCorner(const Node& n, Value x, Value indices) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == n.Axis() || indices.dim(axis) >= x.dim(axis)) continue;
    const Values parts = Split(x, axis, {indices.dim(axis), x.dim(axis) - indices.dim(axis)});
    return Concat({ScatterCorner(n, parts[0], indices), parts[1]}, axis);
  }
  return ScatterAlong(x, indices, n[2], n.Axis(), Reduction(n));
}

// The data with the axes that the tuples of input 1 index merged into one, and each tuple's position along that.
struct Rows {
  Value table;
  Value indices;
};

Rows RowsOf(const Node& n, int64_t batch_dims) {
  const Value x = n[0];
  const Value tuples = As(n[1], DType::kI64);
  const int rank = tuples.rank() - 1;
  Require(batch_dims >= 0 && batch_dims <= rank && tuples.dim(-1) >= 1 && tuples.dim(-1) <= x.rank() - batch_dims,
          "the indices ", tuples.type(), " do not suit the data ", x.type());
  const int batch = static_cast<int>(batch_dims);
  const int merged = batch + static_cast<int>(tuples.dim(-1));
  Require(Dims(x, 0, batch) == Dims(tuples, 0, batch), "the batches of ", x.type(), " and ", tuples.type(), " differ");
  Value position;
  for (int axis = 0; axis < merged; ++axis) {
    Value index;
    if (axis < batch) {
      index = Positions(n.program, x.dim(axis), axis, rank);
    } else {
      index = FromStart(n, Squeeze(Part(tuples, rank, axis - batch, axis - batch + 1), rank), x.dim(axis));
      // Looking an index up in its own axis checks its range.
      if (merged > 1) index = Take(Positions(n.program, x.dim(axis)), 0, index);
    }
    position = position ? position * static_cast<double>(x.dim(axis)) + index : index;
  }
  return {Shaped(x, Joined({ElementCount(Dims(x, 0, merged))}, Dims(x, merged, x.rank()))), n.Fold(position)};
}

Value GatherNd(const Node& n) {
  const Rows rows = RowsOf(n, n.get<int64_t>("batch_dims", 0));
  return Take(rows.table, 0, rows.indices);
}

Value ScatterNd(const Node& n) {
  const auto [table, indices] = RowsOf(n, 0);
  const Shape row = Dims(table, 1, table.rank());
  Require(n[2].shape() == Joined(indices.shape(), row), "the updates must have the shape ",
          Joined(indices.shape(), row), ", not ", n[2].shape());
  const int64_t count = indices.type().elements();
  const Value updates = Shaped(n[2], Joined({count}, row));
  const Value spread = Stretched(Shaped(indices, Joined({count}, Shape(row.size(), 1))), updates.shape());
  return Shaped(ScatterAlong(table, spread, updates, 0, Reduction(n)), n[0].shape());
}

Value OneHot(const Node& n) {
  const double depth = n.Number(1).AsFloat();
  Require(depth >= 1 && depth <= 0x1p53, "the depth must be at least 1 and not overflow, unlike ", depth);
  const auto length = static_cast<int64_t>(depth);
  const int axis = NormalizeAxis(n.get<int64_t>("axis"), n[0].rank() + 1);
  const Value indices = Unsqueeze(FromStart(n, As(n[0], DType::kI64), length), axis);
  const Value is_on = Equal(indices, Positions(n.program, length, axis, indices.rank()));
  const Values values = Split(Shaped(n[2], {2}), 0, {1, 1});
  return Select(is_on, values[1], values[0]);
}

Values TopK(const Node& n) {
  // Sorted results also serve where any order will do.
  n.Flag("sorted");
  const Value indices = Part(ArgSort(n[0], n.Axis(), n.Flag("largest")), n.Axis(), 0, n.Number(1).AsInt());
  return {GatherAlong(n[0], indices, n.Axis()), indices};
}

Value RunningSum(const Node& n) {
  Value x = n[0];
  const int axis = NormalizeAxis(n.Number(1).AsInt(), x.rank());
  const bool reverse = n.Flag("reverse");
  if (n.Flag("exclusive")) x = Padded(x, axis, reverse ? -1 : 1, reverse ? 1 : -1);
  return CumSum(x, axis, reverse);
}

Value ArgReduce(const Node& n, bool greatest) {
  const Value positions = ArgExtremum(n[0], n.Axis(), greatest, n.Flag("select_last_index"));
  return n.Flag("keepdims") ? positions : Squeeze(positions, n.Axis());
}

}  // namespace

Lowerings IndexingLowerings() {
  return {
      {"ArgMax", [](const Node& n) { return ArgReduce(n, true); }},
      {"ArgMin", [](const Node& n) { return ArgReduce(n, false); }},
      {"CumSum", RunningSum},
      {"Gather", Gather},
      {"GatherElements", GatherElements},
      {"GatherND", GatherNd},
      {"OneHot", OneHot},
      {"ScatterElements", [](const Node& n) { return ScatterCorner(n, n[0], ElementIndices(n)); }},
      {"ScatterND", ScatterNd},
      {"TopK", TopK},
  };
}

}  // namespace tandem::importers::onnx_import
