// The op cases of the experts' family.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "tandem/ops/experts.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using enum DType;

Shape Ending(Shape shape, int64_t last) {
  shape.back() = last;
  return shape;
}

OpCase TopKCase(const std::string& name, const Shape& shape, int64_t k) {
  return {.name = "top_k_" + name,
          .inputs = {{shape}},
          .build =
              [=](const CaseGraph& x) {
                const auto [values, indices] = TopK(x[0], k);
                return Values{values, indices};
              },
          .expect =
              [=](const Arrays& x) {
                const Array indices = MakeArray(Ending(shape, k), [&](const Shape& i) {
                  Shape order(shape.back());
                  std::iota(order.begin(), order.end(), 0);
                  std::ranges::stable_sort(order, std::greater(), [&](int64_t j) { return x[0].at(Ending(i, j)); });
                  return static_cast<double>(order[i.back()]);
                });
                const auto value = [&](const Shape& i) { return x[0].at(Ending(i, std::lround(indices.at(i)))); };
                return Arrays{MakeArray(indices.shape, value), indices};
              }};
}

void AddTopKCases() {
  OpCase rows = TopKCase("rows", {3, 5}, 2);
  rows.dtypes = {kF32, kF64, kBF16, kI32};
  AddOpCase(rows);
  AddOpCase(TopKCase("all", {4}, 4));
  AddOpCase(TopKCase("empty", {0, 3}, 1));
  OpCase ties = TopKCase("ties_and_nan", {5}, 4);
  ties.inputs[0].values = {1, 2, NAN, 2, 1};
  ties.expect = [](const Arrays&) { return Arrays{{{4}, {NAN, 2, 2, 1}}, {{4}, {2, 1, 3, 0}}}; };
  ties.check_gradient = false;
  AddOpCase(ties);
}

void AddOneHotCases() {
  AddOpCase({.name = "one_hot_rows",
             .inputs = {{{3, 2}, 0, 5, kI32}},
             .build = [](const CaseGraph& x) { return Values{OneHot(x[0], 5, x.dtype)}; },
             .expect =
                 [](const Arrays& x) {
                   return Arrays{MakeArray({3, 2, 5}, [&](const Shape& i) { return x[0].at({i[0], i[1]}) == i[2]; })};
                 },
             .dtypes = {kF32, kF64, kF16, kI64, kBool}});
  AddOpCase({.name = "one_hot_scalar",
             .inputs = {{.shape = {}, .dtype = kI64, .values = {2}}},
             .build = [](const CaseGraph& x) { return Values{OneHot(x[0], 3, x.dtype)}; },
             .expect = [](const Arrays&) { return Arrays{{{3}, {0, 0, 1}}}; }});
}

// Three tokens choose two of four experts each. Nobody chooses expert 2, and in the second row all choose alike.
void AddRouteCase(const std::string& name, int64_t groups, std::optional<int64_t> capacity,
                  const std::vector<double>& slots, const std::vector<double>& counts) {
  AddOpCase({.name = "route_" + name,
             .inputs = {{.shape = {2, 3, 2}, .values = {3, 0, 1, 3, 0, 1, 1, 0, 1, 0, 1, 0}}},
             .build =
                 [=](const CaseGraph& x) {
                   const Routing routing = Route(x[0], 4, groups, capacity);
                   return Values{routing.slots, routing.counts};
                 },
             .expect = [=](const Arrays&) { return Arrays{{{2, 3, 2}, slots}, {{2, 4}, counts}}; },
             .dtypes = {kI64, kI32}});
}

void AddRouteCases() {
  AddRouteCase("one_group", 1, {}, {4, 0, 2, 5, 1, 3, 3, 0, 4, 1, 5, 2}, {2, 2, 0, 2, 3, 3, 0, 0});
  AddRouteCase("two_groups", 2, {}, {6, 0, 2, 7, 1, 3, 3, 0, 4, 1, 5, 2}, {2, 2, 0, 2, 3, 3, 0, 0});
  AddRouteCase("full_buffers", 2, 3, {3, 0, 2, 4, 1, -1, -1, 0, -1, 1, -1, 2}, {2, 1, 0, 2, 3, 0, 0, 0});
}

// The slots are drawn, so some are -1 and some are the same.
void AddMoveCases(const std::string& name, const Shape& choices, int64_t width, bool is_weighted) {
  constexpr int64_t kGroups = 2;
  constexpr int64_t kCapacity = 3;
  const Shape tokens = Ending(choices, width);
  const Shape buffers = {choices[0], kGroups, kCapacity, width};
  for (const bool combines : {false, true}) {
    std::vector<CaseInput> inputs = {{combines ? buffers : tokens}, {choices, -1, kGroups * kCapacity, kI64}};
    if (is_weighted) inputs.push_back({choices});
    const auto build = [=](const CaseGraph& x) {
      const Attrs attrs = combines ? Attrs() : Attrs{{"groups", kGroups}, {"capacity", kCapacity}};
      return x.program.Create(combines ? "combine" : "dispatch", x.inputs, attrs).results();
    };
    const auto expect = [=](const Arrays& x) {
      Array y = MakeArray(combines ? tokens : buffers, [](const Shape&) { return 0.0; });
      ForEachIndex(choices, [&](const Shape& i) {
        const int64_t slot = std::lround(x[1].at(i));
        for (int64_t column = 0; slot >= 0 && column < width; ++column) {
          const Shape in_buffers = {i[0], slot / kCapacity, slot % kCapacity, column};
          const Shape in_tokens = Ending(i, column);
          y.at(combines ? in_tokens : in_buffers) +=
              (is_weighted ? x[2].at(i) : 1) * x[0].at(combines ? in_buffers : in_tokens);
        }
      });
      return Arrays{y};
    };
    AddOpCase({Str(combines ? "combine_" : "dispatch_", name), inputs, build, expect, FloatDTypes()});
  }
}

// `counts` is [batch, experts].
OpCase GroupedCase(const std::string& name, const Shape& buffers, int64_t columns, const Array& counts,
                   bool transposed) {
  const int64_t experts = counts.shape[1];
  const int64_t depth = buffers[3];
  // Calls visit(expert, index of the row's first element) for each row that an expert has.
  const auto for_each_row = [=](const std::function<void(int64_t, const Shape&)>& visit) {
    const int64_t per_group = experts / buffers[1];
    int64_t place = 0;
    ForEachIndex(counts.shape, [&](const Shape& i) {
      if (i[1] % per_group == 0) place = 0;
      for (int row = 0; row < counts.at(i); ++row) visit(i[1], {i[0], i[1] / per_group, place++, 0});
    });
  };
  const Shape matrices = transposed ? Shape{experts, columns, depth} : Shape{experts, depth, columns};
  return {.name = "grouped_matmul_" + name,
          .inputs = {{buffers},
                     {matrices},
                     {.shape = counts.shape, .dtype = kI64, .values = counts.values},
                     {.shape = Ending(buffers, columns)}},
          .build =
              [=](const CaseGraph& x) {
                return Values{GroupedMatMul(x[0], x[1], x[2], transposed),
                              Build("grouped_matmul_grad", x[0], {x[3], x[2]}).result()};
              },
          .expect =
              [=](const Arrays& x) {
                const auto zero = [](const Shape&) { return 0.0; };
                Arrays y = {MakeArray(x[3].shape, zero), MakeArray({experts, depth, columns}, zero)};
                for_each_row([&](int64_t expert, const Shape& row) {
                  const double* a = &x[0].values[x[0].Position(row)];
                  const size_t start = y[0].Position(row);
                  for (int64_t k = 0; k < depth; ++k) {
                    for (int64_t n = 0; n < columns; ++n) {
                      const int64_t matrix = expert * depth * columns;
                      y[0].values[start + n] +=
                          a[k] * x[1].values[matrix + (transposed ? n * depth + k : k * columns + n)];
                      y[1].values[matrix + k * columns + n] += a[k] * x[3].values[start + n];
                    }
                  }
                });
                return y;
              },
          .magnitude = std::sqrt(static_cast<double>(depth + buffers[0] * buffers[2]))};
}

void AddGroupedCases() {
  // Expert 2 has no rows, one buffer is full, and one is empty.
  const Array counts = {{3, 4}, {1, 2, 0, 1, 0, 1, 0, 0, 2, 0, 0, 3}};
  OpCase plain = GroupedCase("two_groups", {3, 2, 3, 5}, 3, counts, false);
  plain.dtypes = FloatDTypes();
  AddOpCase(plain);
  AddOpCase(GroupedCase("one_group", {3, 1, 5, 5}, 3, counts, false));
  AddOpCase(GroupedCase("transposed", {1, 3, 2, 2}, 3, {{1, 3}, {2, 0, 1}}, true));
  AddOpCase(GroupedCase("no_batch", {0, 2, 3, 2}, 3, {{0, 4}, {}}, false));
  // The first expert's rows, and the rows of its matrix, are more than one of the kernels' blocks.
  OpCase blocks = GroupedCase("blocks", {2, 1, 150, 250}, 5, {{2, 2}, {140, 3, 130, 20}}, true);
  blocks.large = true;
  AddOpCase(blocks);
}

const OpCases kCases([] {
  AddTopKCases();
  AddOneHotCases();
  AddRouteCases();
  AddMoveCases("weighted", {3, 3, 2}, 5, true);
  AddMoveCases("plain", {3, 3, 2}, 5, false);
  AddMoveCases("no_tokens", {2, 0, 2}, 3, false);
  AddGroupedCases();
});

}  // namespace
}  // namespace tandem
