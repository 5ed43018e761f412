#include "testing/conformance/ops/op_case.h"

#include <cmath>
#include <map>
#include <random>
#include <utility>

namespace tandem {
namespace {

std::map<std::string, OpCase>& Registered() {
  static auto* cases = new std::map<std::string, OpCase>;
  return *cases;
}

Tensor Draw(const CaseInput& input, DType dtype, std::mt19937_64& generator) {
  std::vector<double> values = input.values;
  while (static_cast<int64_t>(values.size()) < ElementCount(input.shape)) {
    const double unit = std::ldexp(static_cast<double>(generator() >> 11), -53);
    const double value = dtype == DType::kBool ? 2 * unit : input.low + unit * (input.high - input.low);
    const bool is_unsigned = dtype == DType::kU8 || dtype == DType::kU32 || dtype == DType::kU64;
    values.push_back(IsFloat(dtype) ? value : std::floor(is_unsigned ? std::abs(value) : value));
  }
  return Tensor::FromValues({dtype, input.shape}, values);
}

double Epsilon(DType dtype) {
  if (dtype == DType::kF16) return 0x1p-10;
  if (dtype == DType::kBF16) return 0x1p-7;
  if (dtype == DType::kF32) return 0x1p-23;
  return dtype == DType::kF64 ? 0x1p-52 : 0;
}

}  // namespace

size_t Array::Position(const Shape& index) const {
  const size_t skipped = index.size() - shape.size();
  int64_t position = 0;
  for (size_t i = 0; i < shape.size(); ++i) position = position * shape[i] + (shape[i] == 1 ? 0 : index[skipped + i]);
  return position;
}

void ForEachIndex(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size(), 0);
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    visit(index);
    for (size_t i = shape.size(); i > 0 && ++index[i - 1] == shape[i - 1]; --i) index[i - 1] = 0;
  }
}

Array MakeArray(const Shape& shape, const std::function<double(const Shape&)>& element) {
  Array array{shape, {}};
  ForEachIndex(shape, [&](const Shape& index) { array.values.push_back(element(index)); });
  return array;
}

Array MapArray(const Array& x, double (*function)(double)) {
  Array y = x;
  for (double& value : y.values) value = function(value);
  return y;
}

std::vector<DType> FloatDTypes() { return {DType::kF32, DType::kF64, DType::kF16, DType::kBF16}; }

std::vector<DType> NumberDTypes() {
  std::vector<DType> dtypes = FloatDTypes();
  dtypes.insert(dtypes.end(),
                {DType::kI8, DType::kU8, DType::kI16, DType::kI32, DType::kU32, DType::kI64, DType::kU64});
  return dtypes;
}

std::vector<DType> AllDTypes() {
  std::vector<DType> dtypes = NumberDTypes();
  dtypes.push_back(DType::kBool);
  return dtypes;
}

void AddOpCase(OpCase op_case) {
  const std::string name = op_case.name;
  Require(Registered().emplace(name, std::move(op_case)).second, "two op cases are called ", name);
}

std::vector<OpCase> AllOpCases() {
  std::vector<OpCase> cases;
  for (const auto& [name, op_case] : Registered()) cases.push_back(op_case);
  return cases;
}

BuiltCase BuildCase(const OpCase& op_case, DType dtype) {
  BuiltCase built;
  built.module.set("seed", kCaseSeed);
  const Program program = built.module.main();
  std::mt19937_64 generator(kCaseSeed);
  for (const CaseInput& input : op_case.inputs) {
    const std::string name = Str("x", built.inputs.size());
    const Tensor feed = Draw(input, input.dtype.value_or(dtype), generator);
    built.inputs.push_back(program.Input(name, feed.type()));
    built.feeds.set(name, feed);
    built.input_arrays.push_back({feed.shape(), feed.values()});
  }
  built.results = op_case.build({program, dtype, built.inputs});
  for (size_t i = 0; i < built.results.size(); ++i) program.Output(Str("y", i), built.results[i]);
  return built;
}

std::string DescribeMismatch(const OpCase& op_case, const Tensor& actual, const Array& expected) {
  if (actual.shape() != expected.shape) return Str("the shape is ", actual.shape(), ", not ", expected.shape);
  if (actual.elements() != std::ssize(expected.values)) return "the expected values do not fill their shape";
  // Rounding lets a result overflow where its type does.
  const Tensor rounded = IsFloat(actual.dtype()) ? Tensor::FromValues(actual.type(), expected.values) : actual;
  const double tolerance = op_case.epsilons * Epsilon(actual.dtype());
  for (int64_t i = 0; i < actual.elements(); ++i) {
    const double got = actual.at(i);
    const double want = IsFloat(actual.dtype()) ? rounded.at(i) : expected.values[i];
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (std::isfinite(want) && std::abs(got - want) <= tolerance * (std::abs(want) + op_case.magnitude)) continue;
    return Str("element ", i, " of ", actual.type(), " is ", got, ", not ", want, " (off by ", got - want, ")");
  }
  return "";
}

}  // namespace tandem
