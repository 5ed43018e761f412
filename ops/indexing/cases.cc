// The op cases of the indexing family.
#include <algorithm>
#include <cmath>
#include <string>

#include "tandem/ops/indexing.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using enum DType;

Shape With(Shape shape, int axis, double value) {
  shape[axis] = static_cast<int64_t>(value);
  return shape;
}

CaseInput IndicesInto(const Shape& shape, int axis, int64_t count, DType dtype) {
  return {With(shape, axis, count), 0, static_cast<double>(shape[axis]), dtype};
}

void Add(OpCase op_case, const std::vector<DType>& dtypes = {kF32, kF64}) {
  op_case.dtypes = dtypes;
  op_case.large = ElementCount(op_case.inputs[0].shape) > 1000;
  AddOpCase(op_case);
}

OpCase GatherCase(const std::string& name, const Shape& shape, int axis, int64_t count, DType index_type = kI64) {
  return {
      .name = "gather_" + name,
      .inputs = {{shape}, IndicesInto(shape, axis, count, index_type)},
      .build = [=](const CaseGraph& x) { return Values{GatherAlong(x[0], x[1], axis - x[0].rank())}; },
      .expect =
          [=](const Arrays& x) {
            return Arrays{MakeArray(x[1].shape, [&](const Shape& i) { return x[0].at(With(i, axis, x[1].at(i))); })};
          }};
}

double Combine(const std::string& reduction, double element, double update) {
  if (reduction == "sum") return element + update;
  if (reduction == "mul") return element * update;
  if (reduction == "replace") return update;
  if (std::isunordered(element, update)) return NAN;
  return reduction == "max" ? std::max(element, update) : std::min(element, update);
}

OpCase ScatterCase(const std::string& name, const std::string& reduction, const Shape& shape, int axis, int64_t count) {
  return {.name = Str("scatter_", reduction, name),
          .inputs = {{shape}, IndicesInto(shape, axis, count, axis == 0 ? kI32 : kI64), {With(shape, axis, count)}},
          .build = [=](const CaseGraph& x) { return Values{ScatterAlong(x[0], x[1], x[2], axis, reduction)}; },
          .expect =
              [=](const Arrays& x) {
                Array y = x[0];
                ForEachIndex(x[1].shape, [&](const Shape& i) {
                  double& element = y.at(With(i, axis, x[1].at(i)));
                  element = Combine(reduction, element, x[2].at(i));
                });
                return Arrays{y};
              },
          .check_gradient = reduction == "sum" || reduction == "replace"};
}

OpCase CumSumCase(const std::string& name, const Shape& shape, int axis, bool reverse) {
  return {.name = "cumsum_" + name,
          .inputs = {{shape}},
          .build = [=](const CaseGraph& x) { return Values{CumSum(x[0], axis, reverse)}; },
          .expect =
              [=](const Arrays& x) {
                return Arrays{MakeArray(shape, [&](const Shape& i) {
                  double total = 0;
                  for (int j = 0; j < shape[axis]; ++j) {
                    if (reverse ? j >= i[axis] : j <= i[axis]) total += x[0].at(With(i, axis, j));
                  }
                  return total;
                })};
              }};
}

bool IsBelow(double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; }

OpCase ArgSortCase(const std::string& name, const CaseInput& input, int axis, bool descending) {
  return {.name = "arg_sort_" + name,
          .inputs = {input},
          .build = [=](const CaseGraph& x) { return Values{ArgSort(x[0], axis, descending)}; },
          .expect =
              [=](const Arrays& x) {
                Array order = x[0];
                ForEachIndex(input.shape, [&](const Shape& i) {
                  int ahead = 0;
                  for (int j = 0; j < input.shape[axis]; ++j) {
                    const bool below = IsBelow(x[0].at(With(i, axis, j)), x[0].at(i));
                    const bool above = IsBelow(x[0].at(i), x[0].at(With(i, axis, j)));
                    ahead += (below || above ? above == descending : j < i[axis]) ? 1 : 0;
                  }
                  order.at(With(i, axis, ahead)) = static_cast<double>(i[axis]);
                });
                return Arrays{order};
              },
          .check_gradient = false};
}

const OpCases kCases([] {
  Add(GatherCase("middle", {3, 4, 2}, 1, 5), AllDTypes());
  Add(GatherCase("last", {3, 5}, 1, 2, kI32));
  Add(GatherCase("nothing", {3, 5}, 1, 0));
  Add(GatherCase("large", {5, 24, 300}, 1, 30), {kF32});

  Add(ScatterCase("", "replace", {3, 4, 2}, 1, 5), AllDTypes());
  for (const char* reduction : {"sum", "mul", "max", "min"})
    Add(ScatterCase("", reduction, {4, 3}, 0, 5), NumberDTypes());
  Add(ScatterCase("_nothing", "sum", {3, 2}, 1, 0));
  Add(ScatterCase("_large", "sum", {5, 24, 300}, 1, 30), {kF32});
  OpCase with_nan = ScatterCase("_nan", "max", {3}, 0, 4);
  with_nan.inputs[0].values = {NAN, 1, 2};
  with_nan.inputs[1].values = {0, 1, 1, 2};
  with_nan.inputs[2].values = {5, NAN, 7, 3};
  Add(with_nan);

  Add(CumSumCase("middle", {3, 5, 2}, 1, false), NumberDTypes());
  Add(CumSumCase("reverse", {3, 7}, 1, true));
  Add(CumSumCase("nothing", {0, 3}, 0, true));
  Add(CumSumCase("large", {40, 4, 300}, 1, false), {kF32});

  Add(ArgSortCase("middle", {{3, 7, 2}}, 1, false), AllDTypes());
  Add(ArgSortCase("descending", {{3, 37}}, 1, true), {kF32, kI32});
  const CaseInput extremes{.shape = {8}, .values = {NAN, 0, -INFINITY, -0.0, INFINITY, -NAN, 0, -1}};
  Add(ArgSortCase("extremes", extremes, 0, false));
  Add(ArgSortCase("extremes_descending", extremes, 0, true));
  Add(ArgSortCase("large", {{40, 3, 300}}, 1, true), {kF32});
});

}  // namespace
}  // namespace tandem
