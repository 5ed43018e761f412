// The op cases of the family that makes tensors from nothing.
#include <string>

#include "tandem/ops/creation.h"
#include "testing/conformance/ops/op_case.h"

namespace tandem {
namespace {

void AddFill(const std::string& name, const Shape& shape, double value, const std::vector<DType>& dtypes) {
  AddOpCase({.name = name,
             .inputs = {},
             .build = [=](const CaseGraph& x) { return Values{FillConstant(x.program, {x.dtype, shape}, value)}; },
             .expect = [=](const Arrays&) { return Arrays{MakeArray(shape, [=](const Shape&) { return value; })}; },
             .dtypes = dtypes,
             .epsilons = 0,
             .large = ElementCount(shape) > 1000});
}

void AddEmpty(const std::string& name, const Shape& shape) {
  AddOpCase({.name = name,
             .inputs = {},
             .build = [=](const CaseGraph& x) { return Values{Empty(x.program, {x.dtype, shape})}; },
             .expect = [=](const Arrays&) { return Arrays{{shape, std::vector<double>(ElementCount(shape))}}; },
             .epsilons = 0});
}

void AddIota(const std::string& name, const Shape& shape, int axis, const std::vector<DType>& dtypes) {
  AddOpCase(
      {.name = name,
       .inputs = {},
       .build = [=](const CaseGraph& x) { return Values{Iota(x.program, {x.dtype, shape}, axis)}; },
       .expect = [=](const Arrays&) { return Arrays{MakeArray(shape, [=](const Shape& at) { return at[axis]; })}; },
       .dtypes = dtypes,
       .epsilons = 0,
       .large = ElementCount(shape) > 1000});
}

const OpCases kCases([] {
  AddFill("fill_constant", {3, 5}, 1, AllDTypes());
  AddFill("fill_constant_0d", {}, -0.3, FloatDTypes());
  AddFill("fill_constant_empty", {0, 2}, 1, {DType::kF32});
  AddFill("fill_constant_large", {40001}, 7, {DType::kF32});
  AddEmpty("empty", {3, 2});
  AddEmpty("empty_of_no_elements", {3, 0});
  AddIota("iota_last", {3, 5}, 1, NumberDTypes());
  AddIota("iota_middle", {2, 5, 3}, 1, {DType::kF32, DType::kF64, DType::kI64});
  AddIota("iota_unit_axis", {1, 3}, 0, {DType::kF32});
  AddIota("iota_empty", {0, 3}, 1, {DType::kF32});
  AddIota("iota_large", {40001}, 0, {DType::kI32});
});

}  // namespace
}  // namespace tandem
