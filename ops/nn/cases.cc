#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "tandem/ops/nn.h"
#include "tandem/ops/shape.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using Row = std::vector<double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
const std::vector<DType> kHalves = {DType::kF16, DType::kBF16};
const std::vector<DType> kEveryFloat = {DType::kF16, DType::kBF16, DType::kF32, DType::kF64};

CaseInput Ids(Shape shape, double count, DType dtype = DType::kI64) { return {std::move(shape), 0, count, dtype}; }

Shape Without(Shape shape, size_t axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}
Shape WithoutLast(const Shape& shape) { return Without(shape, shape.size() - 1); }

// The elements along `axis`, where `others` is the index of the other axes.
Row Line(const Array& x, Shape others, size_t axis) {
  others.insert(others.begin() + axis, 0);
  Row row;
  for (; others[axis] < x.shape[axis]; ++others[axis]) row.push_back(x.at(others));
  return row;
}
Row RowAt(const Array& x, const Shape& others) { return Line(x, others, others.size()); }

double LogSumExpOf(const Row& row) {
  long double sum = 0;
  for (const double x : row) sum += std::exp(static_cast<long double>(x));
  return static_cast<double>(std::log(sum));
}

// Adds a case, which is large if its first input is.
void Add(OpCase op_case) {
  if (ElementCount(op_case.inputs[0].shape) > 1000) {
    op_case.large = true;
    op_case.check_gradient = false;
  }
  AddOpCase(std::move(op_case));
}

// ---- Look-ups ----

OpCase EmbeddingCase(const std::string& name, const Shape& table, const CaseInput& ids, int64_t start = 0) {
  const Attrs window = start == 0 ? Attrs() : Attrs{{"start", start}, {"vocabulary", static_cast<int64_t>(ids.high)}};
  return {.name = "embedding_" + name,
          .inputs = {{table}, ids},
          .build = [=](const CaseGraph& x) { return Build("embedding", x[0], {x[1]}, window).results(); },
          .expect =
              [=](const Arrays& x) {
                Shape shape = ids.shape;
                shape.insert(shape.end(), table.begin() + 1, table.end());
                return Arrays{MakeArray(shape, [&](const Shape& i) {
                  const auto split = i.begin() + std::ssize(ids.shape);
                  Shape place = {static_cast<int64_t>(x[1].at(Shape(i.begin(), split))) - start};
                  place.insert(place.end(), split, i.end());
                  return place[0] >= 0 && place[0] < table[0] ? x[0].at(place) : 0;
                })};
              },
          .dtypes = kEveryFloat};
}

OpCase EmbeddingGradCase(const std::string& name, int64_t ids, int64_t rows, int64_t width) {
  return {.name = "embedding_grad_" + name,
          .inputs = {{{ids, width}}, Ids({ids}, rows)},
          .build =
              [=](const CaseGraph& x) {
                return Build("embedding_grad", x[0], {x[1]}, {{"shape", Shape{rows, width}}}).results();
              },
          .expect =
              [=](const Arrays& x) {
                Array sums{{rows, width}, Row(rows * width)};
                ForEachIndex(x[0].shape, [&](const Shape& i) {
                  sums.at({static_cast<int64_t>(x[1].values[i[0]]), i[1]}) += x[0].at(i);
                });
                return Arrays{sums};
              },
          .check_gradient = false};
}

void AddLookupCases() {
  Add(EmbeddingCase("repeats", {5, 3}, Ids({3, 4}, 5)));
  Add(EmbeddingCase("i32_of_matrices", {4, 2, 3}, Ids({5}, 4, DType::kI32)));
  Add(EmbeddingCase("scalars", {3}, Ids({}, 3)));
  Add(EmbeddingCase("no_ids", {3, 2}, Ids({0, 2}, 3)));
  Add(EmbeddingCase("no_width", {3, 0}, Ids({2}, 3)));
  Add(EmbeddingCase("window", {3, 2}, Ids({12}, 7), 2));
  Add(EmbeddingCase("threads", {50, 130}, Ids({300}, 50)));
  Add(EmbeddingGradCase("repeats", 7, 5, 3));
  Add(EmbeddingGradCase("no_ids", 0, 3, 2));
  Add(EmbeddingGradCase("threads", 200, 300, 130));
  for (const int64_t start : {0, 2}) {
    const Attrs window{{"start", start}, {"vocabulary", 5 + 2 * start}};
    Add({.name = Str("pick_from_", start),
         .inputs = {{{3, 4, 5}}, Ids({3, 4}, 5 + 2 * start, DType::kI32)},
         .build = [=](const CaseGraph& x) { return Build("pick", x[0], {x[1]}, window).results(); },
         .expect =
             [=](const Arrays& x) {
               return Arrays{MakeArray({3, 4}, [&](const Shape& i) {
                 const int64_t place = static_cast<int64_t>(x[1].at(i)) - start;
                 return place >= 0 && place < 5 ? RowAt(x[0], i)[place] : 0;
               })};
             },
         .dtypes = kEveryFloat});
  }
}

// ---- Softmax and its kin ----

OpCase SoftmaxCase(const std::string& name, const CaseInput& input, int axis = -1) {
  return {.name = "softmax_" + name,
          .inputs = {input},
          .build = [=](const CaseGraph& x) { return Values{Softmax(x[0], axis)}; },
          .expect =
              [=](const Arrays& x) {
                const size_t along = axis < 0 ? input.shape.size() + axis : axis;
                return Arrays{MakeArray(input.shape, [&](const Shape& i) {
                  Row row = Line(x[0], Without(i, along), along);
                  for (double& element : row) element -= x[0].at(i);
                  return x[0].at(i) == -kInfinity ? 0 : std::exp(-LogSumExpOf(row));
                })};
              },
          .dtypes = kEveryFloat,
          .magnitude = 0.1,
          .check_gradient = input.values.empty()};
}

Array RowLogSumExps(const Array& x) {
  return MakeArray(WithoutLast(x.shape), [&](const Shape& i) { return LogSumExpOf(RowAt(x, i)); });
}

OpCase LogSumExpCase(const std::string& name, const CaseInput& input) {
  return {.name = "log_sum_exp_" + name,
          .inputs = {input},
          .build = [](const CaseGraph& x) { return Values{LogSumExp(x[0])}; },
          .expect = [](const Arrays& x) { return Arrays{RowLogSumExps(x[0])}; },
          .check_gradient = input.values.empty() && input.shape.back() > 0};
}

OpCase CrossEntropyCase(const std::string& name, const CaseInput& logits, DType labels = DType::kI64) {
  return {.name = "cross_entropy_" + name,
          .inputs = {logits, Ids(WithoutLast(logits.shape), logits.shape.back(), labels)},
          .build = [](const CaseGraph& x) { return Build("cross_entropy", x[0], {x[1]}).results(); },
          .expect =
              [](const Arrays& x) {
                const Array lse = RowLogSumExps(x[0]);
                const auto loss = [&](const Shape& i) { return lse.at(i) - RowAt(x[0], i)[x[1].at(i)]; };
                return Arrays{MakeArray(lse.shape, loss), lse};
              },
          .dtypes = kEveryFloat,
          .magnitude = std::abs(logits.high)};
}

OpCase CrossEntropyGradCase(const std::string& name, const Shape& shape) {
  const Shape rows = WithoutLast(shape);
  return {.name = "cross_entropy_grad_" + name,
          .inputs = {{shape}, Ids(rows, shape.back()), {rows, 2, 3}, {rows}},
          .build = [](const CaseGraph& x) { return Build("cross_entropy_grad", x[0], {x[1], x[2], x[3]}).results(); },
          .expect =
              [](const Arrays& x) {
                return Arrays{MakeArray(x[0].shape, [&](const Shape& i) {
                  const Shape row = WithoutLast(i);
                  return (std::exp(x[0].at(i) - x[2].at(row)) - (x[1].at(row) == i.back() ? 1 : 0)) * x[3].at(row);
                })};
              },
          .check_gradient = false};
}

// The logits have 16 bits, and what is found for each row has 32.
void AddMixedLossCases() {
  const Attrs wide{{"dtype", DType::kF32}};
  OpCase loss = CrossEntropyCase("into_f32", {{2, 3, 11}});
  loss.build = [=](const CaseGraph& x) { return Build("cross_entropy", x[0], {x[1]}, wide).results(); };
  OpCase lse = LogSumExpCase("into_f32", {{3, 11}});
  lse.build = [=](const CaseGraph& x) { return Build("log_sum_exp", x[0], {}, wide).results(); };
  OpCase gradient = CrossEntropyGradCase("from_f32", {3, 2, 5});
  gradient.inputs[2].dtype = gradient.inputs[3].dtype = DType::kF32;
  for (OpCase* each : {&loss, &lse, &gradient}) {
    each->dtypes = kHalves;
    Add(*each);
  }
}

OpCase PaddedLossGradCase(int64_t vocabulary, int64_t padding) {
  OpCase padded = CrossEntropyGradCase(Str(vocabulary, "_padded"), {5, vocabulary});
  padded.build = [=](const CaseGraph& x) {
    return x.program.Create("fused_cross_entropy_grad", x.inputs, {{"padding", padding}}).results();
  };
  padded.expect = [=, plain = padded.expect](const Arrays& x) {
    const Array dlogits = plain(x)[0];
    const auto element = [&](const Shape& i) { return i[1] < vocabulary ? dlogits.at(i) : 0; };
    return Arrays{MakeArray({5, vocabulary + padding}, element)};
  };
  padded.dtypes = kEveryFloat;
  return padded;
}

void AddSoftmaxCases() {
  AddMixedLossCases();
  Add(PaddedLossGradCase(2, 1));
  Add(PaddedLossGradCase(13, 19));
  Add(SoftmaxCase("rows", {{3, 19}}));
  Add(SoftmaxCase("middle_axis", {{2, 5, 3}}, 1));
  Add(SoftmaxCase("huge", {{2, 5}, 1000, 1004}));
  Add(SoftmaxCase("masked", {.shape = {4}, .values = {-kInfinity, -900, -kInfinity, -901}}));
  Add(SoftmaxCase("no_rows", {{0, 3}}));
  Add(SoftmaxCase("no_columns", {{3, 0}}));
  Add(LogSumExpCase("rows", {{2, 3, 11}}));
  Add(LogSumExpCase("no_columns", {{3, 0}}));
  Add(LogSumExpCase("not_finite", {.shape = {4, 2}, .values = {-kInfinity, -kInfinity, 1, kInfinity, NAN, 1, 900, 0}}));
  Add(LogSumExpCase("threads", {{60, 1031}}));
  Add(CrossEntropyCase("rows", {{2, 3, 11}}));
  Add(CrossEntropyCase("one_row_i32", {{7}}, DType::kI32));
  Add(CrossEntropyCase("very_negative", {{3, 5}, -124, -120}));
  Add(CrossEntropyCase("no_rows", {{0, 4}}));
  Add(CrossEntropyCase("threads", {{60, 1031}}));
  Add(CrossEntropyGradCase("rows", {3, 2, 5}));
  Add(CrossEntropyGradCase("threads", {40, 1031}));
}

// ---- Norms ----

constexpr double kEpsilon = 0.01;

// Each row's elements, less their mean if `centered`, over their root mean square; and the factors that did so.
std::pair<Array, Row> Standardize(Array x, bool centered) {
  Row scales;
  const int64_t n = x.shape.back();
  for (auto row = x.values.begin(); row != x.values.end(); row += n) {
    double mean = 0;
    double square = 0;
    for (int64_t i = 0; centered && i < n; ++i) mean += row[i] / n;
    for (int64_t i = 0; i < n; ++i) square += (row[i] - mean) * (row[i] - mean) / n;
    scales.push_back(1 / std::sqrt(square + kEpsilon));
    for (int64_t i = 0; i < n; ++i) row[i] = (row[i] - mean) * scales.back();
  }
  return {x, scales};
}

Arrays NormGradients(const Arrays& x, bool centered) {
  const auto [unit, scales] = Standardize(x[0], centered);
  const size_t n = x[1].values.size();
  Arrays gradients = {x[0], {x[1].shape, Row(n)}, {x[1].shape, Row(n)}};
  for (size_t row = 0; row < scales.size(); ++row) {
    const double* u = &unit.values[row * n];
    const double* dy = &x[2].values[row * n];
    double mean = 0;
    double slope = 0;
    for (size_t i = 0; i < n; ++i) {
      mean += centered ? dy[i] * x[1].values[i] / n : 0;
      slope += dy[i] * x[1].values[i] * u[i] / n;
      gradients[1].values[i] += dy[i] * u[i];
      gradients[2].values[i] += dy[i];
    }
    for (size_t i = 0; i < n; ++i) {
      gradients[0].values[row * n + i] = scales[row] * (dy[i] * x[1].values[i] - mean - u[i] * slope);
    }
  }
  gradients.resize(centered ? 3 : 2);
  return gradients;
}

void AddNormCase(const std::string& name, const CaseInput& x, bool centered) {
  const std::string op = centered ? "layer_norm" : "rms_norm";
  const CaseInput gain{{x.shape.back()}};
  Add({.name = Str(op, "_", name),
       .inputs = centered ? std::vector{x, gain, gain} : std::vector{x, gain},
       .build =
           [=](const CaseGraph& in) {
             return Values{centered ? LayerNorm(in[0], in[1], in[2], kEpsilon) : RmsNorm(in[0], in[1], kEpsilon)};
           },
       .expect =
           [=](const Arrays& in) {
             const Array unit = Standardize(in[0], centered).first;
             const auto y = [&](const Shape& i) { return unit.at(i) * in[1].at(i) + (centered ? in[2].at(i) : 0); };
             return Arrays{MakeArray(x.shape, y)};
           },
       .dtypes = kEveryFloat,
       .magnitude = x.high});
  Add({.name = Str(op, "_grad_", name),
       .inputs = {x, gain, {x.shape}},
       .build =
           [=](const CaseGraph& in) {
             return Build(op + "_grad", in[0], {in[1], in[2]}, {{"epsilon", kEpsilon}}).results();
           },
       .expect = [=](const Arrays& in) { return NormGradients(in, centered); },
       // The gain's gradient has a term for each row.
       .magnitude = x.high * (1 + std::sqrt(ElementCount(WithoutLast(x.shape)))),
       .check_gradient = false});
}

Array Plus(const Array& a, const Array& b) {
  return MakeArray(a.shape, [&](const Shape& i) { return a.at(i) + b.at(i); });
}

// The norm is in f32, as is the residual. The other branch, and one copy of each result, have the case's type.
void AddFusedNormCases(bool centered) {
  const Shape shape = {3, 2, 11};
  const CaseInput residual{.shape = shape, .dtype = DType::kF32};
  const CaseInput gain{.shape = {11}, .dtype = DType::kF32};
  const auto build = [=](const char* op) {
    return [=](const CaseGraph& x) {
      const Attrs attrs{{"centered", centered}, {"epsilon", kEpsilon}, {"dtypes", std::vector{DType::kF32, x.dtype}}};
      return x.program.Create(op, x.inputs, attrs).results();
    };
  };
  const char* kind = centered ? "centered" : "rms";
  Add({.name = Str("fused_norm_", kind),
       .inputs = centered ? std::vector{residual, gain, gain, {shape}} : std::vector{residual, gain, {shape}},
       .build = build("fused_norm"),
       .expect =
           [=](const Arrays& x) {
             const Array sum = Plus(x[0], x.back());
             const Array unit = Standardize(sum, centered).first;
             const Array y = MakeArray(
                 shape, [&](const Shape& i) { return unit.at(i) * x[1].at(i) + (centered ? x[2].at(i) : 0); });
             return Arrays{y, y, sum};
           },
       .dtypes = kHalves,
       .magnitude = 2});
  Add({.name = Str("fused_norm_grad_", kind),
       .inputs = {residual, gain, {shape}, residual},
       .build = build("fused_norm_grad"),
       .expect =
           [=](const Arrays& x) {
             Arrays gradients = NormGradients(x, centered);
             const Array dx = gradients[0] = Plus(gradients[0], x[3]);
             gradients.insert(gradients.begin(), dx);
             return gradients;
           },
       .dtypes = kHalves,
       .magnitude = 8});
}

void AddNormCases() {
  for (const bool centered : {false, true}) {
    AddFusedNormCases(centered);
    AddNormCase("rows", {{3, 2, 11}}, centered);
    AddNormCase("one_row", {{5}}, centered);
    AddNormCase("far_from_zero", {{2, 9}, 100, 104}, centered);
    AddNormCase("no_rows", {{0, 4}}, centered);
    AddNormCase("no_columns", {{3, 0}}, centered);
    AddNormCase("threads", {{70, 531}}, centered);
  }
}

// ---- Rotary positions ----

OpCase RotaryCase(const std::string& name, const Shape& shape) {
  return {.name = "rotary_" + name,
          .inputs = {{shape}},
          .build = [](const CaseGraph& x) { return Values{Rotary(x[0], 100)}; },
          .expect =
              [=](const Arrays& x) {
                return Arrays{MakeArray(shape, [&](const Shape& i) {
                  const int64_t half = shape[3] / 2;
                  const double angle = i[1] * std::pow(100, -2.0 * (i[3] % half) / shape[3]);
                  const double partner = x[0].at({i[0], i[1], i[2], (i[3] + half) % shape[3]});
                  return x[0].at(i) * std::cos(angle) + (i[3] < half ? -partner : partner) * std::sin(angle);
                })};
              },
          .dtypes = kEveryFloat};
}

void AddRotaryCases() {
  Add(RotaryCase("uneven", {2, 5, 3, 4}));
  Add(RotaryCase("vectors", {1, 3, 1, 38}));
  Add(RotaryCase("no_sequence", {2, 0, 3, 4}));
  Add(RotaryCase("threads", {2, 70, 4, 64}));
}

// ---- Attention ----

// One query's view of the keys and values that it sees.
struct Query {
  Query(const Arrays& x, const Shape& index, bool causal) : scale(1 / std::sqrt(x[0].shape[3])), q(RowAt(x[0], index)) {
    const int64_t seen = causal ? std::min(x[1].shape[1], index[1] + 1) : x[1].shape[1];
    for (int64_t key = 0; key < seen; ++key) {
      places.push_back({index[0], key, index[2] / (x[0].shape[2] / x[1].shape[2])});
      keys.push_back(RowAt(x[1], places.back()));
      values.push_back(RowAt(x[2], places.back()));
      scores.push_back(scale * Dot(q, keys.back()));
    }
  }
  static double Dot(const Row& a, const Row& b) {
    double sum = 0;
    for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
    return sum;
  }

  double scale;
  Row q;
  std::vector<Shape> places;
  std::vector<Row> keys;
  std::vector<Row> values;
  Row scores;
};

Array Zeroed(const Shape& shape) { return {shape, Row(ElementCount(shape))}; }

void AddToRow(Array& x, Shape index, double factor, const Row& row) {
  index.push_back(0);
  const size_t start = x.Position(index);
  for (size_t i = 0; i < row.size(); ++i) x.values[start + i] += factor * row[i];
}

Arrays AttentionOf(const Arrays& x, bool causal) {
  const Shape q = x[0].shape;
  Arrays results = {Zeroed({q[0], q[1], q[2], x[2].shape[3]}), Zeroed({q[0], q[2], q[1]})};
  ForEachIndex(WithoutLast(q), [&](const Shape& i) {
    const Query query(x, i, causal);
    const double lse = results[1].at({i[0], i[2], i[1]}) = LogSumExpOf(query.scores);
    for (size_t j = 0; j < query.scores.size(); ++j) {
      AddToRow(results[0], i, std::exp(query.scores[j] - lse), query.values[j]);
    }
  });
  return results;
}

// `x` is q, k, v and the gradient of the result.
Arrays AttentionGradientsOf(const Arrays& x, bool causal) {
  const Arrays forward = AttentionOf(x, causal);
  Arrays gradients = {Zeroed(x[0].shape), Zeroed(x[1].shape), Zeroed(x[2].shape)};
  ForEachIndex(WithoutLast(x[0].shape), [&](const Shape& i) {
    const Query query(x, i, causal);
    const Row dout = RowAt(x[3], i);
    const double common = Query::Dot(dout, RowAt(forward[0], i));
    for (size_t j = 0; j < query.scores.size(); ++j) {
      const double weight = std::exp(query.scores[j] - forward[1].at({i[0], i[2], i[1]}));
      const double dscore = query.scale * weight * (Query::Dot(dout, query.values[j]) - common);
      AddToRow(gradients[0], i, dscore, query.keys[j]);
      AddToRow(gradients[1], query.places[j], dscore, query.q);
      AddToRow(gradients[2], query.places[j], weight, dout);
    }
  });
  return gradients;
}

void AddAttentionCase(const std::string& name, const Shape& q, const Shape& v, bool causal) {
  const Shape k = {v[0], v[1], v[2], q[3]};
  const Attrs attrs{{"causal", causal}};
  Add({.name = "attention_" + name,
       .inputs = {{q}, {k}, {v}},
       .build = [=](const CaseGraph& x) { return Build("attention", x[0], {x[1], x[2]}, attrs).results(); },
       .expect = [=](const Arrays& x) { return AttentionOf(x, causal); },
       .dtypes = ElementCount(q) > 1000 ? std::vector{DType::kF32, DType::kF64} : kEveryFloat,
       .magnitude = 2,
       .check_gradient = v[1] > 0});
  Add({.name = "attention_grad_" + name,
       .inputs = {{q}, {k}, {v}, {{q[0], q[1], q[2], v[3]}}},
       .build =
           [=](const CaseGraph& x) {
             const Value lse = Build("attention", x[0], {x[1], x[2]}, attrs).result(1);
             return Build("attention_grad", x[0], {x[1], x[2], lse, x[3]}, attrs).results();
           },
       .expect = [=](const Arrays& x) { return AttentionGradientsOf(x, causal); },
       .magnitude = 8,
       .check_gradient = false});
}

// The gradient takes the result, and a log-sum-exp of at least 32 bits. If `is_joined`, it gives one tensor.
OpCase GradientFromResultCase(bool is_joined) {
  const Shape q = {2, 5, 4, 3};
  const Shape k = {2, 5, 2, 3};
  const Shape v = {2, 5, 2, 2};
  return {.name = is_joined ? "fused_attention_grad" : "attention_grad_from_result",
          .inputs = {{q}, {k}, {v}, {{2, 5, 4, 2}}},
          .build =
              [=](const CaseGraph& x) {
                const DType lse = x.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
                const Op forward = Build("attention", x[0], {x[1], x[2]}, {{"causal", true}, {"lse_dtype", lse}});
                return Build(is_joined ? "fused_attention_grad" : "attention_grad", x[0],
                             {x[1], x[2], forward.result(1), x[3], forward.result(0)},
                             {{"causal", true}, {"has_result", true}})
                    .results();
              },
          .expect =
              [=](const Arrays& x) {
                const Arrays gradients = AttentionGradientsOf(x, true);
                if (!is_joined) return Arrays(gradients);
                Array joined{{2, 5, 12 + 6 + 4}, {}};
                for (int64_t row = 0; row < 10; ++row) {
                  for (const Array& part : gradients) {
                    const int64_t width = part.shape[2] * part.shape[3];
                    std::copy_n(part.values.begin() + row * width, width, std::back_inserter(joined.values));
                  }
                }
                return Arrays{joined};
              },
          .dtypes = kEveryFloat,
          .epsilons = 4,
          .magnitude = 2,
          .check_gradient = false};
}

constexpr double kMaskedScale = 0.3;

// `x` is q, k, v and a mask. A query that sees no key gets zeros.
Arrays MaskedAttentionOf(const Arrays& x, bool causal) {
  const Shape q = x[0].shape;
  Array result = Zeroed({q[0], q[1], q[2], x[2].shape[3]});
  ForEachIndex(WithoutLast(q), [&](const Shape& i) {
    const Query query(x, i, causal);
    Row scores;
    for (int64_t j = 0; j < std::ssize(query.keys); ++j) {
      scores.push_back(kMaskedScale * Query::Dot(query.q, query.keys[j]) + x[3].at({i[0], i[2], i[1], j}));
    }
    const double lse = LogSumExpOf(scores);
    for (size_t j = 0; j < scores.size() && lse > -kInfinity; ++j) {
      AddToRow(result, i, std::exp(scores[j] - lse), query.values[j]);
    }
  });
  return {result};
}

void AddMaskedCase(const std::string& name, const Shape& q, const Shape& v, const CaseInput& mask, bool causal) {
  const Attrs attrs{{"causal", causal}, {"scale", kMaskedScale}, {"nan_to_zero", !mask.values.empty()}};
  Add({.name = "attention_masked_" + name,
       .inputs = {{q}, {{v[0], v[1], v[2], q[3]}}, {v}, mask},
       .build = [=](const CaseGraph& x) { return Values{x.program.Create("attention", x.inputs, attrs).result()}; },
       .expect = [=](const Arrays& x) { return MaskedAttentionOf(x, causal); },
       .dtypes = ElementCount(q) > 1000 ? std::vector{DType::kF32, DType::kF64} : kEveryFloat,
       .magnitude = 2});
}

void AddAttentionCases() {
  Add(GradientFromResultCase(false));
  Add(GradientFromResultCase(true));
  AddMaskedCase("keys", {2, 3, 2, 2}, {2, 4, 2, 3}, {{2, 1, 1, 4}}, false);
  AddMaskedCase("grouped", {2, 3, 4, 2}, {2, 3, 2, 2}, {{1, 4, 3, 3}}, true);
  AddMaskedCase("queries", {1, 3, 2, 2}, {1, 4, 2, 2}, {{1, 1, 3, 1}}, false);
  AddMaskedCase("blocks", {2, 53, 2, 5}, {2, 37, 1, 3}, {{2, 2, 53, 37}}, false);
  const Row first_sees_nothing = {-kInfinity, -kInfinity, -kInfinity, 0, -kInfinity, 1};
  AddMaskedCase("whole_row", {1, 2, 2, 2}, {1, 3, 2, 2},
                {.shape = {1, 1, 2, 3}, .values = first_sees_nothing, .differentiable = false}, false);
  AddAttentionCase("causal", {2, 5, 3, 2}, {2, 5, 3, 2}, true);
  AddAttentionCase("cross", {1, 3, 2, 3}, {1, 4, 2, 2}, false);
  AddAttentionCase("grouped", {1, 3, 4, 2}, {1, 3, 2, 2}, true);
  AddAttentionCase("one_key_head", {1, 3, 4, 2}, {1, 2, 1, 2}, false);
  AddAttentionCase("causal_few_keys", {1, 5, 1, 2}, {1, 2, 1, 2}, true);
  AddAttentionCase("causal_few_queries", {1, 2, 1, 2}, {1, 5, 1, 2}, true);
  AddAttentionCase("no_batch", {0, 3, 2, 2}, {0, 3, 2, 2}, true);
  AddAttentionCase("no_heads", {2, 3, 0, 2}, {2, 3, 0, 2}, true);
  AddAttentionCase("no_queries", {1, 0, 2, 2}, {1, 3, 2, 2}, false);
  AddAttentionCase("no_keys", {1, 3, 2, 2}, {1, 0, 2, 2}, false);
  AddAttentionCase("causal_blocks", {1, 101, 4, 5}, {1, 101, 2, 19}, true);
  AddAttentionCase("causal_blocks_few_keys", {1, 75, 1, 3}, {1, 53, 1, 3}, true);
  AddAttentionCase("causal_blocks_few_queries", {1, 53, 1, 3}, {1, 75, 1, 3}, true);
  AddMaskedCase("causal_blocks", {1, 67, 1, 3}, {1, 67, 1, 3}, {{1, 1, 67, 67}}, true);
  AddAttentionCase("blocks", {2, 53, 1, 35}, {2, 37, 1, 3}, false);
  Add({.name = "attention_of_views",
       .inputs = {{{2, 3, 3, 4, 2}}},
       .build =
           [](const CaseGraph& x) {
             Values qkv = Split(Transpose(x[0], {0, 1, 2, 4, 3}), 2, {1, 1, 1});
             for (Value& part : qkv) part = Squeeze(part, 2);
             return Values{Attention(qkv[0], qkv[1], qkv[2], true)};
           },
       .expect =
           [](const Arrays& x) {
             Arrays qkv;
             for (const int64_t part : {0, 1, 2}) {
               const auto element = [&](const Shape& i) { return x[0].at({i[0], i[1], part, i[3], i[2]}); };
               qkv.push_back(MakeArray({2, 3, 2, 4}, element));
             }
             return Arrays{AttentionOf(qkv, true)[0]};
           },
       .magnitude = 2});
}

const OpCases kCases([] {
  AddLookupCases();
  AddSoftmaxCases();
  AddNormCases();
  AddRotaryCases();
  AddAttentionCases();
});

}  // namespace
}  // namespace tandem
