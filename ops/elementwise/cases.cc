// The op cases of the elementwise family.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "tandem/ops/elementwise.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

using enum DType;

const std::vector<double> kExtremes = {NAN,   INFINITY, -INFINITY, 0,    -0.0, 1e-40, -1e-30, 1e-7,
                                       1,     -1,       20,        -20,  88.5, 89,    -87,    -110,
                                       709.5, 711,      -700,      -800, 5e4,  1e10,  -1e10,  3e38};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double GeluTanh(double x) { return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }
double GeluSlope(double x) {
  const double t = GeluTanh(x);
  if (std::abs(t) == 1) return (1 + t) / 2;
  return (1 + t) / 2 + x / 2 * (1 - t * t) * std::sqrt(2 / std::numbers::pi) * (1 + 3 * 0.044715 * x * x);
}
double Normal(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double GeluErfSlope(double x) {
  return Normal(x) + (std::isinf(x) ? 0 : x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
}

std::function<Values(const CaseGraph&)> Apply(const std::string& op, const Attrs& attrs = {}) {
  return [=](const CaseGraph& x) { return x.program.Create(op, x.inputs, attrs).results(); };
}

struct Unary {
  std::string op;
  double (*function)(double);
  double low = -3;
  std::vector<DType> dtypes = FloatDTypes();
  // Whether it must be accurate relative to its result, however small that is.
  bool relative = true;
};

void AddUnary(const Unary& unary) {
  OpCase op_case{.name = unary.op,
                 .inputs = {{.shape = {5, 7}, .low = unary.low, .high = 3}},
                 .build = Apply(unary.op),
                 .expect = [function = unary.function](const Arrays& x) { return Arrays{MapArray(x[0], function)}; },
                 .dtypes = unary.dtypes};
  AddOpCase(op_case);

  op_case.name = unary.op + "_extremes";
  op_case.inputs = {{.shape = {std::ssize(kExtremes)}, .values = kExtremes}};
  op_case.dtypes = {kF32, kF64};
  op_case.magnitude = unary.relative ? 1e-37 : 1;
  op_case.check_gradient = false;
  AddOpCase(op_case);
}

// For the functions that are fitted polynomials in f32, over the whole range of the fit.
void AddSweep(const std::string& op, double (*function)(double), double limit) {
  AddOpCase({.name = op + "_sweep",
             .inputs = {{.shape = {5003}, .low = -limit, .high = limit}},
             .build = Apply(op),
             .expect = [=](const Arrays& x) { return Arrays{MapArray(x[0], function)}; },
             .dtypes = {kF32},
             .epsilons = 2,
             .magnitude = 1e-37,
             .large = true});
}

void AddUnaryCases() {
  AddSweep("exp", std::exp, 104);
  AddSweep("erf", std::erf, 4.5);
  const std::vector<DType> is_signed = {kF32, kF64, kF16, kBF16, kI8, kI32, kI64};
  AddUnary({"neg", [](double x) { return -x; }, -3, is_signed});
  AddUnary({"abs", std::fabs, -3, NumberDTypes()});
  AddUnary({"relu", [](double x) { return x < 0 ? 0 : x; }, -3, NumberDTypes()});
  AddUnary({"exp", std::exp});
  AddUnary({"log", std::log, 0.1});
  AddUnary({"sqrt", std::sqrt, 0.1});
  AddUnary({"rsqrt", [](double x) { return 1 / std::sqrt(x); }, 0.1});
  AddUnary({"tanh", std::tanh});
  AddUnary({"sin", std::sin});
  AddUnary({"cos", std::cos});
  AddUnary({"erf", std::erf});
  AddUnary({"floor", std::floor});
  AddUnary({"sigmoid", Sigmoid});
  AddUnary({"silu", [](double x) { return x * Sigmoid(x); }});
  AddUnary({.op = "gelu", .function = [](double x) { return x / 2 * (1 + GeluTanh(x)); }, .relative = false});
  AddUnary({.op = "gelu_erf", .function = [](double x) { return x * Normal(x); }, .relative = false});
  AddUnary({"opaque", [](double x) { return x; }, -3, AllDTypes()});
}

OpCase BinaryCase(const std::string& name, const std::string& op, double (*function)(double, double), CaseInput a,
                  CaseInput b, const Shape& result) {
  return {.name = name, .inputs = {a, b}, .build = Apply(op), .expect = [=](const Arrays& x) {
            return Arrays{MakeArray(result, [&](const Shape& at) { return function(x[0].at(at), x[1].at(at)); })};
          }};
}

// Runs an op on equal shapes, on a row that is broadcast, and on every pair of extreme numbers.
void AddBinary(const std::string& op, double (*function)(double, double), const std::vector<DType>& dtypes,
               double low = -9, double high = 9) {
  OpCase same = BinaryCase(op, op, function, {{5, 7}, low, high}, {{5, 7}, low, high}, {5, 7});
  same.dtypes = dtypes;
  AddOpCase(same);
  AddOpCase(BinaryCase(op + "_broadcast", op, function, {{3, 1}, low, high}, {{2, 1, 5}, low, high}, {2, 3, 5}));

  const int64_t count = std::ssize(kExtremes);
  OpCase extremes = BinaryCase(op + "_extremes", op, function, {.shape = {count, 1}, .values = kExtremes},
                               {.shape = {count}, .values = kExtremes}, {count, count});
  extremes.check_gradient = false;
  AddOpCase(extremes);
}

void AddSlope(const std::string& op, double (*function)(double, double)) {
  OpCase slope = BinaryCase(op, op, function, {{5, 7}, -4, 4}, {{5, 7}, -1, 1}, {5, 7});
  slope.dtypes = FloatDTypes();
  AddOpCase(slope);
  const Shape shape = {std::ssize(kExtremes)};
  slope = BinaryCase(op + "_extremes", op, function, {.shape = shape, .values = kExtremes}, {}, shape);
  slope.check_gradient = false;
  AddOpCase(slope);
}

void AddBinaryCases() {
  AddBinary("add", [](double a, double b) { return a + b; }, NumberDTypes());
  AddBinary("sub", [](double a, double b) { return a - b; }, {kF32, kF64, kF16, kBF16, kI8, kI32, kI64});
  AddBinary("mul", [](double a, double b) { return a * b; }, NumberDTypes());
  AddBinary("div", [](double a, double b) { return a / b; }, FloatDTypes(), 0.5, 3);
  AddBinary("fmod", std::fmod, FloatDTypes(), 0.5, 3);
  AddBinary("pow", std::pow, FloatDTypes(), 0.5, 3);
  AddBinary(
      "maximum", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::max(a, b); }, NumberDTypes());
  AddBinary(
      "minimum", [](double a, double b) { return std::isunordered(a, b) ? NAN : std::min(a, b); }, NumberDTypes());
  AddBinary("equal", [](double a, double b) -> double { return a == b; }, AllDTypes(), -2, 2);
  AddBinary("less", [](double a, double b) -> double { return a < b; }, AllDTypes(), -2, 2);
  AddBinary("less_equal", [](double a, double b) -> double { return a <= b; }, AllDTypes(), -2, 2);

  AddSlope("gelu_grad", [](double x, double dy) { return dy * GeluSlope(x); });
  AddSlope("gelu_erf_grad", [](double x, double dy) { return dy * GeluErfSlope(x); });

  OpCase quotient = BinaryCase("div_integers", "div", [](double a, double b) { return b == 0 ? 0 : std::trunc(a / b); },
                               {{9, 7}, -50, 50}, {{9, 7}, -3, 4}, {9, 7});
  quotient.dtypes = {kI8, kU8, kI32, kI64, kU64};
  AddOpCase(quotient);
}

// Every way in which a kernel can meet its operands. `sub` tells them apart.
void AddLayoutCases() {
  const auto add = [](const std::string& name, const Shape& a, const Shape& b, const Shape& result) {
    OpCase op_case = BinaryCase("sub_" + name, "sub", [](double x, double y) { return x - y; }, {a}, {b}, result);
    op_case.dtypes = {kF32, kF64, kBF16, kI32};
    op_case.large = ElementCount(result) > 1000;
    if (op_case.large) op_case.dtypes = {kF32, kI32};
    AddOpCase(op_case);
  };
  add("0d", {}, {}, {});
  add("scalar_left", {}, {3, 5}, {3, 5});
  add("scalar_right", {3, 5}, {}, {3, 5});
  add("row", {2, 3, 19}, {19}, {2, 3, 19});
  add("column", {3, 19}, {3, 1}, {3, 19});
  add("unit_axes", {1, 3, 1}, {1, 1}, {1, 3, 1});
  add("empty", {3, 0}, {3, 0}, {3, 0});
  add("empty_broadcast", {0, 1}, {4}, {0, 4});
  add("large", {40001}, {40001}, {40001});
  add("large_scalar", {40001}, {}, {40001});
  add("large_row", {3, 13, 1031}, {3, 1, 1031}, {3, 13, 1031});
  add("large_column", {37, 1}, {37, 1031}, {37, 1031});
}

void AddAffineCases() {
  AddOpCase({.name = "scale",
             .inputs = {{.shape = {3, 5}}},
             .build = [](const CaseGraph& x) { return Values{Scale(x[0], 3)}; },
             .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], [](double v) { return 3 * v; })}; },
             .dtypes = NumberDTypes()});
  AddOpCase({.name = "scale_with_bias",
             .inputs = {{.shape = {4, 4, 8}}},
             .build = [](const CaseGraph& x) { return Values{Scale(x[0], 2, 1)}; },
             .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], [](double v) { return 2 * v + 1; })}; },
             .dtypes = NumberDTypes()});
  AddOpCase({.name = "increment",
             .inputs = {{.shape = {3}}},
             .build = Apply("increment", {{"value", 2.0}}),
             .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], [](double v) { return v + 2; })}; },
             .dtypes = NumberDTypes()});
  AddOpCase({.name = "stop_gradient",
             .inputs = {{.shape = {3, 5}}},
             .build = Apply("stop_gradient"),
             .expect = [](const Arrays& x) { return x; },
             .check_gradient = false});
}

void AddLogicalCases() {
  const auto add = [](const char* op, double (*function)(double, double)) {
    OpCase op_case = BinaryCase(op, op, function, {{5, 19}}, {{19}}, {5, 19});
    op_case.dtypes = {kBool};
    AddOpCase(op_case);
  };
  add("and", [](double a, double b) { return a * b; });
  add("or", std::fmax);
  AddOpCase({.name = "not",
             .inputs = {{.shape = {5, 7}}},
             .build = Apply("not"),
             .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], [](double v) { return 1 - v; })}; },
             .dtypes = {kBool}});

  const auto add_select = [](const char* name, const Shape& condition, const Shape& if_false) {
    AddOpCase({.name = name,
               .inputs = {{.shape = condition, .dtype = kBool}, {.shape = {5, 19}}, {.shape = if_false}},
               .build = Apply("select"),
               .expect =
                   [](const Arrays& x) {
                     return Arrays{MakeArray({5, 19}, [&](const Shape& at) { return x[x[0].at(at) ? 1 : 2].at(at); })};
                   },
               .dtypes = AllDTypes()});
  };
  add_select("select", {5, 19}, {5, 19});
  add_select("select_broadcast", {5, 1}, {});
}

void AddCastCases() {
  for (const DType to : AllDTypes()) {
    AddOpCase({.name = "cast_to_" + ToString(to),
               .inputs = {{.shape = {3, 7}, .low = 0, .high = 100}},
               .build = [to](const CaseGraph& x) { return Values{Cast(x[0], to)}; },
               .expect =
                   [to](Arrays x) {
                     for (double& v : x[0].values) v = to == kBool ? v != 0 : IsFloat(to) ? v : std::trunc(v);
                     return x;
                   },
               .dtypes = AllDTypes(),
               .epsilons = 0,
               .check_gradient = to == kF64});
  }
  AddOpCase({.name = "cast_large",
             .inputs = {{.shape = {40001}, .low = -100, .high = 100}},
             .build = [](const CaseGraph& x) { return Values{Cast(x[0], kI16)}; },
             .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], std::trunc)}; },
             .dtypes = {kBF16},
             .large = true});
}

const OpCases kCases([] {
  AddUnaryCases();
  AddBinaryCases();
  AddLayoutCases();
  AddAffineCases();
  AddLogicalCases();
  AddCastCases();
});

}  // namespace
}  // namespace tandem
