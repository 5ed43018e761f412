#include "tandem/ops/matmul.h"
#include "tandem/ops/shape.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

Shape Join(Shape first, const Shape& second, const Shape& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

struct Groups {
  Shape batch;
  Shape m;
  Shape k;
  Shape n;
};

Array Product(const Groups& groups, const Array& a, bool transpose_a, const Array& b, bool transpose_b) {
  const int64_t m = ElementCount(groups.m);
  const int64_t k = ElementCount(groups.k);
  const int64_t n = ElementCount(groups.n);
  Array c{Join(groups.batch, groups.m, groups.n), {}};
  for (int64_t at = 0; at < ElementCount(c.shape); ++at) {
    const int64_t i = at / n % m;
    const int64_t j = at % n;
    const double* left = a.values.data() + at / (m * n) * m * k;
    const double* right = b.values.data() + at / (m * n) * k * n;
    double sum = 0;
    for (int64_t l = 0; l < k; ++l) {
      sum += left[transpose_a ? l * m + i : i * k + l] * right[transpose_b ? j * k + l : l * n + j];
    }
    c.values.push_back(sum);
  }
  return c;
}

OpCase ProductCase(const std::string& name, const Groups& groups, bool transpose_a, bool transpose_b) {
  const auto& [batch, m, k, n] = groups;
  const MatMulDims dims{static_cast<int>(batch.size()), static_cast<int>(k.size()), transpose_a, transpose_b};
  return {.name = Str("matmul_", name, transpose_a ? "_t" : "_n", transpose_b ? "t" : "n"),
          .inputs = {{transpose_a ? Join(batch, k, m) : Join(batch, m, k)},
                     {transpose_b ? Join(batch, n, k) : Join(batch, k, n)}},
          .build = [=](const CaseGraph& x) { return Values{MatMul(x[0], x[1], dims)}; },
          .expect = [=](const Arrays& x) { return Arrays{Product(groups, x[0], transpose_a, x[1], transpose_b)}; },
          // The terms' sizes add up to about this.
          .magnitude = 1.0 + ElementCount(k) / 4.0};
}

void AddLarge(OpCase op_case, std::vector<DType> dtypes) {
  op_case.dtypes = std::move(dtypes);
  op_case.check_gradient = false;
  op_case.large = true;
  AddOpCase(std::move(op_case));
}

void AddShapeCases() {
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      AddOpCase(ProductCase("uneven", {{}, {7}, {5}, {3}}, a, b));
      AddOpCase(ProductCase("groups", {{3}, {2, 1}, {2, 3}, {2}}, a, b));
      AddLarge(ProductCase("blocks", {{}, {13}, {263}, {291}}, a, b), {DType::kF32, DType::kF64});
      AddLarge(ProductCase("few_rows", {{}, {a ? 1 : 2}, {1201}, {1203}}, a, b), {DType::kF32});
    }
    AddLarge(ProductCase("tall", {{2}, {1543}, {11}, {35}}, a, !a), {DType::kF32, DType::kF64});
    AddLarge(ProductCase("shared_by_threads", {{}, {227}, {263}, {291}}, a, !a), {DType::kF32, DType::kF64});
    AddLarge(ProductCase("deep", {{}, {13}, {531}, {291}}, a, !a), {DType::kF32});
    AddLarge(ProductCase("square", {{}, {211}, {203}, {201}}, a, !a), {DType::kF32});
  }
  AddOpCase(ProductCase("dot", {{}, {}, {5}, {}}, false, false));
  AddOpCase(ProductCase("outer", {{}, {3}, {}, {2, 2}}, false, false));
  AddOpCase(ProductCase("scalars", {{}, {}, {}, {}}, false, false));
  AddOpCase(ProductCase("no_depth", {{}, {3}, {0}, {2}}, false, false));
  AddOpCase(ProductCase("no_rows", {{}, {0}, {3}, {2}}, true, false));
  AddOpCase(ProductCase("no_columns", {{}, {3}, {2}, {0}}, false, true));
  AddOpCase(ProductCase("no_batch", {{0}, {3}, {2}, {2}}, false, false));
  OpCase half = ProductCase("half", {{2}, {3}, {5}, {4}}, false, true);
  half.dtypes = {DType::kF16, DType::kBF16};
  half.epsilons = 1;
  AddOpCase(half);
}

void AddViewCases() {
  AddOpCase({.name = "matmul_of_transposed_batch_and_slice",
             .inputs = {{{3, 2, 4}}, {{2, 4, 7}}},
             .build =
                 [](const CaseGraph& x) {
                   return Values{MatMul(Transpose(x[0], {1, 0, 2}), Slice(x[1], 2, 1, 6), {.batch_dims = 1})};
                 },
             .expect =
                 [](const Arrays& x) {
                   const Array a = MakeArray({2, 3, 4}, [&](const Shape& i) { return x[0].at({i[1], i[0], i[2]}); });
                   const Array b =
                       MakeArray({2, 4, 5}, [&](const Shape& i) { return x[1].at({i[0], i[1], i[2] + 1}); });
                   return Arrays{Product({{2}, {3}, {4}, {5}}, a, false, b, false)};
                 }});
  AddOpCase(
      {.name = "matmul_of_scattered_rows_and_broadcast",
       .inputs = {{{3, 2, 4}}, {{4, 1}}},
       .build =
           [](const CaseGraph& x) { return Values{MatMul(Transpose(x[0], {1, 0, 2}), BroadcastTo(x[1], {4, 5}))}; },
       .expect =
           [](const Arrays& x) {
             const Array a = MakeArray({2, 3, 4}, [&](const Shape& i) { return x[0].at({i[1], i[0], i[2]}); });
             const Array b = MakeArray({4, 5}, [&](const Shape& i) { return x[1].at(i); });
             return Arrays{Product({{}, {2, 3}, {4}, {5}}, a, false, b, false)};
           }});
}

const OpCases kShapes(AddShapeCases);
const OpCases kViews(AddViewCases);

}  // namespace
}  // namespace tandem
