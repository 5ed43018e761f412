// The op cases of sliding windows, convolutions, pooling and batch norm.
#include <cmath>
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

// An element of a window.
struct Tap {
  double number;
  double value;
  // Its index in the image, which is empty in the padding.
  Shape place;
};

Tap FirstMaximum(const Array& image, const Shape& pooled, const Shape& window, const Sliding& sliding) {
  Tap first{};
  double number = -1;
  ForEachIndex(window, [&](const Shape& tap) {
    Shape at = pooled;
    bool is_inside = true;
    for (size_t i = 0; i < tap.size(); ++i) {
      at[i + 2] = pooled[i + 2] * sliding.strides[i] + tap[i] * sliding.dilations[i] - sliding.before[i];
      is_inside = is_inside && at[i + 2] >= 0 && at[i + 2] < image.shape[i + 2];
    }
    const double value = is_inside ? image.at(at) : -HUGE_VAL;
    if (++number > 0 && (std::isnan(first.value) || value <= first.value)) return;
    first = {number, value, is_inside ? at : Shape()};
  });
  return first;
}

void AddPoolingCase(const std::string& name, const CaseInput& image, const Shape& pooled, const Shape& window,
                    const Sliding& sliding) {
  const auto build = [=](const CaseGraph& x) {
    Attrs attrs = sliding.ToAttrs();
    attrs.set("groups", {});
    attrs.set("window", window);
    const Value taps = Build("max_pool_taps", x[0], {}, attrs).result();
    attrs.set("lengths", Shape(image.shape.begin() + 2, image.shape.end()));
    return Values{MaxPool(x[0], window, sliding), taps, Build("max_pool_grad", taps, {x[1]}, attrs).result()};
  };
  const auto expect = [=](const Arrays& x) {
    const auto zero = [](const Shape&) { return 0.0; };
    Arrays results = {MakeArray(pooled, zero), MakeArray(pooled, zero), MakeArray(image.shape, zero)};
    ForEachIndex(pooled, [&](const Shape& i) {
      const Tap first = FirstMaximum(x[0], i, window, sliding);
      results[0].at(i) = first.value;
      results[1].at(i) = first.number;
      if (!first.place.empty()) results[2].at(first.place) += x[1].at(i);
    });
    return results;
  };
  AddOpCase({.name = "max_pool_" + name,
             .inputs = {image, {pooled}},
             .build = build,
             .expect = expect,
             .dtypes = FloatDTypes(),
             .check_gradient = image.values.empty()});
}

// For each channel, the sum of `term` over the indices of `shape` that are in it.
Array SumByChannel(const Shape& shape, const std::function<double(const Shape&)>& term) {
  Array sums{{shape[1]}, std::vector<double>(shape[1])};
  ForEachIndex(shape, [&](const Shape& i) { sums.values[i[1]] += term(i); });
  return sums;
}

void AddChannelSumsCases(const std::string& name, const Shape& shape) {
  const bool large = ElementCount(shape) > 500;
  for (const bool is_weighted : {false, true}) {
    std::vector<CaseInput> inputs = {{shape, -1, 1}, {{shape[1]}, -1, 1}};
    if (is_weighted) inputs.push_back({shape, -1, 1});
    AddOpCase({.name = Str("channel_sums_", is_weighted ? "weighted_" : "", name),
               .inputs = inputs,
               .build = [](const CaseGraph& x) { return x.program.Create("channel_sums", x.inputs).results(); },
               .expect =
                   [=](const Arrays& x) {
                     const auto deviation = [&](const Shape& i) { return x[0].at(i) - x[1].values[i[1]]; };
                     const auto weight = [&](const Shape& i) { return is_weighted ? x[2].at(i) : deviation(i); };
                     return Arrays{SumByChannel(shape, weight),
                                   SumByChannel(shape, [&](const Shape& i) { return weight(i) * deviation(i); })};
                   },
               // The terms of a long sum cancel.
               .magnitude = large ? 32.0 : 4.0,
               .large = large});
  }
}

void AddBatchNormCase(const std::string& name, const Shape& shape) {
  AddOpCase({.name = "batch_norm_" + name,
             .inputs = {{shape}, {{shape[1]}}, {{shape[1]}}},
             .build =
                 [](const CaseGraph& x) {
                   const Moments moments = ChannelMoments(x[0]);
                   return Values{BatchNorm(x[0], x[1], x[2], moments), moments.variance};
                 },
             .expect =
                 [=](const Arrays& x) {
                   const double count = static_cast<double>(ElementCount(shape)) / static_cast<double>(shape[1]);
                   const Array mean = SumByChannel(shape, [&](const Shape& i) { return x[0].at(i) / count; });
                   const auto deviation = [&](const Shape& i) { return x[0].at(i) - mean.values[i[1]]; };
                   const Array variance =
                       SumByChannel(shape, [&](const Shape& i) { return deviation(i) * deviation(i) / count; });
                   const Array y = MakeArray(shape, [&](const Shape& i) {
                     return deviation(i) / std::sqrt(variance.values[i[1]] + 1e-5) * x[1].values[i[1]] +
                            x[2].values[i[1]];
                   });
                   return Arrays{y, variance};
                 },
             .dtypes = FloatDTypes()});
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

  // These have enough channels for direct convolution. Between them they cut each of its loops into several pieces.
  AddConvolutionCases("wide_grouped", {{2, 46, 5, 4}, {34, 23, 3, 2}, {2, 34, 3, 3}},
                      {{2, 1}, {1, 2}, {1, 0}, {2, 1}, 2}, {DType::kF32});
  AddConvolutionCases("wide_3d", {{1, 33, 2, 3, 4}, {12, 33, 2, 1, 2}, {1, 12, 2, 2, 2}},
                      {{1, 2, 3}, {1, 1, 1}, {0, 0, 1}, {1, 0, 0}}, {DType::kF32});
  AddConvolutionCases("many_channels", {{2, 73, 4}, {149, 73, 2}, {2, 149, 3}}, {{1}, {1}, {0}, {0}}, {DType::kF32});
  AddConvolutionCases("many_windows", {{3, 12, 19, 20}, {12, 12, 1, 2}, {3, 12, 19, 19}},
                      {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, {DType::kF32});

  AddPoolingCase("2d", {{3, 2, 5, 11}}, {3, 2, 3, 6}, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, {1, 1}});
  AddPoolingCase("1d_dilated", {{2, 3, 9}}, {2, 3, 8}, {2}, {{1}, {2}, {0}, {1}});
  AddPoolingCase("3d_sparse", {{1, 2, 3, 2, 8}}, {1, 2, 2, 1, 3}, {2, 2, 2},
                 {{1, 1, 3}, {1, 1, 1}, {0, 0, 0}, {0, 0, 0}});
  AddPoolingCase("no_batch", {{0, 2, 4}}, {0, 2, 2}, {2}, {{2}, {1}, {0}, {0}});
  const double low = -HUGE_VAL;
  AddPoolingCase("ties",
                 {.shape = {1, 1, 2, 7}, .values = {low, 0, 1, 1, NAN, low, low, low, 1, 1, NAN, NAN, low, low}},
                 {1, 1, 1, 7}, {2, 2}, {{1, 1}, {1, 1}, {0, 1}, {0, 0}});

  AddChannelSumsCases("images", {2, 3, 3, 7});
  AddChannelSumsCases("rows", {5, 3});
  AddChannelSumsCases("long", {2, 2, 555});
  AddBatchNormCase("images", {3, 2, 3, 6});
  AddBatchNormCase("rows", {7, 3});
});

}  // namespace
}  // namespace tandem
