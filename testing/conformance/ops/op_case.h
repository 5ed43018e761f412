// An op case: a small graph, its inputs, and an independent statement of what it gives. Each family of ops has a
// library of cases, which the suites for kernels, gradients and sharding rules all run:
//
//   const OpCases kCases([] {
//     AddOpCase({.name = "exp",
//                .inputs = {{.shape = {3, 5}}},
//                .build = [](const CaseGraph& x) { return Values{Exp(x[0])}; },
//                .expect = [](const Arrays& x) { return Arrays{MapArray(x[0], std::exp)}; }});
//   });
#ifndef TESTING_CONFORMANCE_OPS_OP_CASE_H_
#define TESTING_CONFORMANCE_OPS_OP_CASE_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tandem/ir.h"

namespace tandem {

// A row-major tensor of any element type, held as doubles.
struct Array {
  Shape shape;
  std::vector<double> values;

  // An index may be longer than the shape, or out of range where a dimension is 1, as in broadcasting.
  double at(const Shape& index) const { return values[Position(index)]; }
  double& at(const Shape& index) { return values[Position(index)]; }
  size_t Position(const Shape& index) const;
};
using Arrays = std::vector<Array>;

// Calls `visit` with each index of `shape`, in row-major order.
void ForEachIndex(const Shape& shape, const std::function<void(const Shape& index)>& visit);
Array MakeArray(const Shape& shape, const std::function<double(const Shape& index)>& element);
Array MapArray(const Array& x, double (*function)(double));

struct CaseInput {
  Shape shape;
  // Elements are drawn evenly from [low, high), and rounded down for an integer type; an unsigned one drops their
  // signs. A bool is true half of the time.
  double low = -2;
  double high = 2;
  // By default, the type that the case is run for.
  std::optional<DType> dtype = {};
  // If given, the elements.
  std::vector<double> values = {};
  // Whether gradients with respect to it are checked. They never are unless it has the case's own, floating type.
  bool differentiable = true;
};

// What a case builds on.
struct CaseGraph {
  Program program;
  DType dtype;
  Values inputs;

  Value operator[](int input) const { return inputs.at(input); }
};

struct OpCase {
  // Unique, and made of letters, digits and underscores.
  std::string name;
  std::vector<CaseInput> inputs;
  std::function<Values(const CaseGraph&)> build;
  // The results, by plain loops or as literals. The inputs have been rounded to their element types.
  std::function<Arrays(const Arrays& inputs)> expect;
  // The element types to run it for. Gradients are checked if f64 is among them.
  std::vector<DType> dtypes = {DType::kF32, DType::kF64};
  // A float may be off by this many times its type's epsilon, times (|expected| + `magnitude`). Others must be equal.
  double epsilons = 8;
  double magnitude = 1;
  // False if the graph has no gradient, or its inputs sit on kinks or are not finite.
  bool check_gradient = true;
  // True if it is there to reach a kernel's threads or blocks, and too large to run many times over.
  bool large = false;
};

// For OpCase::dtypes.
std::vector<DType> FloatDTypes();
std::vector<DType> NumberDTypes();
std::vector<DType> AllDTypes();

void AddOpCase(OpCase op_case);

// As a global in a library with `alwayslink`, adds cases before main. `add` must not call into the core.
struct OpCases {
  explicit OpCases(void (*add)()) { add(); }
};

// Sorted by name.
std::vector<OpCase> AllOpCases();

// A case, built in a module's main program. The inputs are named "x0", "x1", ..., and the outputs "y0", "y1", ....
// Run the startup program first. The module's seed is kCaseSeed.
struct BuiltCase {
  Module module;
  Values inputs;
  Values results;
  // The same for every call with one case and type.
  Attrs feeds;
  Arrays input_arrays;
};
inline constexpr int64_t kCaseSeed = 20240229;

BuiltCase BuildCase(const OpCase& op_case, DType dtype);

// What is wrong with `actual`, within the case's tolerance; "" if nothing. NaN equals NaN.
std::string DescribeMismatch(const OpCase& op_case, const Tensor& actual, const Array& expected);

}  // namespace tandem

#endif  // TESTING_CONFORMANCE_OPS_OP_CASE_H_
