// The formulas are those of PyTorch's documentation.
#include <cmath>

#include "tandem/ops/builder.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using Numbers = std::vector<double>;

CaseInput Step(double step) { return {.shape = {}, .dtype = DType::kI64, .values = {step}}; }

// `update` takes one element of each operand, and gives one of each result.
void AddUpdateCase(const char* op, const std::string& name, const Attrs& options, std::vector<CaseInput> inputs,
                   const std::function<Numbers(const Numbers&)>& update) {
  const Shape shape = inputs[0].shape;
  AddOpCase({.name = Str(op, "_", name),
             .inputs = std::move(inputs),
             .build = [=](const CaseGraph& x) { return x.program.Create(op, x.inputs, options).results(); },
             .expect =
                 [=](const Arrays& x) {
                   Arrays results(update(Numbers(x.size(), 1)).size(), {shape, {}});
                   ForEachIndex(shape, [&](const Shape& index) {
                     Numbers operands;
                     for (const Array& operand : x) operands.push_back(operand.at(index));
                     const Numbers next = update(operands);
                     for (size_t i = 0; i < next.size(); ++i) results[i].values.push_back(next[i]);
                   });
                   return results;
                 },
             .dtypes = {DType::kBF16, DType::kF32, DType::kF64},
             .check_gradient = false,
             .large = ElementCount(shape) > 1000});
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
