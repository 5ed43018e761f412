// The formulas are those of PyTorch's documentation.
#include <cmath>

#include "tandem/ops/builder.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using Numbers = std::vector<double>;

CaseInput Step(double step) { return {.shape = {}, .dtype = DType::kI64, .values = {step}}; }

using Update = std::function<Numbers(const Numbers&)>;

// The results for one weight. `update` takes one element of each operand, and gives one of each result.
Arrays Updated(const Arrays& x, const Update& update) {
  Arrays results(update(Numbers(x.size(), 1)).size(), {x[0].shape, {}});
  ForEachIndex(x[0].shape, [&](const Shape& index) {
    Numbers operands;
    for (const Array& operand : x) operands.push_back(operand.at(index));
    const Numbers next = update(operands);
    for (size_t i = 0; i < next.size(); ++i) results[i].values.push_back(next[i]);
  });
  return results;
}

// Adds a case of the op, and one of its fused form with an empty and a short weight in front.
void AddUpdateCase(const char* op, const std::string& name, const Attrs& options, const std::vector<CaseInput>& inputs,
                   const Update& update) {
  const auto build = [=](const std::string& op_name) {
    return [=](const CaseGraph& x) { return x.program.Create(op_name, x.inputs, options).results(); };
  };
  OpCase op_case{.name = Str(op, "_", name),
                 .inputs = inputs,
                 .build = build(op),
                 .expect = [=](const Arrays& x) { return Updated(x, update); },
                 .dtypes = {DType::kBF16, DType::kF32, DType::kF64},
                 .check_gradient = false,
                 .large = ElementCount(inputs[0].shape) > 1000};
  AddOpCase(op_case);

  const bool has_step = inputs.size() > 2;
  const int per_weight = static_cast<int>(inputs.size()) - (has_step ? 1 : 0);
  for (const int64_t length : {0, 5}) {
    op_case.inputs.insert(op_case.inputs.begin(), per_weight, {{length}, 0.5, 2});
  }
  op_case.name = "fused_" + op_case.name;
  op_case.build = build(Str("fused_", op));
  op_case.expect = [=](const Arrays& x) {
    Arrays results;
    for (auto first = x.begin(); x.end() - first >= per_weight; first += per_weight) {
      Arrays operands(first, first + per_weight);
      if (has_step) operands.push_back(x.back());
      for (const Array& next : Updated(operands, update)) results.push_back(next);
    }
    return results;
  };
  op_case.dtypes = {op_case.large ? DType::kF32 : DType::kBF16, DType::kF64};
  AddOpCase(op_case);
}

void AddAdamWCase(const std::string& name, const Shape& shape) {
  const Attrs options{{"lr", 0.1}, {"beta1", 0.8}, {"beta2", 0.9}, {"eps", 0.01}, {"weight_decay", 0.3}};
  AddUpdateCase("adamw", name, options, {{shape}, {shape}, {shape}, {shape, 0, 2}, Step(3)}, [](const Numbers& x) {
    const double m = 0.8 * x[2] + 0.2 * x[1];
    const double v = 0.9 * x[3] + 0.1 * x[1] * x[1];
    const double change = 0.1 * (m / (1 - 0.512)) / (std::sqrt(v / (1 - 0.729)) + 0.01);
    return Numbers{x[0] - 0.1 * 0.3 * x[0] - change, m, v};
  });
}

const OpCases kCases([] {
  const CaseInput some{{3, 7}};
  AddUpdateCase("sgd", "decay", {{"lr", 0.1}, {"weight_decay", 0.3}}, {some, some},
                [](const Numbers& x) { return Numbers{x[0] - 0.1 * (x[1] + 0.3 * x[0])}; });
  for (const int step : {1, 2}) {
    AddUpdateCase("momentum", Str("dampened_step_", step), {{"lr", 0.1}, {"dampening", 0.25}},
                  {some, some, some, Step(step)}, [=](const Numbers& x) {
                    const double buffer = step == 1 ? x[1] : 0.9 * x[2] + 0.75 * x[1];
                    return Numbers{x[0] - 0.1 * buffer, buffer};
                  });
  }
  AddUpdateCase("momentum", "nesterov", {{"lr", 0.1}, {"momentum", 0.5}, {"weight_decay", 0.3}, {"nesterov", true}},
                {some, some, some, Step(4)}, [](const Numbers& x) {
                  const double g = x[1] + 0.3 * x[0];
                  const double buffer = 0.5 * x[2] + g;
                  return Numbers{x[0] - 0.1 * (g + 0.5 * buffer), buffer};
                });
  AddAdamWCase("uneven", some.shape);
  AddAdamWCase("scalar", {});
  AddAdamWCase("empty", {0, 3});
  AddAdamWCase("threads", {3, 12345});
});

}  // namespace
}  // namespace tandem
