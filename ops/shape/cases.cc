// The op cases of the family that moves elements.
#include <string>

#include "tandem/ops/shape.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

// One type of each size, and f64 for the gradient.
const std::vector<DType> kDTypes = {DType::kF32, DType::kF64, DType::kBF16, DType::kI8};

void Add(const std::string& name, const std::vector<Shape>& shapes, std::function<Values(const CaseGraph&)> build,
         std::function<Arrays(const Arrays&)> expect) {
  OpCase op_case{.name = name, .inputs = {}, .build = build, .expect = expect, .dtypes = kDTypes, .epsilons = 0};
  for (const Shape& shape : shapes) op_case.inputs.push_back({shape, -100, 100});
  op_case.large = ElementCount(shapes[0]) > 1000;
  if (op_case.large) op_case.dtypes = {DType::kF32};
  AddOpCase(op_case);
}

void AddReshape(const std::string& name, const Shape& from, const Shape& to, std::function<Value(Value)> build = {}) {
  Add(
      name, {from}, [=](const CaseGraph& x) { return Values{build ? build(x[0]) : Reshape(x[0], to)}; },
      [=](const Arrays& x) { return Arrays{{to, x[0].values}}; });
}

void AddReshapes() {
  AddReshape("reshape_regroups", {8, 4}, {2, 16});
  AddReshape("reshape_merges", {3, 4, 5}, {12, 5});
  AddReshape("reshape_splits", {5, 12}, {5, 4, 3});
  AddReshape("reshape_coprime", {2, 3, 4}, {3, 2, 4});
  AddReshape("reshape_shares_a_part", {6, 4}, {4, 6});
  AddReshape("reshape_unit_axes", {1, 5, 1}, {5, 1, 1});
  AddReshape("reshape_0d", {}, {1, 1});
  AddReshape("reshape_empty", {3, 0}, {0, 5});
  AddReshape("reshape_infers", {4, 6}, {4, 3, 2}, [](Value x) { return Reshape(x, {-1, 3, 2}); });
  AddReshape("unsqueeze", {3, 5}, {3, 1, 5}, [](Value x) { return Unsqueeze(x, -2); });
  AddReshape("unsqueeze_0d", {}, {1}, [](Value x) { return Unsqueeze(x, 0); });
  AddReshape("squeeze", {3, 5, 1}, {3, 5}, [](Value x) { return Squeeze(x, -1); });
  AddReshape("squeeze_empty", {1, 0}, {0}, [](Value x) { return Squeeze(x, 0); });
}

void AddTranspose(const std::string& name, const Shape& from, const Shape& permutation, const Shape& to) {
  Add(
      name, {from}, [=](const CaseGraph& x) { return Values{Transpose(x[0], permutation)}; },
      [=](const Arrays& x) {
        return Arrays{MakeArray(to, [&](const Shape& at) {
          Shape source(at.size());
          for (size_t i = 0; i < at.size(); ++i) source[(permutation[i] + at.size()) % at.size()] = at[i];
          return x[0].at(source);
        })};
      });
}

void AddBroadcast(const std::string& name, const Shape& from, const Shape& to) {
  Add(
      name, {from}, [=](const CaseGraph& x) { return Values{BroadcastTo(x[0], to)}; },
      [=](const Arrays& x) { return Arrays{MakeArray(to, [&](const Shape& at) { return x[0].at(at); })}; });
}

void AddStrideCases() {
  AddTranspose("transpose", {3, 5}, {-1, 0}, {5, 3});
  AddTranspose("transpose_rotates", {2, 3, 5}, {1, 2, 0}, {3, 5, 2});
  AddTranspose("transpose_keeps_rows", {2, 3, 4, 5}, {0, 2, 1, 3}, {2, 4, 3, 5});
  AddTranspose("transpose_0d", {}, {}, {});
  AddTranspose("transpose_empty", {3, 0}, {1, 0}, {0, 3});
  AddTranspose("transpose_whole_tiles", {128, 70}, {1, 0}, {70, 128});
  AddTranspose("transpose_one_left_over", {65, 3}, {1, 0}, {3, 65});
  AddTranspose("transpose_large", {77, 5, 101}, {2, 1, 0}, {101, 5, 77});
  AddBroadcast("broadcast_to", {3, 1}, {2, 3, 5});
  AddBroadcast("broadcast_to_rows", {5}, {3, 5});
  AddBroadcast("broadcast_to_same", {3, 5}, {1, 3, 5});
  AddBroadcast("broadcast_to_from_0d", {}, {3, 2});
  AddBroadcast("broadcast_to_empty", {1, 3}, {0, 3});
}

// The indices `start` to `stop` - 1 of an axis, with `outside` where the array has none.
Array Window(const Array& x, int axis, int64_t start, int64_t stop, double outside = 0) {
  Shape shape = x.shape;
  shape[axis] = stop - start;
  return MakeArray(shape, [&](Shape at) {
    at[axis] += start;
    return at[axis] >= 0 && at[axis] < x.shape[axis] ? x.at(at) : outside;
  });
}

void AddSlice(const std::string& name, const Shape& from, int axis, int64_t start, int64_t stop) {
  Add(
      name, {from}, [=](const CaseGraph& x) { return Values{Slice(x[0], axis, start, stop)}; },
      [=](const Arrays& x) { return Arrays{Window(x[0], axis, start, stop)}; });
}

void AddPad(const std::string& name, const Shape& from, int axis, int64_t before, int64_t after, double value) {
  Add(
      name, {from}, [=](const CaseGraph& x) { return Values{Pad(x[0], axis, before, after, value)}; },
      [=](const Arrays& x) { return Arrays{Window(x[0], axis, -before, from[axis] + after, value)}; });
}

void AddConcat(const std::string& name, const std::vector<Shape>& parts, int axis, const Shape& to) {
  Add(
      name, parts, [=](const CaseGraph& x) { return Values{Concat(x.inputs, axis)}; },
      [=](const Arrays& x) {
        return Arrays{MakeArray(to, [&](Shape at) {
          size_t part = 0;
          for (; at[axis] >= x[part].shape[axis]; ++part) at[axis] -= x[part].shape[axis];
          return x[part].at(at);
        })};
      });
}

void AddPieceCases() {
  AddSlice("slice_rows", {5, 3}, 0, 1, 4);
  AddSlice("slice_middle", {3, 5, 2}, 1, 2, 5);
  AddSlice("slice_one_column", {3, 5}, 1, 4, 5);
  AddSlice("slice_nothing", {3, 5}, 1, 5, 5);
  AddPad("pad_zeros", {3, 5, 2}, 1, 2, 1, 0);
  AddPad("pad_value", {3, 5}, 1, 0, 1, -7);
  AddPad("pad_empty", {0, 3}, 0, 1, 1, 4);
  AddConcat("concat", {{3, 2, 5}, {3, 0, 5}, {3, 1, 5}}, 1, {3, 3, 5});
  AddConcat("concat_columns", {{5, 1}, {5, 1}}, 1, {5, 2});
  AddConcat("concat_empty", {{0, 2}, {0, 1}}, 1, {0, 3});
  AddConcat("concat_large", {{131, 257}, {131, 3}}, 1, {131, 260});
  Add(
      "split", {{3, 5, 2}}, [](const CaseGraph& x) { return Split(x[0], -2, {2, 0, 3}); },
      [](const Arrays& x) { return Arrays{Window(x[0], 1, 0, 2), Window(x[0], 1, 2, 2), Window(x[0], 1, 2, 5)}; });
  Add(
      "split_partly_used", {{3, 6}},
      [](const CaseGraph& x) { return Values{Reshape(Split(x[0], 1, {2, 4})[1], {3, 2, 2})}; },
      [](const Arrays& x) { return Arrays{{{3, 2, 2}, Window(x[0], 1, 2, 6).values}}; });
}

const OpCases kCases([] {
  AddReshapes();
  AddStrideCases();
  AddPieceCases();
});

}  // namespace
}  // namespace tandem
