// The op cases of sliding windows and convolutions.
#include <string>

#include "tandem/ops/convolution.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

void AddWindowCases(const std::string& name, const Shape& shape, int axis, int64_t size, int64_t stride,
                    int64_t dilation) {
  Shape unfolded = shape;
  unfolded[axis] = (shape[axis] - (size - 1) * dilation - 1) / stride + 1;
  unfolded.insert(unfolded.begin() + axis, size);
  const auto source = [=](Shape index) {
    index[axis] = index[axis] * dilation + index[axis + 1] * stride;
    index.erase(index.begin() + axis + 1);
    return index;
  };
  AddOpCase({.name = "unfold_" + name,
             .inputs = {{shape}},
             .build = [=](const CaseGraph& x) { return Values{Unfold(x[0], axis, size, stride, dilation)}; },
             .expect =
                 [=](const Arrays& x) {
                   return Arrays{MakeArray(unfolded, [&](const Shape& i) { return x[0].at(source(i)); })};
                 },
             .dtypes = {DType::kF32, DType::kF64, DType::kF16, DType::kBool}});
  const Attrs attrs{{"axis", axis}, {"length", shape[axis]}, {"stride", stride}, {"dilation", dilation}};
  AddOpCase({.name = "fold_" + name,
             .inputs = {{unfolded}},
             .build = [=](const CaseGraph& x) { return Build("fold", x[0], {}, attrs).results(); },
             .expect =
                 [=](const Arrays& x) {
                   Array sums = MakeArray(shape, [](const Shape&) { return 0.0; });
                   ForEachIndex(unfolded, [&](const Shape& i) { sums.at(source(i)) += x[0].at(i); });
                   return Arrays{sums};
                 },
             .dtypes = FloatDTypes()});
}

// The image, the weights and the output.
using Three = std::vector<Shape>;

// Calls `visit` with the indices of each element of the image, weight and element of the output that meet.
void ForEachProduct(const Three& shapes, const Sliding& sliding, const std::function<void(const Three&)>& visit) {
  ForEachIndex(shapes[2], [&](const Shape& output) {
    Shape taps = shapes[1];
    taps[0] = 1;
    Three at = {output, output, output};
    ForEachIndex(taps, [&](const Shape& tap) {
      at[1] = tap;
      at[1][0] = output[1];
      at[0][1] = output[1] / (shapes[1][0] / sliding.groups) * shapes[1][1] + tap[1];
      for (size_t i = 2; i < tap.size(); ++i) {
        at[0][i] = output[i] * sliding.strides[i - 2] + tap[i] * sliding.dilations[i - 2] - sliding.before[i - 2];
        if (at[0][i] < 0 || at[0][i] >= shapes[0][i]) return;
      }
      visit(at);
    });
  });
}

void AddConvolutionCases(const std::string& name, const Three& shapes, const Sliding& sliding,
                         const std::vector<DType>& dtypes = {DType::kF32, DType::kF64}) {
  const char* const ops[] = {"convolution_input_grad", "convolution_weight_grad", "convolution"};
  for (int sought = 0; sought < 3; ++sought) {
    const int a = sought == 0 ? 1 : 0;
    const int b = sought == 2 ? 1 : 2;
    Attrs attrs = sliding.ToAttrs();
    if (sought < 2)
      attrs.set(sought == 0 ? "lengths" : "window", Shape(shapes[sought].begin() + 2, shapes[sought].end()));
    const bool large = ElementCount(shapes[0]) > 500;
    AddOpCase({.name = Str(ops[sought], "_", name),
               .inputs = {{shapes[a], -1, 1}, {shapes[b], -1, 1}},
               .build = [=, op = ops[sought]](const CaseGraph& x) { return Build(op, x[0], {x[1]}, attrs).results(); },
               .expect =
                   [=](const Arrays& x) {
                     Array sums = MakeArray(shapes[sought], [](const Shape&) { return 0.0; });
                     ForEachProduct(shapes, sliding,
                                    [&](const Three& at) { sums.at(at[sought]) += x[0].at(at[a]) * x[1].at(at[b]); });
                     return Arrays{sums};
                   },
               .dtypes = dtypes,
               // The terms of a long sum cancel.
               .magnitude = large ? 32.0 : 1.0,
               .large = large});
  }
}

const OpCases kCases([] {
  AddWindowCases("overlapping", {3, 8, 2}, 1, 3, 2, 1);
  AddWindowCases("dilated", {3, 9}, 1, 2, 3, 2);
  AddWindowCases("sparse", {7, 3}, 0, 1, 3, 1);
  AddWindowCases("whole", {2, 4}, 1, 4, 1, 1);
  AddWindowCases("nothing", {0, 4}, 1, 2, 1, 1);

  AddConvolutionCases("2d", {{3, 3, 5, 4}, {5, 3, 3, 2}, {3, 5, 3, 3}}, {{2, 1}, {1, 2}, {1, 0}, {2, 1}},
                      FloatDTypes());
  AddConvolutionCases("1d_grouped", {{3, 4, 9}, {6, 2, 3}, {3, 6, 4}}, {{3}, {1}, {4}, {0}, 2});
  AddConvolutionCases("3d_depthwise", {{1, 2, 3, 4, 3}, {2, 1, 2, 2, 3}, {1, 2, 3, 2, 3}},
                      {{1, 2, 1}, {1, 1, 1}, {0, 1, 1}, {1, 0, 1}, 2});
  AddConvolutionCases("no_batch", {{0, 2, 4}, {3, 2, 2}, {0, 3, 3}}, {{1}, {1}, {0}, {0}});
  // It has several bands of rows.
  AddConvolutionCases("large", {{1, 3, 41, 130}, {1, 3, 3, 3}, {1, 1, 41, 130}}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}},
                      {DType::kF32});
});

}  // namespace
}  // namespace tandem
