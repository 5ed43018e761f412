// The op cases of the reductions.
#include <algorithm>
#include <cmath>
#include <string>

#include "tandem/ops/reduce.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using enum DType;

double Combine(const std::string& word, const std::vector<double>& values) {
  long double sum = 0;
  double max = -INFINITY;
  double min = INFINITY;
  for (const double value : values) {
    if (std::isnan(value)) return NAN;
    sum += value;
    max = std::max(max, value);
    min = std::min(min, value);
  }
  if (word == "max" || word == "min") return word == "max" ? max : min;
  return static_cast<double>(word == "sum" ? sum : sum / values.size());
}

Array Reduce(const std::string& word, const Array& x, const Shape& axes, bool keep_dims) {
  Shape kept = x.shape;
  Shape dropped;
  for (int axis = 0, rank = std::ssize(kept); axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) + std::ranges::count(axes, axis - rank) > 0) {
      kept[axis] = 1;
    } else {
      dropped.push_back(kept[axis]);
    }
  }
  Array result{kept, {}};
  std::vector<std::vector<double>> groups(ElementCount(kept));
  ForEachIndex(x.shape, [&](const Shape& at) { groups[result.Position(at)].push_back(x.at(at)); });
  for (const std::vector<double>& group : groups) result.values.push_back(Combine(word, group));
  return {keep_dims ? kept : dropped, result.values};
}

OpCase Case(const std::string& word, const std::string& name, const CaseInput& input, const Shape& axes,
            bool keep_dims = false) {
  return {.name = Str("reduce_", word, "_", name),
          .inputs = {input},
          .build =
              [=](const CaseGraph& x) {
                return Build("reduce_" + word, x[0], {}, {{"axes", axes}, {"keep_dims", keep_dims}}).results();
              },
          .expect = [=](const Arrays& x) { return Arrays{Reduce(word, x[0], axes, keep_dims)}; }};
}

void AddReduction(const std::string& word, const std::vector<DType>& dtypes) {
  for (OpCase op_case : {Case(word, "last", {{3, 37}}, {-1}), Case(word, "leading", {{2, 5, 19}}, {0, 1})}) {
    op_case.dtypes = dtypes;
    AddOpCase(op_case);
  }
  AddOpCase(Case(word, "middle", {{2, 7, 3}}, {1}));
  AddOpCase(Case(word, "apart", {{3, 2, 5, 2}}, {2, 0}));
  AddOpCase(Case(word, "keeping_dims", {{3, 2, 5}}, {0, 2}, /*keep_dims=*/true));
  AddOpCase(Case(word, "all", {{5, 3}}, {0, 1}));
  AddOpCase(Case(word, "no_axes", {{3, 2}}, {}));
  AddOpCase(Case(word, "unit_axis", {{3, 1, 2}}, {1}));
  AddOpCase(Case(word, "0d", {}, {}));
  AddOpCase(Case(word, "no_results", {{0, 3}}, {1}));

  const CaseInput not_finite{.shape = {3, 3}, .values = {1, NAN, 2, 3, 4, INFINITY, -INFINITY, 5, 6}};
  for (OpCase op_case : {Case(word, "over_nothing", {{3, 0}}, {1}), Case(word, "not_finite_rows", not_finite, {1}),
                         Case(word, "not_finite_columns", not_finite, {0})}) {
    op_case.check_gradient = false;
    AddOpCase(op_case);
  }
}

// With positive terms, the tolerance is relative to the sum, and a running total would miss it.
void AddLarge(const std::string& word, const std::string& name, const Shape& shape, const Shape& axes) {
  OpCase op_case = Case(word, "large_" + name, {shape, 0, 4}, axes);
  op_case.dtypes = {kF32};
  if (word == "sum") op_case.dtypes.push_back(kI32);
  op_case.large = true;
  AddOpCase(op_case);
}

const OpCases kCases([] {
  AddReduction("sum", NumberDTypes());
  AddReduction("mean", FloatDTypes());
  AddReduction("max", AllDTypes());
  AddReduction("min", AllDTypes());
  AddLarge("sum", "rows", {3, 20011}, {1});
  AddLarge("sum", "narrow_columns", {2, 9001, 3}, {1});
  AddLarge("sum", "wide_columns", {23, 2100}, {0});
  AddLarge("max", "apart", {70, 3, 300}, {0, 2});
});

}  // namespace
}  // namespace tandem
